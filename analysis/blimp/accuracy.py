"""Accuracy on minimal pairs: how often the acceptable sentence has the higher pseudo-log-likelihood."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from base_dacbert.errors import InputError
from preprocessing.tasks.blimp import Pair

from .likelihood import Scorer

OVERALL = "overall"


def score_pairs(scorer: Scorer, pairs: Sequence[Pair]) -> pd.DataFrame:
    """A row for each pair. A tie, as between sentences that differ only in case, counts as half right."""
    table = pd.DataFrame(pairs)
    good, bad = scorer.score([*table["good"], *table["bad"]]).reshape(2, -1)
    if not np.isfinite(good - bad).all():
        raise InputError("the model gives probabilities that are not finite")
    return table.assign(good_score=good, bad_score=bad, correct=(1 + np.sign(good - bad)) / 2)


def accuracies(scored: pd.DataFrame) -> pd.Series:
    """By phenomenon and overall, each as the mean over its paradigms."""
    by_paradigm = scored.groupby(["phenomenon", "paradigm"])["correct"].mean()
    return pd.concat([by_paradigm.groupby("phenomenon").mean(), pd.Series({OVERALL: by_paradigm.mean()})])
