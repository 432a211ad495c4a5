"""Losses that stay right under gradient accumulation."""

import torch
from torch import Tensor, nn

IGNORE_INDEX = -100  # transformers' label for "nothing to predict here"


def summed_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2).float(), labels.flatten().long(), reduction="sum")


def per_label(loss_sum: Tensor, labels: Tensor, num_items_in_batch: Tensor | int | None) -> Tensor:
    """Average over the labels of the whole accumulated batch if `Trainer` counted them, or else over these."""
    count = (labels != IGNORE_INDEX).sum() if num_items_in_batch is None else num_items_in_batch
    return loss_sum / torch.as_tensor(count, device=loss_sum.device).clamp(min=1)


def mean_cross_entropy(logits: Tensor, labels: Tensor | None, num_items_in_batch: Tensor | int | None) -> Tensor | None:
    return None if labels is None else per_label(summed_cross_entropy(logits, labels), labels, num_items_in_batch)
