"""Predict a sentence's MDD and MHD from its length and from ridge probes for each word's distance and depth.

A probe is linear, so its mean over a sentence's words is the probe applied to their mean vector.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel
from scipy import linalg

from analysis.norms.measurement import FOLDS

# On standardised vectors, the penalty is this many words' worth for each dimension. Results change little from 1 to 10.
PENALTY = 3.0

ByMetric = tuple[float, float]  # for MDD, and for MHD


class Predictor(BaseModel):
    """Linear in a sentence's log length and mean word vector."""

    intercept: ByMetric
    of_log_length: ByMetric
    of_vector: list[ByMetric]  # for each dimension

    def __call__(self, length: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.intercept + np.log(length)[:, None] * self.of_log_length + vectors @ self.of_vector


@dataclass(frozen=True)
class Fitter:
    """
    Args:
        sums: For each fold, the Gram matrix of its words' `[vector, 1, distance, depth]`.
        folds, treebanks, length, vectors, metrics: One row for each sentence.
    """

    sums: np.ndarray
    folds: np.ndarray
    treebanks: np.ndarray
    length: np.ndarray
    vectors: np.ndarray
    metrics: np.ndarray
    _probes: dict[frozenset[int], np.ndarray] = field(default_factory=dict)

    def fit(self, folds: Iterable[int] = range(FOLDS)) -> Predictor:
        """Probes do better on the words they were fitted to, so each fold's are taken from the other folds."""
        folds = frozenset(folds)
        probed = np.zeros((len(self.length), 2))
        for fold in folds:
            rows = self.folds == fold
            probe = self.probe(folds - {fold})
            probed[rows] = self.vectors[rows] @ probe[:-1] + probe[-1]
        rows = np.isin(self.folds, list(folds))
        table = np.column_stack([np.log(self.length), probed, self.metrics])[rows]
        overall = table.mean(axis=0)
        for treebank in np.unique(self.treebanks[rows]):  # differences between languages must not bend the slopes
            table[self.treebanks[rows] == treebank] += overall - table[self.treebanks[rows] == treebank].mean(axis=0)
        weights = regress(table[:, :-2], table[:, -2:])
        through_probe = self.probe(folds) @ weights[2:]
        intercept = weights[0] + through_probe[-1]
        return Predictor(intercept=intercept, of_log_length=weights[1], of_vector=through_probe[:-1].tolist())

    def held_out(self) -> np.ndarray:
        """Each sentence's prediction by a fit that never saw its fold."""
        predictions = np.zeros_like(self.metrics)
        for fold in range(FOLDS):
            rows = self.folds == fold
            predictions[rows] = self.fit(set(range(FOLDS)) - {fold})(self.length[rows], self.vectors[rows])
        return predictions

    def probe(self, folds: frozenset[int]) -> np.ndarray:
        """`(hidden + 1, 2)`: the weights for distance and depth, then their intercepts."""
        if folds not in self._probes:
            gram, size = self.sums[sorted(folds)].sum(axis=0), self.vectors.shape[1]
            count = gram[size, size]
            mean = gram[size] / count
            scatter = gram - count * np.outer(mean, mean)
            variance = np.maximum(scatter.diagonal()[:size] / count, 1e-12)
            penalised = scatter[:size, :size] + np.diag(PENALTY * size * variance)
            weights = linalg.cho_solve(linalg.cho_factor(penalised), scatter[:size, -2:])
            self._probes[folds] = np.vstack([weights, mean[-2:] - mean[:size] @ weights])
        return self._probes[folds]


def regress(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares. The first row of the result is the intercept."""
    return np.linalg.lstsq(np.column_stack([np.ones(len(features)), features]), targets)[0]
