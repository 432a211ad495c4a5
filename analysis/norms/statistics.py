"""Correlations of norms with a tree metric, each beside what sentence length explains."""

import numpy as np
import pandas as pd
from scipy import stats

MIN_SENTENCES = 6  # a partial correlation given two controls has n - 4 degrees of freedom
# The relative spread below which a column is a constant plus fp32 rounding, as an untrained LayerNorm's norms are.
CONSTANT_SPREAD = 1e-6
SIGNIFICANCE = 0.05
COLUMNS = [
    *("r", "p", "ci_low", "ci_high", "partial_r", "n"),
    *("partial_p", "partial_r_curved", "spearman", "spearman_p", "length_r"),
]


def correlate(values: np.ndarray, metric: np.ndarray, length: np.ndarray) -> pd.DataFrame:
    """A row of `COLUMNS` for each column of `values` `(sentences, columns)`. What is undefined is NaN."""
    is_known = np.isfinite(values).all(axis=1)
    values, metric, length = (array[is_known].astype(np.float64) for array in (values, metric, length))
    table = pd.DataFrame(np.nan, index=range(values.shape[1]), columns=COLUMNS).assign(n=len(metric))
    table["length_r"] = pearson(length, metric)
    for index, column in enumerate(values.T):
        if _can_correlate(column, metric):
            linear, ranked = stats.pearsonr(column, metric), stats.spearmanr(column, metric)
            table.loc[index, ["r", "p", "ci_low", "ci_high"]] = *linear, *linear.confidence_interval()
            table.loc[index, ["spearman", "spearman_p"]] = list(ranked)
            table.loc[index, ["partial_r", "partial_p"]] = _partial(column, metric, [length])
            # Both metrics grow about as the logarithm of length, so a straight line leaves some of length's share in.
            table.loc[index, "partial_r_curved"] = _partial(column, metric, [length, np.log(length)])[0]
    return table


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    return float(stats.pearsonr(first, second).statistic) if _can_correlate(first, second) else np.nan


def _can_correlate(*columns: np.ndarray) -> bool:
    return all(len(c) >= MIN_SENTENCES and c.std() > CONSTANT_SPREAD * np.abs(c).mean() for c in columns)


def _partial(first: np.ndarray, second: np.ndarray, controls: list[np.ndarray]) -> tuple[float, float]:
    """Pearson's r between what a regression on the controls leaves of each, and its p-value."""
    design, both = np.column_stack([np.ones(len(first)), *controls]), np.column_stack([first, second])
    coefficients, _, rank, _ = np.linalg.lstsq(design, both)
    left = both - design @ coefficients
    if (left.std(axis=0) <= CONSTANT_SPREAD * both.std(axis=0)).any():  # length explains all of one
        return np.nan, np.nan
    r, freedom = float(stats.pearsonr(*left.T).statistic), len(first) - 1 - rank
    return r, 2 * stats.beta.cdf((1 - abs(r)) / 2, freedom / 2, freedom / 2)
