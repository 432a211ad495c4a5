"""The page that draws each doubtful word with both its heads: the annotated one above, and the preferred one below."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from analysis.pages import TEMPLATES, render
from preprocessing.treebanks.conllu import Sentence

from .doubts import ROOT

WORDS_ON_PAGE = 200
CONTEXT = 2  # words drawn on each side of an arc's end, so that both arcs fit in a line


class Cell(NamedTuple):
    number: int | None  # the word's ID, with 0 for the root; None for a gap
    form: str


def write_review_page(doubts: pd.DataFrame, sentences: list[Sentence], warnings: list[str], path: Path) -> None:
    """The index of `doubts` is a place in `sentences`."""
    entries = []
    for row in doubts.head(WORDS_ON_PAGE).itertuples():
        sentence = sentences[row.Index]
        cells = _cells(sentence, [row.word_id, row.head_id, row.preferred_head_id])
        entries.append((row, sentence, cells, {cell.number: place for place, cell in enumerate(cells)}))
    page = render(TEMPLATES / "review.html", entries=entries, total=len(doubts), warnings=warnings)
    path.write_text(page, encoding="utf-8", errors="replace")


def _cells(sentence: Sentence, ends: list[int]) -> list[Cell]:
    cells = [Cell(0, ROOT)] if 0 in ends else []
    gap = Cell(None, "…")
    for number, word in enumerate(sentence.words, start=1):
        if any(end and abs(number - end) <= CONTEXT for end in ends):
            cells.append(Cell(number, word.form))
        elif cells[-1:] != [gap]:
            cells.append(gap)
    return cells
