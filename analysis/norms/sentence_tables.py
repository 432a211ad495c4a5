"""The rows that the study and the ranker both report: each sentence's metrics, or why it is left out."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from base_dacbert.errors import InputError
from preprocessing.treebanks.reader import Treebank

from .tree_metrics import METRICS, Convention

Excluded = tuple[str, str, str, str, str]  # a row of `excluded_table`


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
    single = (
        [] if trees is None else [treebank.sentences[place] for place in np.flatnonzero(trees["mdd"].isna()).tolist()]
    )
    return [(treebank.name, s.sent_id, s.where, "", f"broken: {s.fault}") for s in treebank.broken] + [
        (treebank.name, s.sent_id, s.where, "", "one word: it has no dependency to measure") for s in single
    ]


def excluded_table(rows: Sequence[Excluded] = ()) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["treebank", "sent_id", "where", "model", "reason"])


def warn_of_excluded(excluded: pd.DataFrame, folder: Path) -> None:
    if len(excluded):
        reasons = excluded["reason"].str.partition(":")[0].value_counts()
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        logging.getLogger(__name__).warning(f"{folder / 'excluded.csv'} lists sentences: {counts}.")


def circularity_warning(model: str) -> str:
    return (
        f"{model} reads dependency chunks or a parse with its input, so a correlation with the tree is circular: "
        "it does not show that the model learned syntax. Its untrained copy reads them too."
    )
