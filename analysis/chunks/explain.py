"""The paper's Figure 8: run the submodels on a text, and see where their attention goes."""

import os
import re
from collections.abc import Callable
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
    embeds = model.tok_embeddings(ids)
    outputs = {name: model.submodels[name](ids, embeds, layouts[name], output_attentions=True) for name in layouts}
    assert model.agreement is not None
    _, scores, weights = model.agreement.weigh({name: out[0] for name, out in outputs.items()}, layouts, ids.shape[1])
    slots = [layout.is_token.numel() for layout in layouts.values()]

    tokens = encoded.tokens()

    def spell(start: int, length: int) -> str:
        return tokenizer.convert_tokens_to_string(tokens[start : start + length])

    chunks = {}
    for name, of_scores, of_weights in zip(layouts, scores.split(slots), weights.split(slots), strict=True):
        received = torch.stack(outputs[name].attentions).mean(dim=(0, 2)).sum(dim=1)  # over layers, heads and queries
        chunks[name] = _chunks(layouts[name], torch.stack([received.flatten(), of_scores, of_weights]), spell)
    return Explanation(tokens, chunks)


def _chunks(layout: ChunkLayout, values: torch.Tensor, spell: Callable[[int, int], str]) -> list[Chunk]:
    """Cut `values` `(3, slots)` into chunks, in the order of the text."""
    is_token = layout.is_token.flatten()
    firsts = (layout.position_ids.flatten()[is_token] == 0).nonzero().flatten().tolist()
    token_index = layout.token_index.flatten()[is_token]
    chunks = []
    for first, part in zip(firsts, values[:, is_token].tensor_split(firsts[1:], dim=1), strict=False):
        received, scores, weights = part.tolist()
        attention = tuple(value / len(received) for value in received)
        start = int(token_index[first])
        chunks.append(Chunk(spell(start, len(attention)), start, attention, tuple(scores), tuple(weights)))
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
