"""Find each word's head from frozen vectors: a bilinear score for each pair, plus a learned term for their distance."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .fitting import DISTANCE_RATE, NUM_DISTANCES, Probe, distance_class
from .words import WORDS_PER_BATCH, Words

# Chosen on sentences held out of the training data of English PUD and EWT.
RANK, STEPS, DROPOUT = 64, 400, 0.3
RATE_TIMES_WIDTH = 2.0  # an update moves a wide vector's score further, so the rate is this over the width


class Heads(NamedTuple):
    """For each word."""

    preferred: np.ndarray  # the row of the best head; its own row if it seems to be the root
    doubt: np.ndarray  # the log-probability of that head, minus that of the annotated one


class HeadFinder(Probe):
    """Each word chooses by itself, so the heads need not form a tree. The root chooses itself."""

    def __init__(self, gold: Words, device: torch.device) -> None:
        super().__init__(gold.vectors, device)
        width = gold.vectors.shape[1]
        self.projection = self.parameter(width, 2 * RANK + 2, spread=0.3 * width**-0.5)
        self.of_distance = self.parameter(NUM_DISTANCES)
        batches = list(gold.batches())

        def loss(number: int) -> Tensor:
            rows, is_word = batches[number]
            vectors = self.standardised(gold.vectors[rows])
            draws = torch.rand(len(rows), 1, width, generator=self.generator, device=device)
            scores = self._scores(vectors.mul_(torch.where(draws < DROPOUT, 0, 1 / (1 - DROPOUT))), is_word)
            targets = self.tensor(np.where(is_word, gold.heads[rows] - rows[:, :1], -1)).flatten()
            return (
                functional.cross_entropy(scores.flatten(0, 1), targets, ignore_index=-1, reduction="sum")
                / WORDS_PER_BATCH
            )

        self.minimise(
            loss, len(batches), STEPS, {self.projection: RATE_TIMES_WIDTH / width, self.of_distance: DISTANCE_RATE}
        )

    @torch.no_grad()
    def find(self, words: Words) -> Heads:
        heads = Heads(np.zeros_like(words.heads), np.zeros(len(words.heads)))
        for rows, is_word in words.batches():
            scores = self._scores(self.standardised(words.vectors[rows]), is_word).cpu().numpy()
            annotated = np.take_along_axis(scores, (words.heads[rows] - rows[:, :1])[..., None], axis=-1)[..., 0]
            heads.preferred[rows[is_word]] = (rows[:, :1] + scores.argmax(axis=-1))[is_word]
            heads.doubt[rows[is_word]] = (scores.max(axis=-1) - annotated)[is_word]
        return heads

    @torch.no_grad()
    def scores_in_sentence(self, vectors: np.ndarray) -> np.ndarray:
        """`(dependents, heads)` for the words of one sentence. The diagonal scores each as the root."""
        return self._scores(self.standardised(vectors[None]), np.ones((1, len(vectors)), bool))[0].cpu().numpy()

    def _scores(self, vectors: Tensor, is_word: np.ndarray) -> Tensor:
        """`(sentences, dependents, heads)`, from vectors `(sentences, words, hidden)`."""
        dependent, head, as_any_head, as_root = (vectors @ self.projection).split([RANK, RANK, 1, 1], dim=-1)
        columns = torch.arange(vectors.shape[1], device=self.device)
        offsets = columns - columns[:, None]
        scores = torch.where(offsets == 0, as_root, dependent @ head.mT * RANK**-0.5 + as_any_head.mT)
        return (scores + self.of_distance[distance_class(offsets)]).where(self.tensor(is_word)[:, None], -torch.inf)
