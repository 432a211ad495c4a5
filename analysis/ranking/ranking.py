"""Sentences in order of predicted complexity, their split among annotators, and the trees to review first."""

import heapq
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from base_dacbert.errors import InputError
from base_dacbert.files.spreadsheets import write_spreadsheet
from preprocessing.treebanks.conllu import Sentence, write_conllu
from preprocessing.treebanks.reader import Treebank

from .doubts import COLUMNS
from .review_page import write_review_page

NO_TREES = "--review needs trees: give parsed CoNLL-U, in the annotation scheme of the gold trees"


@dataclass(frozen=True, repr=False)
class Ranking:
    """
    Args:
        table: A row for each sentence, the most complex first. Its index is the sentence's place in the input.
        metric: The one that orders it.
        excluded: Broken sentences, and those that are ranked by length because the model cannot read them.
        doubts: After `rank` with `review`, a row for each word for which a head finder prefers another head, the most
            doubtful first, with the index of `table`.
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
        if self.metric not in self.table:
            raise InputError(NO_TREES)
        rows = self.table.dropna(subset=self.metric).copy()
        rows.insert(1, "difference", rows[self.metric] - rows[f"predicted_{self.metric}"])
        rows = rows.sort_values("difference", key=abs, ascending=False, kind="stable")
        if self.doubts is None:
            return rows
        worst = self.doubts.loc[~self.doubts.index.duplicated(), list(COLUMNS)]
        return rows.join(worst).sort_values("doubt", ascending=False, kind="stable")

    def write_review_page(self, path: str | Path) -> None:
        """An HTML page that draws the most doubtful words, each with its annotated and its preferred head."""
        if self.doubts is None:
            raise InputError("no word was reviewed. Rank enough trees, with review=True")
        write_review_page(self.doubts, self._sentences, self.warnings, Path(path).expanduser())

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
