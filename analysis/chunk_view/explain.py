"""The paper's Figure 8: run the submodels on a text, and see where their attention goes."""

import os
import re
from itertools import pairwise
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer

from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig, DacbertModel
from modeling_dacbert.chunk_layout_dacbert import ChunkLayout

from .explanation import Chunk, Explanation

MAX_TOKENS = 4096


@torch.no_grad()
def explain(model_name_or_path: str | os.PathLike[str], text: str, text_pair: str | None = None) -> Explanation:
    """The chunks of a text or a pair as a DACBERT checkpoint reads them. The result prints, and shows in a notebook."""
    for part in (text, "" if text_pair is None else text_pair):
        if not isinstance(part, str):
            raise InputError(f"expected one text as a string, not a {type(part).__name__}")
        if re.search("[\ud800-\udfff]", part):
            raise InputError("the text holds bytes that are not UTF-8")
    model, tokenizer = _load(os.fspath(model_name_or_path))
    encoded = tokenizer(text, text_pair, return_tensors="pt", verbose=False)
    ids = encoded["input_ids"]
    if ids.shape[1] > MAX_TOKENS:
        raise InputError(f"the text has {ids.shape[1]:,} tokens, and the view takes up to {MAX_TOKENS:,}")
    if not any(sequence is not None for sequence in encoded.sequence_ids()):
        raise InputError("the text is empty")

    layouts = model.lay_out(ids, encoded.get("chunk_lengths"))
    _, scores, weights, outputs = model.read_chunks(ids, model.tok_embeddings(ids), layouts, output_attentions=True)
    slots = [layout.is_token.numel() for layout in layouts.values()]
    tokens, chunks = encoded.tokens(), {}
    for name, of_scores, of_weights in zip(layouts, scores.split(slots), weights.split(slots), strict=True):
        received = torch.stack(outputs[name].attentions).mean(dim=(0, 2)).sum(dim=1)  # over layers, heads and queries
        values = torch.stack([received.flatten(), of_scores, of_weights])
        chunks[name] = _chunks(layouts[name], values, tokens, tokenizer)
    return Explanation(tokens, chunks)


def _chunks(layout: ChunkLayout, values: torch.Tensor, tokens: list[str], tokenizer: Any) -> list[Chunk]:
    """Cut `values` `(3, slots)` into chunks, in the order of the text."""
    chunks = []
    for first, stop in pairwise(layout.edges.tolist()):
        if layout.is_token.flatten()[first]:
            start = int(layout.token_index.flatten()[first])
            received, scores, weights = map(tuple, values[:, first:stop].tolist())
            text = tokenizer.convert_tokens_to_string(tokens[start : start + len(scores)])
            chunks.append(Chunk(text, start, tuple(value / len(scores) for value in received), scores, weights))
    return sorted(chunks, key=lambda chunk: chunk.start)


def _load(name: str) -> tuple[DacbertModel, Any]:
    with loading_model(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not isinstance(config, DacbertConfig) or not config.agreement_types:
            raise ValueError("it has no agreement submodels to show")
        if config.stage < 2:
            raise ValueError(f"it is a stage {config.stage} result, and has not yet learned its agreement scores")
        model = load_whole(DacbertModel, name, attn_implementation="eager", dtype=torch.float32)
        return model, AutoTokenizer.from_pretrained(name, trust_remote_code=False)
