"""A stage's speed and memory on this machine, from a few steps of its own model."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial

import torch
from accelerate.utils import gather_object
from transformers import PreTrainedModel

from base_dacbert.errors import InputError
from training_dacbert.hardware.cpu_products import use_quickest_products
from training_dacbert.hardware.memory import activation_bytes, is_worth_releasing, release_memory, rows_that_fit
from training_dacbert.pretraining.data.model_inputs import Inputs, to_device
from training_dacbert.pretraining.loop.muon import MuonAndAdamW
from training_dacbert.pretraining.stages.stage import Stage

TRIAL_SECONDS = 0.3  # a trial that took this long is not followed by a larger one
SPARE_ROWS = 1.1  # the search for memory takes that many times the rows, since other batches have more chunks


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

    def inputs_of(rows: int) -> Inputs:
        return stage.inputs(stage.training_batches(rows)[0], model.config)

    def loss_of(inputs: Inputs) -> torch.Tensor:
        with torch.autocast(args.device.type, args.compute_dtype, enabled=args.compute_dtype != torch.float32):
            return model(**to_device(inputs, args.device)).loss

    def passes(inputs: Inputs) -> None:
        loss_of(inputs).backward()

    most_rows = min(args.per_device_train_batch_size, stage.batch_size // args.world_size)
    if args.device.type == "cuda":
        most_rows = rows_that_fit(model, lambda rows: loss_of(inputs_of(round(SPARE_ROWS * rows))), most_rows)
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
