"""`dacbert explain`, the paper's Figure 8: a text's chunks, and where the submodels' attention goes within them."""

import hashlib
import logging
import os
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finding import unusable
from base_dacbert.encoder import Encoder, submodels_of
from base_dacbert.errors import InputError, counted
from base_dacbert.files.disk import check_writable
from base_dacbert.files.output_folder import set_aside
from base_dacbert.files.storage import atomically
from modeling_dacbert.chunk_layout_dacbert import ChunkLayout
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS

from .pages import TEMPLATES, render

logger = logging.getLogger(__name__)

MAX_TOKENS = 4096
DARKEST = 2.0  # a token with this many times an even share of the attention gets the full shade
_SEAL = b"\n<!-- dacbert page "


@dataclass
class ExplainArguments:
    text: list[str] = HfArg(help="One text, or the two of a pair. Put each in quotes.")
    model_name_or_path: str = HfArg(help="A DACBERT checkpoint: a folder or a Hub name.")
    output_file: Path | None = HfArg(default=None, help="Also write the view as one self-contained HTML page.")

    def __post_init__(self) -> None:
        if len(self.text) > 2:
            raise InputError(f"expected one text or two, but got {len(self.text)}. Put each in quotes")
        if self.output_file and self.output_file.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--output_file {self.output_file} must end in .html")


def run_explain(args: ExplainArguments) -> None:
    if args.output_file:
        check_writable(args.output_file.parent)
    explanation = explain(args.model_name_or_path, *args.text)
    print(explanation)
    if args.output_file:
        explanation.save(args.output_file)
        print(f"The page is in {args.output_file}")


@dataclass(frozen=True)
class Chunk:
    """
    Args:
        text: The chunk, as the tokenizer spells it.
        start: Index of its first token.
        attention: The share of the chunk's attention that each token receives, over all layers and heads. Sums to 1.
        scores: Each token's learned agreement score.
        weights: Those scores after the softmax over all the chunks, of any type, that cover the token.
    """

    text: str
    start: int
    attention: tuple[float, ...]
    scores: tuple[float, ...]
    weights: tuple[float, ...]


@dataclass(frozen=True)
class Explanation:
    tokens: list[str]
    chunks: dict[str, list[Chunk]]  # by agreement type

    def __str__(self) -> str:
        lines = [" ".join(self.tokens), "", f"{'type':<5} chunk, and the token that it attends to most"]
        for name, chunks in self.chunks.items():
            shown = [f"{chunk.text}  -> {self._most_attended(chunk)}" for chunk in chunks] or ["none"]
            lines += [f"{name:<5} {text}" for text in shown]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self._render("chunks.html")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the view as one page that needs no other file. What a person wrote there is set aside."""
        path, page = Path(path), self._render("page.html").encode(errors="replace")
        if path.is_file():
            body, seal, _ = (earlier := path.read_bytes()).rpartition(_SEAL)
            if not seal or earlier != _sealed(body):
                set_aside(path, "was changed, or was not written by this command")
        with atomically(path) as scratch:
            scratch.write_bytes(_sealed(page))

    def _most_attended(self, chunk: Chunk) -> str:
        share = max(chunk.attention)
        return f"{self.tokens[chunk.start + chunk.attention.index(share)]} ({share:.0%})"

    def _cell(self, index: int, chunks: list[Chunk]) -> dict[str, Any]:
        """A token in one type's row. Chunks of a type can overlap, so it may be in several."""
        places = [(chunk, index - chunk.start) for chunk in chunks if 0 <= index - chunk.start < len(chunk.attention)]
        if not places:
            return {"token": self.tokens[index], "places": []}
        relative = fmean(chunk.attention[place] * len(chunk.attention) for chunk, place in places)
        return {
            "token": self.tokens[index],
            "places": places,
            "shade": min(1.0, relative / DARKEST),
            "weight": sum(chunk.weights[place] for chunk, place in places),
            "opens": any(place == 0 for _, place in places),
            "closes": any(place == len(chunk.attention) - 1 for chunk, place in places),
        }

    def _render(self, template: str) -> str:
        rows = {name: [self._cell(i, chunks) for i in range(len(self.tokens))] for name, chunks in self.chunks.items()}
        return render(TEMPLATES / template, rows=rows, chunks=self.chunks)


def _sealed(page: bytes) -> bytes:
    """With a last line that shows whether the page has been changed."""
    return page + _SEAL + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


@torch.no_grad()
def explain(model_name_or_path: str | os.PathLike[str], text: str, text_pair: str | None = None) -> Explanation:
    """The chunks of a text or a pair as a DACBERT checkpoint reads them. The result prints, and shows in a notebook."""
    for part in (text, "" if text_pair is None else text_pair):
        if not isinstance(part, str):
            raise InputError(f"expected one text as a string, not a {type(part).__name__}")
        if re.search("[\ud800-\udfff]", part):
            raise InputError("the text holds bytes that are not UTF-8")
    encoder = Encoder.open(os.fspath(model_name_or_path))
    if not submodels_of(encoder.config):
        raise unusable(encoder.name, "it has no agreement submodels to show")
    model, tokenizer = encoder.load(attn_implementation="eager"), encoder.tokenizer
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
        limit = MAX_CHUNK_LENGTHS[AGREEMENT_TYPES.index(name)]
        if full := sum(len(chunk.scores) == limit for chunk in chunks[name]):
            logger.warning(f"The model cuts a chunk at {limit} tokens, which {counted(full, f'{name} chunk')} reached.")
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
