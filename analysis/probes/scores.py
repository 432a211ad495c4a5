"""Fit the probes on one layer, and score them as the CoNLL 2018 shared task does: over all words, without subtypes."""

from collections.abc import Callable

import numpy as np
import torch

from preprocessing.treebanks.conllu import BLANK, Word

from .classifier import Classifier
from .head_finder import HeadFinder
from .words import Words


def score_layer(train: Words, test: Words, device: torch.device) -> dict[str, float]:
    """A treebank without tags has no `upos`, and one without labels no `las`."""
    preferred = HeadFinder(train, device).find(test).preferred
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
