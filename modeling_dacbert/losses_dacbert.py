"""Losses that stay right under gradient accumulation."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

IGNORE_INDEX = -100  # transformers' label for "nothing to predict here"


@dataclass
class Scores(ModelOutput):
    """What pretraining needs of a batch. The logits are large, and stay inside the model's graph.

    Args:
        counts: A row for the model, or for each agreement type: how many are right, out of how many, and the number
            of terms in the loss.
    """

    loss: Tensor | None = None
    counts: Tensor | None = None


def count_right(logits: Tensor, labels: Tensor) -> Tensor:
    """A row of `Scores.counts`, from `(predictions, vocabulary)`."""
    logits = logits.detach()
    if logits.device.type == "cpu":  # where `argmax` is slow. A tie counts as wrong
        best_other = logits.scatter(1, labels[:, None], -torch.inf).amax(dim=1)
        is_right = logits.gather(1, labels[:, None]).squeeze(1) > best_other
    else:
        is_right = logits.argmax(dim=1) == labels
    total = torch.ones_like(labels).sum()
    return torch.stack([is_right.sum(), total, total])


def summed_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2).float(), labels.flatten().long(), reduction="sum")


def per_label(loss_sum: Tensor, labels: Tensor, num_items_in_batch: Tensor | int | None) -> Tensor:
    """Average over the labels of the whole accumulated batch if `Trainer` counted them, or else over these."""
    count = (labels != IGNORE_INDEX).sum() if num_items_in_batch is None else num_items_in_batch
    return loss_sum / torch.as_tensor(count, device=loss_sum.device).clamp(min=1)


def mean_cross_entropy(logits: Tensor, labels: Tensor | None, num_items_in_batch: Tensor | int | None) -> Tensor | None:
    return None if labels is None else per_label(summed_cross_entropy(logits, labels), labels, num_items_in_batch)


def mean_squared_error(predictions: Tensor, targets: Tensor, num_items_in_batch: Tensor | int | None) -> Tensor:
    """A target of -100 is a number like any other, but `Trainer` leaves it out of its count."""
    count = targets.numel() if num_items_in_batch is None else num_items_in_batch + (targets == IGNORE_INDEX).sum()
    return per_label(nn.functional.mse_loss(predictions, targets, reduction="sum"), targets, count)
