"""Name a word's tag from its vector, or its label from its own and its head's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .fitting import DISTANCE_RATE, NUM_DISTANCES, SEED, Probe, distance_class
from .words import WORDS_PER_BATCH

STEPS, RATE_TIMES_WIDTH = 200, 4.0  # chosen as the head finder's were


class Classifier(Probe):
    """Multinomial logistic regression.

    Args:
        names: The class of each word, or None where it has none.
        heads: The row of each word's head. With them it also reads the head's vector and its distance.
    """

    def __init__(
        self, vectors: np.ndarray, names: Sequence[str | None], heads: np.ndarray | None, device: torch.device
    ) -> None:
        super().__init__(vectors, device)
        known = np.flatnonzero([name is not None for name in names])
        self.classes, targets = np.unique(np.array([name for name in names if name is not None]), return_inverse=True)
        width = vectors.shape[1] if heads is None else 2 * vectors.shape[1]
        self.weight = self.parameter(width, len(self.classes))
        self.of_distance = self.parameter(NUM_DISTANCES, len(self.classes))  # without heads, one row is the bias
        batches = np.array_split(np.random.default_rng(SEED).permutation(len(known)), len(known) // WORDS_PER_BATCH + 1)

        def loss(number: int) -> Tensor:
            batch = batches[number]
            return functional.cross_entropy(self._logits(vectors, known[batch], heads), self.tensor(targets[batch]))

        self.minimise(
            loss, len(batches), STEPS, {self.weight: RATE_TIMES_WIDTH / width, self.of_distance: DISTANCE_RATE}
        )

    @torch.no_grad()
    def predict(self, vectors: np.ndarray, heads: np.ndarray | None) -> np.ndarray:
        batches = np.array_split(np.arange(len(vectors)), len(vectors) // WORDS_PER_BATCH + 1)
        best = torch.cat([self._logits(vectors, rows, heads).argmax(dim=-1) for rows in batches])
        return self.classes[best.cpu().numpy()]

    def _logits(self, vectors: np.ndarray, rows: np.ndarray, heads: np.ndarray | None) -> Tensor:
        read = rows[:, None] if heads is None else np.column_stack([rows, heads[rows]])
        distances = distance_class(self.tensor(read[:, -1] - rows))
        return self.standardised(vectors[read]).flatten(1) @ self.weight + functional.embedding(
            distances, self.of_distance
        )
