"""Time a stage on this machine, fit it to its share of the budget, and foresee how far it will get."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial

import torch
from accelerate.utils import gather_object
from transformers import PreTrainedModel

from base_dacbert.checkpoints.run_record import StageRecord
from base_dacbert.cpu_products import use_quickest_products
from base_dacbert.errors import InputError
from training_dacbert.hardware import activation_bytes, is_worth_releasing, release_memory, rows_that_fit

from .arguments import parse_duration
from .batches import Inputs, to_device
from .muon import MuonAndAdamW
from .schedule import Chore, Schedule, micro_batch_size, ramped
from .stages import FEWEST_STEPS, Stage

TRIAL_SECONDS = 0.3  # a trial that took this long is not followed by a larger one
SPARE_ROWS = 1.1  # the search for memory takes that many times the rows, since other batches have more chunks
CHORE_SHARE = 0.1  # of a stage's time, the most that validating takes unless the user sets it, and the same for saving
FORWARD_SHARE = 1 / 3  # of the time of both passes
CHECKPOINT_BYTES_PER_WEIGHT = 12  # the weight and AdamW's two moments
SAVED_BYTES_PER_SECOND, SECONDS_TO_DESCRIBE = 300e6, 0.1  # rough: writing with a checksum, and the card
SLICES = 100


@dataclass(frozen=True)
class Pace:
    """For one process. Of several, the slowest counts."""

    most_rows: int  # that fit at once
    row_seconds: float  # forward and backward
    update_seconds: float
    row_bytes: float  # of activations
    parameters: int


def measure_pace(stage: Stage) -> Pace:
    pace = _measure(stage)
    if is_worth_releasing(pace.parameters, stage.args.device):
        release_memory()
    most_rows, *costs = zip(*gather_object([astuple(pace)]), strict=True)
    if not min(most_rows):
        raise InputError("the model and its optimiser do not fit the GPU's free memory, even with one row at a time")
    return Pace(min(most_rows), *map(max, costs))


def _measure(stage: Stage) -> Pace:
    args, model = stage.args, stage.build_model().to(stage.args.device).train()
    use_quickest_products(model, args)
    if args.gradient_checkpointing:
        model.gradient_checkpointing_enable()

    def inputs_of(rows: int, factor: int = 1) -> Inputs:
        return stage.inputs(stage.training_batches(rows, factor)[0], model.config)

    def loss_of(inputs: Inputs) -> torch.Tensor:
        with torch.autocast(args.device.type, args.compute_dtype, enabled=args.compute_dtype != torch.float32):
            return model(**to_device(inputs, args.device)).loss

    def passes(inputs: Inputs) -> None:
        loss_of(inputs).backward()

    most_rows = min(args.per_device_train_batch_size, stage.batch_size // args.world_size)
    if args.device.type == "cuda":
        longest = partial(inputs_of, factor=stage.long_factor)  # which take the most memory
        most_rows = rows_that_fit(model, lambda rows: loss_of(longest(round(SPARE_ROWS * rows))), most_rows)
    if not most_rows:
        return Pace(0, 0, 0, 0, 0)
    of_one = activation_bytes(model, partial(loss_of, inputs_of(1)))
    row_bytes = max(0, activation_bytes(model, partial(loss_of, inputs_of(2))) - of_one)
    rows, row_seconds = 1, math.inf
    while True:
        rows = min(4 * rows, most_rows)
        seconds = _seconds(partial(passes, inputs_of(rows)), args.device)
        row_seconds = min(row_seconds, seconds / rows)
        if seconds > TRIAL_SECONDS or rows == most_rows:
            return Pace(most_rows, row_seconds, _update_seconds(stage, model), row_bytes, model.num_parameters())


def _update_seconds(stage: Stage, model: PreTrainedModel) -> float:
    adamw = torch.optim.AdamW(model.parameters(), fused=stage.args.optim == "adamw_torch_fused")
    adamw.step()  # the first allocates its state
    optimiser = MuonAndAdamW(model, adamw, 1e-3, 0, bool(stage.args.bf16)) if stage.muon else adamw

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()

    return _seconds(update, stage.args.device)


def _seconds(work: Callable[[], None], device: torch.device) -> float:
    """The first call with a new shape is slow, so the quickest of a few counts."""
    times: list[float] = []
    fewest = 1 if device.type == "cpu" else 2  # a GPU may take seconds to choose its kernels
    while len(times) < fewest or (len(times) < 3 and sum(times) < 10 * TRIAL_SECONDS):
        started = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - started)
    return min(times)


@dataclass(frozen=True)
class Forecast:
    seconds: float = 0
    steps: float = 0
    rows: float = 0


def fit_schedule(
    stage: Stage, pace: Pace, spent: float, so_far: StageRecord | None
) -> tuple[Schedule, Forecast, list[str]]:
    """For a stage that starts `spent` seconds into the budget. The list has what the user should be warned of."""
    args, limits, most_rows = stage.args, stage.limits(spent), pace.most_rows
    warnings = []
    if most_rows < min(args.per_device_train_batch_size, stage.batch_size // args.world_size):
        warnings.append(f"Only {most_rows} rows at once fit the GPU ({stage.title.lower()}). The ramp follows that.")

    def steps_with(batch_size: int) -> float:
        return (limits.seconds or 0) / (pace.update_seconds + pace.row_seconds * batch_size / args.world_size)

    if so_far and so_far.batch_size and so_far.batch_size % args.world_size == 0:  # a resumed stage keeps its fit
        stage.batch_size, args.learning_rate = so_far.batch_size, so_far.learning_rate or args.learning_rate
    if limits.seconds and steps_with(stage.batch_size) < (limits.steps or math.inf):  # time is what ends it
        if not so_far:
            stage.suit_time(steps_with)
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
    validated *= 2 if stage.long_factor > 1 else 1  # as long rows too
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
        milestones=args.milestones if stage.number == 2 else 0,
    )
    ahead = forecast(stage, pace, schedule)
    stage.suit_length(ahead.rows, so_far)
    return schedule, ahead, [*warnings, *filter(None, [stage.shortfall(ahead.steps, ahead.rows)])]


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
