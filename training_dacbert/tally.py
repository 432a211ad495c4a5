"""Loss and accuracy over many batches, kept on the device until they are asked for."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate import Accelerator

from modeling_dacbert.losses_dacbert import IGNORE_INDEX


class Tally:
    """Sums for the whole model or, given `submodels`, for each of them."""

    def __init__(self, submodels: Sequence[str], accelerator: Accelerator) -> None:
        self.submodels = submodels
        self.accelerator = accelerator
        self.loss = torch.zeros((), device=accelerator.device)
        self.counts = torch.zeros(len(submodels) or 1, 2, dtype=torch.long, device=accelerator.device)  # right, all

    @torch.no_grad()
    def add(self, outputs: Any, labels: torch.Tensor, divisor: torch.Tensor | int) -> None:
        """Count sparse outputs, whose loss was divided by `divisor`."""
        if self.submodels:
            groups = [(outputs.logits[name], outputs.targets[name]) for name in self.submodels]
        else:
            groups = [(outputs.logits, labels[labels != IGNORE_INDEX])]
        self.loss += outputs.loss * divisor
        for counts, (logits, targets) in zip(self.counts, groups, strict=True):
            counts[0] += (logits.argmax(dim=-1) == targets).sum()
            counts[1] += len(targets)

    def drain(self) -> dict[str, float]:
        """The means over all processes since the last call. One with nothing to average is left out."""
        loss = self.accelerator.reduce(self.loss, "sum").item()
        counts = self.accelerator.reduce(self.counts, "sum")
        right, total = counts.sum(dim=0).tolist()
        means = {"loss": loss / total, "accuracy": right / total} if total else {}
        for name, (right, total) in zip(self.submodels, counts.tolist(), strict=False):
            if total:
                means[f"accuracy_{name}"] = right / total
        self.loss.zero_()
        self.counts.zero_()
        return means
