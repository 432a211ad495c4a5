"""How far a stage has come, and all that follows from it: learning rate, batch size, and when to log, save and stop."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from base_dacbert.errors import reported_as

from .stopping import StopRequest

MARGIN = 2  # a validation or a save may take that many times as long as expected


def triangle(share: float) -> float:
    """Crammed BERT's schedule, relative to its peak: from a quarter up to 1 at three quarters, then down to 0."""
    return max(0.0, min(0.25 + share, 4 * (1 - share)))


def ramped(full: int, share: float, ramp_share: float) -> int:
    """Micro-batches in a step: from 1 up to `full`, linearly over the first `ramp_share` of the stage."""
    return full if share >= ramp_share else max(1, math.ceil(full * share / ramp_share))


def micro_batch_size(total: int, largest: int, processes: int) -> int:
    """The largest micro-batch with which the processes reach exactly `total` rows a step."""
    return max(size for size in range(1, min(largest, total) + 1) if (total // processes) % size == 0)


@dataclass(frozen=True)
class Limits:
    """A stage ends at the first of these that it reaches."""

    seconds: float | None = None
    steps: int | None = None
    rows: float | None = None


@dataclass(frozen=True)
class Chore:
    every: float | None  # so many steps or, below 1, that share of the stage
    seconds: float  # that it is expected to take


@dataclass(frozen=True)
class Schedule:
    limits: Limits
    micro_batch: int
    round_seconds: float  # expected, for one micro-batch on every process
    logging: Chore
    validation: Chore
    saving: Chore
    save_interval: float  # the most seconds between checkpoints
    milestones: int  # at half the stage, at a quarter, and so on


def group_of_hosts(args: TrainingArguments) -> Any:
    """The processes' own link, on which they agree on the time. Reading it from a GPU would wait for all its work."""
    if args.world_size == 1:
        return None
    hint = ". Set GLOO_SOCKET_IFNAME to the network interface between the machines"
    with reported_as("the processes cannot reach each other over gloo", RuntimeError, hint=hint):
        return torch.distributed.new_group(backend="gloo", timeout=timedelta(seconds=args.ddp_timeout))


class Clock(TrainerCallback, ExportableState):
    """Counts a stage's seconds, steps and rows. `rows` is the data cursor; all three are saved in each checkpoint."""

    def __init__(self, schedule: Schedule, request: StopRequest, hosts: Any) -> None:
        self.hosts = hosts  # from `group_of_hosts`
        self.schedule, self.limits, self.request, self.stopped_by = schedule, schedule.limits, request, 0
        self.seconds, self.steps, self.rows = 0.0, 0, 0
        self.is_at_milestone = False
        self._previous_share = self._origin = self._saved_at = 0.0

    @property
    def share(self) -> float:
        pairs = ((self.seconds, self.limits.seconds), (self.steps, self.limits.steps), (self.rows, self.limits.rows))
        return min(1.0, max(spent / limit for spent, limit in pairs if limit))

    @property
    def seconds_left(self) -> float:
        return (self.limits.seconds or math.inf) - self.seconds

    def rounds_left(self, rows_per_round: int) -> float:
        """Micro-batches on each process until a limit, so that a last step of many is cut short."""
        round_seconds = rows_per_round * self.seconds / self.rows if self.rows else self.schedule.round_seconds
        return min(self.seconds_left / round_seconds, ((self.limits.rows or math.inf) - self.rows) / rows_per_round)

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._origin += time.monotonic() - started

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
            agreed = torch.tensor([self.seconds, self.stopped_by], dtype=torch.float64)
            torch.distributed.all_reduce(agreed, torch.distributed.ReduceOp.MAX, self.hosts)
            self.seconds, self.stopped_by = agreed[0].item(), int(agreed[1])

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        is_over, is_stopped = self.share >= 1, bool(self.stopped_by)
        is_late = self.seconds - self._saved_at >= self.schedule.save_interval
        control.should_training_stop |= is_over or is_stopped
        control.should_evaluate |= is_over or (self._is_due(self.schedule.validation) and not is_stopped)
        control.should_save |= (self._is_due(self.schedule.saving) or is_late or is_stopped) and not is_over
        self._saved_at = self.seconds if control.should_save else self._saved_at
        control.should_log |= self._is_due(self.schedule.logging)
        control.should_log |= is_over or control.should_save  # logging is what stops a diverged run
        passed = (self._previous_share < 0.5**number <= self.share for number in range(1, self.schedule.milestones + 1))
        self.is_at_milestone = any(passed) and not is_over
        self._previous_share = self.share

    def _is_due(self, chore: Chore) -> bool:
        """Not if it might outlast the budget."""
        if chore.every is None or MARGIN * chore.seconds > self.seconds_left:
            return False
        if chore.every >= 1:
            return self.steps % int(chore.every) == 0
        nudge = 1e-9  # 0.3 / 0.1 is just under 3
        return int(self.share / chore.every + nudge) > int(self._previous_share / chore.every + nudge)
