"""Work for annotators: sentences in order of complexity, their split into batches, and the heads to review first."""

import heapq
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from base_dacbert.errors import InputError
from preprocessing.tables import write_spreadsheet
from preprocessing.treebanks.conllu import Sentence, write_conllu
from preprocessing.treebanks.reader import Treebank

from .pages import write_page
from .review import ROOT, Finding, with_changes

NO_TREES = "--review needs trees: give parsed CoNLL-U, in the annotation scheme of the gold trees"
WORDS_ON_PAGE = 200
CONTEXT = 2  # words drawn on each side of an arc's end, so that both arcs fit in a line


@dataclass(frozen=True, repr=False)
class Ranking:
    """
    Args:
        table: A row for each sentence, the most complex first. Its index is the sentence's place in the input.
        metric: The one that orders it.
        excluded: Broken sentences, and those that are ranked by length because the model cannot read them.
        doubts: After `rank` with `review`, a row for each word that a parser would change, with the index of
            `table`. They go by sentence, the most doubtful first, and punctuation comes last.
        warnings: What a reader of the ranking must know.
    """

    table: pd.DataFrame
    metric: str
    excluded: pd.DataFrame
    _treebanks: list[Treebank]
    doubts: pd.DataFrame | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def _sentences(self) -> list[Sentence]:
        return [sentence for treebank in self._treebanks for sentence in treebank.sentences]

    def batches(self, experts: int = 1, novices: int = 1, expert_share: float | None = None) -> dict[str, pd.DataFrame]:
        """The hardest sentences go to the experts. By default every batch has about as many words."""
        check_split(experts, novices, expert_share)
        share = experts / (experts + novices) if expert_share is None else expert_share
        words = self.table["n_words"]
        is_hard = words.cumsum() - words / 2 < share * words.sum()
        groups = {"expert": (self.table[is_hard], experts), "novice": (self.table[~is_hard], novices)}
        return {
            f"{group}-{number}": batch
            for group, (rows, count) in groups.items()
            for number, batch in enumerate(_balanced(rows, count), start=1)
        }

    def review(self) -> pd.DataFrame:
        """The sentences that have a tree, each with its most doubtful word, in the order of those words.

        Without `doubts`, first those whose metric is furthest from the prediction.
        """
        if "mhd" not in self.table:
            raise InputError(NO_TREES)
        rows = self.table.dropna(subset="mhd").copy()
        if f"predicted_{self.metric}" in rows:
            rows.insert(1, "difference", rows[self.metric] - rows[f"predicted_{self.metric}"])
            rows = rows.sort_values("difference", key=abs, ascending=False, kind="stable")
        if self.doubts is None:
            return rows
        worst = self.doubts.loc[~self.doubts.index.duplicated(), list(Finding._fields)]
        return rows.join(worst).loc[
            [*worst.index.intersection(rows.index, sort=False), *rows.index.drop(worst.index, errors="ignore")]
        ]

    def write_review_page(self, path: str | Path) -> None:
        """An HTML page that draws the most doubtful words, each with its annotated and its preferred head."""
        if self.doubts is None:
            raise InputError("no word was reviewed. Rank enough trees, with review=True")
        entries, sentences = [], self._sentences
        for row in self.doubts.groupby("is_punctuation").head(WORDS_ON_PAGE).itertuples():
            cells = _cells(sentences[row.Index], [row.word_id, row.head_id, row.preferred_head_id])
            entries.append((row, sentences[row.Index], cells, {cell.number: place for place, cell in enumerate(cells)}))
        write_page(
            Path(path).expanduser(), "review.html", entries=entries, total=len(self.doubts), warnings=self.warnings
        )

    def write_suggested(self, path: str | Path) -> None:
        """The sentences of `doubts` as CoNLL-U, with every preferred value in place. Each is still a tree."""
        sentences, groups = self._sentences, () if self.doubts is None else self.doubts.groupby(level=0, sort=False)
        blocks = (with_changes(sentences[place], rows) for place, rows in groups)
        Path(path).expanduser().write_text("".join(blocks), encoding="utf-8")

    def write(self, rows: pd.DataFrame, path: str | Path) -> None:
        """Rows of the table, as TSV, CSV or CoNLL-U. Sentences that came from CoNLL-U keep their bytes."""
        file = Path(path).expanduser()
        if file.suffix.lower() in (".tsv", ".csv"):
            write_spreadsheet(rows, file)
        elif file.suffix.lower() == ".conllu":
            sentences = self._sentences
            write_conllu(file, (sentences[place] for place in self.table.index[rows["rank"] - 1]))
        else:
            raise InputError(f"{file} must end in .tsv, .csv or .conllu")

    def write_broken(self, path: str | Path) -> None:
        """The sentences that `skip_broken` left out, as CoNLL-U. If there are none, no file is made."""
        if broken := [sentence for treebank in self._treebanks for sentence in treebank.broken]:
            write_conllu(Path(path).expanduser(), broken)


def check_split(experts: int, novices: int, expert_share: float | None) -> None:
    if min(experts, novices) < 0 or not 0 < experts + novices <= 10_000:
        raise InputError("--experts and --novices must be at least 0, and together from 1 to 10,000")
    if expert_share is not None and not (0 < expert_share < 1 and experts and novices):
        raise InputError("--expert_share must be between 0 and 1, and needs both experts and novices")


def _balanced(rows: pd.DataFrame, count: int) -> list[pd.DataFrame]:
    """Longest first, each to the lightest batch. Batches then differ by at most one sentence's words."""
    loads = [(0, batch) for batch in range(count)]
    batch_of = {}
    for place, words in rows["n_words"].sort_values(ascending=False, kind="stable").items():
        load, batch_of[place] = loads[0]
        heapq.heapreplace(loads, (load + words, batch_of[place]))
    owners = rows.index.map(batch_of)
    return [rows[owners == batch] for batch in range(count)]


class Cell(NamedTuple):
    number: int | None  # the word's ID, with 0 for the root; None for a gap
    form: str


def _cells(sentence: Sentence, ends: list[int]) -> list[Cell]:
    cells = [Cell(0, ROOT)] if 0 in ends else []
    gap = Cell(None, "…")
    for number, word in enumerate(sentence.words, start=1):
        if any(end and abs(number - end) <= CONTEXT for end in ends):
            cells.append(Cell(number, word.form))
        elif cells[-1:] != [gap]:
            cells.append(gap)
    return cells
