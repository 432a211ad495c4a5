"""Loss and accuracy over many batches, kept on the device until they are asked for."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate import Accelerator


class Tally:
    """Sums a model's `Scores`, for the whole and for each of the `groups`, under the name `metric`."""

    def __init__(self, metric: str, groups: Sequence[str], accelerator: Accelerator) -> None:
        self.metric, self.groups, self.accelerator = metric, groups, accelerator
        self.loss = torch.zeros((), device=accelerator.device)
        self.counts = torch.zeros(len(groups) or 1, 3, dtype=torch.long, device=accelerator.device)
        self.attachments = torch.zeros(3, dtype=torch.long, device=accelerator.device)

    @torch.no_grad()
    def add(self, scores: Any, divisor: torch.Tensor | int) -> None:
        """`divisor` is what the loss was divided by. The syntax loss is left out, so that runs compare."""
        self.loss += scores.get("token_loss", scores.loss) * divisor
        self.attachments += scores.get("attachments", 0)
        self.counts += scores.counts if self.groups else scores.counts.sum(dim=0)

    def drain(self) -> dict[str, float]:
        """The means over all processes since the last call. One with nothing to average is left out."""
        loss = self.accelerator.reduce(self.loss, "sum").item()
        counts = self.accelerator.reduce(self.counts, "sum")
        right, total, terms = counts.sum(dim=0).tolist()
        means = {"loss": loss / terms, self.metric: right / max(1, total)} if terms else {}
        for name, (right, total, _) in zip(self.groups, counts.tolist(), strict=False):
            if total:
                means[f"{self.metric}_{name}"] = right / total
        attached, labelled, words = self.accelerator.reduce(self.attachments, "sum").tolist()
        if words:
            means |= {"uas": attached / words, "las": labelled / words}
        for total_so_far in (self.loss, self.counts, self.attachments):
            total_so_far.zero_()
        return means
