"""A text's chunks with their attention and scores, for the terminal, a notebook or a page."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from analysis.pages import TEMPLATES, render
from base_dacbert.files.saved_files import set_aside
from base_dacbert.files.storage import atomically

DARKEST = 2.0  # a token with this many times an even share of the attention gets the full shade
_SEAL = b"\n<!-- dacbert page "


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
