"""Batches for the syntax loss, in which some rows or all have trees."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.rows.prepared import read_rows
from preprocessing.rows.tree_targets import TREE_FIELDS

from .batches import TrainingBatches
from .model_inputs import Batch


@dataclass(kw_only=True)
class MixedBatches(TrainingBatches):
    """Of the run's first `n` rows, `n * share` come from `with_trees`, so a row's place still decides all about it."""

    with_trees: TrainingBatches
    share: float

    def take(self, cursor: int, count: int) -> Batch:
        first, end = math.floor(cursor * self.share), math.floor((cursor + count) * self.share)
        parts = [self.with_trees.take(first, end - first)] if end > first else []
        if rest := count - (end - first):
            plain = super().take(cursor - first, rest)
            parts.append(plain | {"trees": plain["input_ids"].new_zeros(*plain["input_ids"].shape, len(TREE_FIELDS))})
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


class WrongTrees(TrainingBatches):
    """The control: each row gets the trees of one that lies half the data away."""

    def read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        others = (indices + len(self.rows) // 2) % len(self.rows)
        return super().read(indices) | {"trees": read_rows(self.rows, others)["trees"]}


def unmasked(batch: Batch) -> Batch:
    """With every token shown, and none to predict."""
    labels = batch["labels"]
    shown = batch["input_ids"].where(labels == IGNORE_INDEX, labels)
    return batch | {"input_ids": shown, "labels": torch.full_like(labels, IGNORE_INDEX)}
