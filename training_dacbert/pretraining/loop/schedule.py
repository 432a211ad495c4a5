"""How far a stage has come, and all that follows from it: learning rate, batch size, and when to log, save and stop."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from .stopping import StopRequest

logger = logging.getLogger(__name__)


def triangle(share: float) -> float:
    """Crammed BERT's schedule, relative to its peak: from a quarter up to 1 at three quarters, then down to 0."""
    return max(0.0, min(0.25 + share, 4 * (1 - share)))


def ramped(full: int, share: float, ramp_share: float) -> int:
    """Micro-batches in a step: from 1 up to `full`, linearly over the first `ramp_share` of the stage."""
    return full if share >= ramp_share else max(1, math.ceil(full * share / ramp_share))


def micro_batch_size(total: int, largest: int, processes: int, flag: str) -> int:
    """The largest micro-batch with which the processes reach exactly `total` rows a step."""
    size = max(size for size in range(1, min(largest, total) + 1) if (total // processes) % size == 0)
    if 4 * size <= min(largest, total // processes):
        logger.warning(f"{flag} {total} divides only into micro-batches of {size}, which is slow.")
    return size


@dataclass(frozen=True)
class Limits:
    """A stage ends at the first of these that it reaches."""

    seconds: float | None = None
    steps: int | None = None
    rows: int | None = None


class Clock(TrainerCallback, ExportableState):
    """Counts a stage's seconds, steps and rows. `rows` is the data cursor; all three are saved in each checkpoint."""

    def __init__(self, limits: Limits, args: TrainingArguments, save_seconds: float) -> None:
        self.limits, self.request, self.stopped_by = limits, StopRequest(), 0
        self.save_seconds = save_seconds if args.save_strategy == "steps" else math.inf
        self.log_every, self.evaluate_every, self.save_every = (
            getattr(args, f"{name}_steps") if getattr(args, f"{name}_strategy") == "steps" else None
            for name in ("logging", "eval", "save")
        )
        self.seconds, self.steps, self.rows = 0.0, 0, 0
        self._previous_share = self._origin = self._saved_at = 0.0

    @property
    def share(self) -> float:
        pairs = ((self.seconds, self.limits.seconds), (self.steps, self.limits.steps), (self.rows, self.limits.rows))
        return min(1.0, max(spent / limit for spent, limit in pairs if limit))

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"seconds": self.seconds, "steps": self.steps, "rows": self.rows}}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        saved = state.stateful_callbacks[type(self).__name__]["attributes"]
        self.seconds, self.steps, self.rows = saved["seconds"], saved["steps"], saved["rows"]
        self._previous_share, self._saved_at = self.share, self.seconds
        self._origin = time.monotonic() - self.seconds

    def on_optimizer_step(self, args: TrainingArguments, *_: Any, **__: Any) -> None:
        """Runs just before the scheduler asks for the next step's rate."""
        self.steps += 1
        self.seconds, self.stopped_by = time.monotonic() - self._origin, self.request.signal
        if args.world_size > 1:  # every process must save and stop at the same step
            agreed = torch.tensor([self.seconds, self.stopped_by], dtype=torch.float64, device=args.device)
            torch.distributed.all_reduce(agreed, torch.distributed.ReduceOp.MAX)
            self.seconds, self.stopped_by = agreed[0].item(), int(agreed[1])

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        is_over = self.share >= 1
        control.should_training_stop |= is_over or bool(self.stopped_by)
        control.should_evaluate |= is_over or self._is_due(self.evaluate_every)
        is_late = self.seconds - self._saved_at >= self.save_seconds
        control.should_save |= (self._is_due(self.save_every) or is_late or bool(self.stopped_by)) and not is_over
        self._saved_at = self.seconds if control.should_save else self._saved_at
        control.should_log |= self._is_due(self.log_every)
        control.should_log |= is_over or control.should_save  # logging is what stops a diverged run
        self._previous_share = self.share

    def _is_due(self, interval: float | None) -> bool:
        """For an interval in steps or, below 1, as a share of the stage."""
        if interval is None or interval >= 1:
            return interval is not None and self.steps % int(interval) == 0
        nudge = 1e-9  # 0.3 / 0.1 is just under 3
        return int(self.share / interval + nudge) > int(self._previous_share / interval + nudge)
