"""Fit a stage to its share of the budget, and foresee how far it will get."""

import math
from dataclasses import dataclass, replace

from base_dacbert.checkpoints.run_record import StageRecord
from training_dacbert.pretraining.arguments import parse_duration
from training_dacbert.pretraining.schedule import Chore, Schedule, micro_batch_size, ramped
from training_dacbert.pretraining.stages.stage import FEWEST_STEPS, Stage

from .pace import Pace

CHORE_SHARE = 0.1  # of a stage's time, the most that validating takes unless the user sets it, and the same for saving
FORWARD_SHARE = 1 / 3  # of the time of both passes
CHECKPOINT_BYTES_PER_WEIGHT = 12  # the weight and AdamW's two moments
SAVED_BYTES_PER_SECOND, SECONDS_TO_DESCRIBE = 300e6, 0.1  # rough: writing with a checksum, and the card
SLICES = 100


def fit_schedule(stage: Stage, pace: Pace, spent: float, so_far: StageRecord | None) -> tuple[Schedule, list[str]]:
    """The schedule for a stage that starts `spent` seconds into the budget, and what the user should be warned of."""
    args, limits, most_rows = stage.args, stage.limits(spent), pace.most_rows
    warnings = []
    if most_rows < min(args.per_device_train_batch_size, stage.batch_size // args.world_size):
        warnings.append(f"Only {most_rows} rows at once fit the GPU in stage {stage.number}. The ramp follows that.")

    def steps_with(batch_size: int) -> float:
        return (limits.seconds or 0) / (pace.update_seconds + pace.row_seconds * batch_size / args.world_size)

    if so_far and so_far.batch_size and so_far.batch_size % args.world_size == 0:  # a resumed stage keeps its fit
        stage.batch_size, args.learning_rate = so_far.batch_size, so_far.learning_rate or args.learning_rate
    if limits.seconds and steps_with(stage.batch_size) < (limits.steps or math.inf):  # time is what ends it
        if not so_far:
            stage.suit(steps_with)
        while most_rows > 1 and FEWEST_STEPS * most_rows * pace.row_seconds > limits.seconds:
            most_rows //= 2
    size = micro_batch_size(stage.batch_size, most_rows, args.world_size)
    if 4 * size <= min(most_rows, stage.batch_size // args.world_size):
        warnings.append(f"--{stage.batch_flag} {stage.batch_size} divides only into slow micro-batches of {size}.")
    if limits.rows:
        limits = replace(limits, rows=max(1, limits.rows // (size * args.world_size)) * size * args.world_size)

    def chore(name: str, seconds: float) -> Chore:
        every = getattr(args, f"{name}_steps") if getattr(args, f"{name}_strategy") == "steps" else None
        if every and every < 1 and limits.seconds and f"{name}_steps" not in stage.job.settings.given:
            every = max(every, seconds / limits.seconds / CHORE_SHARE)
            every = every if every < 1 else None
        return Chore(every, seconds)

    validated = min(args.max_eval_samples, stage.counts.validation) / args.world_size
    schedule = Schedule(
        limits,
        size,
        round_seconds=size * pace.row_seconds,
        logging=chore("logging", 0),
        validation=chore("eval", validated * pace.row_seconds * FORWARD_SHARE),
        saving=chore(
            "save", SECONDS_TO_DESCRIBE + CHECKPOINT_BYTES_PER_WEIGHT * pace.parameters / SAVED_BYTES_PER_SECOND
        ),
        save_interval=parse_duration(args.save_interval) if args.save_strategy == "steps" else math.inf,
    )
    return schedule, warnings


@dataclass(frozen=True)
class Forecast:
    seconds: float = 0
    steps: float = 0
    rows: float = 0


def forecast(stage: Stage, pace: Pace, schedule: Schedule) -> Forecast:
    """Slice by slice of the stage, since the batch grows."""
    limits, per_round, total = schedule.limits, schedule.micro_batch * stage.args.world_size, Forecast()
    chores = [(chore.every, chore.seconds) for chore in (schedule.validation, schedule.saving) if chore.every]
    per_slice = sum(seconds * (math.ceil(1 / every) - 1) / SLICES for every, seconds in chores if every < 1)
    per_step = pace.update_seconds + sum(seconds / every for every, seconds in chores if every >= 1)
    for number in range(SLICES):
        rounds = ramped(stage.batch_size // per_round, (number + 0.5) / SLICES, stage.ramp_share)
        step_seconds = per_step + rounds * schedule.round_seconds
        slice_seconds = (limits.seconds or math.inf) / SLICES
        steps = min(
            max(0, slice_seconds - per_slice) / step_seconds,
            (limits.steps or math.inf) / SLICES,
            (limits.rows or math.inf) / SLICES / (rounds * per_round),
        )
        seconds = min(slice_seconds, per_slice + steps * step_seconds)
        total = Forecast(total.seconds + seconds, total.steps + steps, total.rows + steps * rounds * per_round)
    return total
