"""The probes: small models that read a word's tag, head and label from its frozen vector."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from preprocessing.treebanks.conllu import BLANK, Sentence, Word

SEED = 0
WORDS_PER_BATCH = 512
MAX_DISTANCE = 16  # heads that are further away on one side count as alike
NUM_DISTANCES = 2 * MAX_DISTANCE + 1
WORDS_FOR_SCALE = 10_000  # enough to estimate each dimension's mean and spread

# Chosen on sentences held out of the training data of English PUD and EWT.
RANK, DROPOUT = 64, 0.3
HEAD_STEPS, CLASS_STEPS = 400, 200
HEAD_RATE, CLASS_RATE = 2.0, 4.0  # an update moves a wide vector's score further, so the rate is this over the width
DISTANCE_RATE = 0.1  # each of these weights is a logit by itself, so it has much further to go than the others


@dataclass(frozen=True)
class Words:
    """A word's *row* is its place in `vectors`, which is `(words, hidden)` with the sentences' words end to end."""

    sentences: Sequence[Sentence]
    vectors: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(sentence.words) for sentence in self.sentences], dtype=np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def heads(self) -> np.ndarray:
        """The row of each word's annotated head. A root has its own row."""
        numbers = [word.head or own for s in self.sentences for own, word in enumerate(s.words, start=1)]
        return self.starts.repeat(self.lengths) + numbers - 1

    def select(self, places: Sequence[int] | np.ndarray) -> "Words":
        """The sentences at those places, in their present order."""
        is_kept = np.isin(np.arange(len(self.sentences)), places)
        return Words(list(compress(self.sentences, is_kept)), self.vectors[is_kept.repeat(self.lengths)])

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sentences of like length: their rows as `(sentences, longest)`, and which of those are not padding."""
        order = np.argsort(-self.lengths, kind="stable")
        while len(order):
            columns = np.arange(self.lengths[order[0]])
            places, order = np.split(order, [max(1, WORDS_PER_BATCH // len(columns))])
            is_word = columns < self.lengths[places, None]
            yield self.starts[places, None] + np.where(is_word, columns, 0), is_word


def evenly(count: int, most: int) -> np.ndarray:
    """At most that many of `count` places, spread over them all, since a treebank is often ordered by genre."""
    kept = min(count, most)
    return np.arange(kept) * count // max(1, kept)


def distance_class(offsets: Tensor) -> Tensor:
    return offsets.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE


class Probe:
    """It draws from a generator of its own, so a fit repeats exactly and leaves a training run's draws alone."""

    of_distance: Tensor  # each probe has a term for the distance between a word and its head

    def __init__(self, vectors: np.ndarray, device: torch.device) -> None:
        self.device, self.generator = device, torch.Generator(device).manual_seed(SEED)
        sample = self.tensor(vectors[evenly(len(vectors), WORDS_FOR_SCALE)]).float()
        self.mean, self.spread = sample.mean(dim=0), sample.std(dim=0).clamp(min=1e-3)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def standardised(self, vectors: np.ndarray) -> Tensor:
        return self.tensor(vectors).float().sub_(self.mean).div_(self.spread)

    def parameter(self, *shape: int, spread: float = 0.0) -> nn.Parameter:
        return nn.Parameter(torch.randn(shape, generator=self.generator, device=self.device) * spread)

    def minimise(self, loss: Callable[[int], Tensor], count: int, steps: int, weight: Tensor, rate: float) -> None:
        """Adam over `count` batches, shuffled for each epoch, with each weight's rate falling to zero."""
        groups = [{"params": [weight], "lr": rate}, {"params": [self.of_distance], "lr": DISTANCE_RATE}]
        optimizer = torch.optim.Adam(groups, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
        epochs = np.tile(np.arange(count), (steps // count + 1, 1))
        with torch.enable_grad():
            for number in np.random.default_rng(SEED).permuted(epochs, axis=1).ravel()[:steps]:
                loss(number).backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()


class HeadFinder(Probe):
    """A bilinear score for each pair of words, plus a learned term for their distance.

    Each word chooses by itself, so the heads need not form a tree. The root chooses itself.
    """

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
            total = functional.cross_entropy(scores.flatten(0, 1), targets, ignore_index=-1, reduction="sum")
            return total / WORDS_PER_BATCH

        self.minimise(loss, len(batches), HEAD_STEPS, self.projection, HEAD_RATE / width)

    @torch.no_grad()
    def find(self, words: Words) -> np.ndarray:
        """The row of each word's best head, which is its own if it seems to be the root."""
        heads = np.zeros_like(words.heads)
        for rows, is_word in words.batches():
            scores = self._scores(self.standardised(words.vectors[rows]), is_word).cpu().numpy()
            heads[rows[is_word]] = (rows[:, :1] + scores.argmax(axis=-1))[is_word]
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


class Classifier(Probe):
    """Multinomial logistic regression, for a word's tag or label.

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

        self.minimise(loss, len(batches), CLASS_STEPS, self.weight, CLASS_RATE / width)

    @torch.no_grad()
    def predict(self, vectors: np.ndarray, heads: np.ndarray | None) -> np.ndarray:
        batches = np.array_split(np.arange(len(vectors)), len(vectors) // WORDS_PER_BATCH + 1)
        best = torch.cat([self._logits(vectors, rows, heads).argmax(dim=-1) for rows in batches])
        return self.classes[best.cpu().numpy()]

    def _logits(self, vectors: np.ndarray, rows: np.ndarray, heads: np.ndarray | None) -> Tensor:
        read = rows[:, None] if heads is None else np.column_stack([rows, heads[rows]])
        of_distance = functional.embedding(distance_class(self.tensor(read[:, -1] - rows)), self.of_distance)
        return self.standardised(vectors[read]).flatten(1) @ self.weight + of_distance


def score_layer(train: Words, test: Words, device: torch.device) -> dict[str, float]:
    """As the CoNLL 2018 shared task scores: over all words, and without subtypes.

    A treebank without tags has no `upos`, and one without labels no `las`.
    """
    preferred = HeadFinder(train, device).find(test)
    is_attached, scores = preferred == test.heads, {}
    tags, test_tags = (_column(words, lambda word: word.upos) for words in (train, test))
    if any(tags) and any(test_tags):
        predicted = Classifier(train.vectors, tags, None, device).predict(test.vectors, None)
        scores["upos"] = _share(predicted == np.array(test_tags), test_tags)
    scores["uas"] = float(is_attached.mean())
    labels, test_labels = (_column(words, lambda word: word.label.partition(":")[0]) for words in (train, test))
    if any(labels) and any(test_labels):
        predicted = Classifier(train.vectors, labels, train.heads, device).predict(test.vectors, preferred)
        scores["las"] = _share(is_attached & (predicted == np.array(test_labels)), test_labels)
    return scores


def _column(words: Words, read: Callable[[Word], str]) -> list[str | None]:
    values = (read(word) for sentence in words.sentences for word in sentence.words)
    return [None if value == BLANK else value for value in values]


def _share(is_right: np.ndarray, truth: list[str | None]) -> float:
    """Of the words that are annotated."""
    return float(is_right[[name is not None for name in truth]].mean())
