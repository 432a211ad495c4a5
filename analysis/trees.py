"""What `norms`, `probe` and `rank` share: their options, the metrics of trees, and the list of what they leave out."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import pandas as pd
from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.files.storage import cache_root
from preprocessing.arguments import HARD_WRAPPED_HELP
from preprocessing.text import ENCODING_HELP
from preprocessing.treebanks.conllu import Sentence
from preprocessing.treebanks.reader import Treebank, TreebankReader

logger = logging.getLogger(__name__)

ENGLISH_PARSER, ANY_LANGUAGE = "en_core_web_sm", "blank:xx"
METRICS = ("mdd", "mhd")  # the mean dependency distance, and the mean hierarchical distance

ConventionName = Literal["paper", "liu"]
Excluded = tuple[str, str, str, str, str]  # a row of `excluded_table`


@dataclass
class Options:
    convention: ConventionName | None = HfArg(default=None, help="How MDD and MHD are counted; by default paper.")
    skip_broken: bool = HfArg(default=False, help="Leave out and list sentences with a broken tree.")
    parser: str | None = HfArg(
        default=None,
        help=f"A fine-tuned parser or a spaCy pipeline, for plain text. By default {ENGLISH_PARSER} where trees are "
        f"needed, and {ANY_LANGUAGE}, which only splits, for text to rank.",
    )
    sentence_per_line: bool = HfArg(default=False, help="Take each line of plain text as one sentence.")
    as_written: bool = HfArg(default=False, help="Give the model multiword tokens as written: del, not de el.")
    cache_dir: str | None = HfArg(default=None, help="For treebanks and measurements; by default $HF_HOME/dacbert.")
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with another architecture.")
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")
    encoding: str | None = HfArg(default=None, help=ENCODING_HELP)
    hard_wrapped: bool | None = HfArg(default=None, help=HARD_WRAPPED_HELP)
    join_files: bool | None = HfArg(
        default=None,
        help="true makes one treebank of each folder, and false one of each file. By default the files' names decide.",
    )

    @property
    def cache(self) -> Path:
        return cache_root(self.cache_dir)

    @property
    def rule(self) -> "Convention":
        return CONVENTIONS[self.convention or "paper"]

    def reader(self, default_pipeline: str = ENGLISH_PARSER) -> TreebankReader:
        pipeline = self.parser or default_pipeline
        return TreebankReader(
            self.cache,
            pipeline,
            self.sentence_per_line,
            self.skip_broken,
            self.encoding,
            self.hard_wrapped,
            self.join_files,
        )


@dataclass(frozen=True)
class Convention:
    name: ConventionName
    description: str
    counts_punctuation: bool
    root_depth: int
    counts_root: bool  # in the mean depth

    def measure(self, sentence: Sentence) -> tuple[float, float] | None:
        """MDD and MHD, or None for a sentence with no dependency to measure."""
        heads = [word.head or 0 for word in sentence.words]
        if not self.counts_punctuation:
            heads = _without(heads, [word.is_punctuation and word.head != 0 for word in sentence.words])
        if len(heads) < 2:
            return None
        mdd = fmean(distance for distance in distances(heads) if distance > 0)
        mhd = fmean(depth for depth in depths(heads) if depth > 0 or self.counts_root) + self.root_depth
        return mdd, mhd


CONVENTIONS = {
    "paper": Convention("paper", "the paper's Table 1: punctuation counts, and the root is at depth 2", True, 2, True),
    "liu": Convention(
        "liu", "Liu's: no punctuation, the root at depth 0, and both means over the other words", False, 0, False
    ),
}


def distances(heads: Sequence[int]) -> list[int]:
    """How far each word is from its head; 0 for the root. Heads are counted from 1."""
    return [abs(head - word) if head else 0 for word, head in enumerate(heads, start=1)]


def depths(heads: Sequence[int]) -> list[int]:
    """How many edges lie between each word and the root."""
    known = {0: -1}
    for word in range(1, len(heads) + 1):
        path = [word]
        while path[-1] not in known:
            path.append(heads[path[-1] - 1])
        known |= {step: known[path[-1]] + edges for edges, step in enumerate(reversed(path))}
    return [known[word] for word in range(1, len(heads) + 1)]


def _without(heads: Sequence[int], is_dropped: Sequence[bool]) -> list[int]:
    """The tree of the other words, numbered anew. A dropped word's dependents move up to its head."""
    new_number = [0, *accumulate(0 if dropped else 1 for dropped in is_dropped)]
    kept = []
    for head, dropped in zip(heads, is_dropped, strict=True):
        while head and is_dropped[head - 1]:
            head = heads[head - 1]
        if not dropped:
            kept.append(new_number[head])
    return kept


def measure_trees(treebank: Treebank, convention: Convention, may_be_empty: bool = False) -> pd.DataFrame:
    """A row for each sentence, with NaN for one that has no dependency to measure."""
    ids, lengths, metrics = [], [], np.full((len(treebank.sentences), len(METRICS)), np.nan)
    for place, sentence in enumerate(treebank.sentences):
        ids.append(sentence.sent_id)
        lengths.append(len(sentence.words))
        if sentence.is_parsed and (measured := convention.measure(sentence)):
            metrics[place] = measured
    columns = {"treebank": treebank.name, "sent_id": ids, "n_words": lengths}
    trees = pd.DataFrame(columns | dict(zip(METRICS, metrics.T, strict=True)))
    if trees["mdd"].isna().all() and not may_be_empty:
        raise InputError(f"{treebank.name} has no sentence of two words or more")
    return trees


def excluded_rows(treebank: Treebank, trees: pd.DataFrame | None = None) -> list[Excluded]:
    """The broken sentences, and those that `trees` has no metrics for."""
    broken = [(treebank.name, s.sent_id, s.where, "", f"broken: {s.fault}") for s in treebank.broken]
    single = [] if trees is None else np.flatnonzero(trees["mdd"].isna()).tolist()
    reasons = dict.fromkeys(single, "one word: it has no dependency to measure")
    return broken + left_out_rows(treebank.name, treebank.sentences, reasons, model="")


def left_out_rows(name: str, sentences: Sequence[Sentence], reasons: Mapping[int, str], model: str) -> list[Excluded]:
    """`reasons` is by the sentence's place."""
    return [(name, sentences[i].sent_id, sentences[i].where, model, reason) for i, reason in reasons.items()]


def excluded_table(rows: Sequence[Excluded] = ()) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["treebank", "sent_id", "where", "model", "reason"])


def warn_of_excluded(excluded: pd.DataFrame, folder: Path) -> None:
    if len(excluded):
        reasons = excluded["reason"].str.partition(":")[0].value_counts()
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        logger.warning(f"{folder / 'excluded.csv'} lists sentences: {counts}.")


def circularity_warning(model: str) -> str:
    return (
        f"{model} reads dependency chunks or a parse with its input, so a correlation with the tree is circular: "
        "it does not show that the model learned syntax. Its untrained copy reads them too."
    )


def with_mean_row(values: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([values, values.mean().to_frame("mean").T]) if len(values) > 1 else values
