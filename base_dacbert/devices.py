"""Where a command's model runs, and in which batches. A lone process leaves accelerate's global state as it is."""

from collections.abc import Iterator
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from base_dacbert.errors import InputError
from base_dacbert.launcher import place

PIECES_PER_BATCH = {"onnx": 256, "cpu": 1024, "cuda": 16_384}  # a CPU is fastest while a batch stays in its cache


def own_device(use_cpu: bool) -> torch.device:
    """This process's device. Under a launcher, it also joins the other processes."""
    accelerator = None if use_cpu else torch.accelerator.current_accelerator(check_available=True)
    return PartialState(cpu=accelerator is None).device if place().processes > 1 else accelerator or torch.device("cpu")


def refuse_launcher() -> None:
    if place().processes > 1:
        raise InputError("this command takes one process. Start it without a launcher, at most once for each GPU")


def from_all(value: Any) -> list[Any]:
    return gather_object([value]) if place().processes > 1 else [value]


def sorted_batches(widths: dict[int, int], runtime: str, rows: int | None = None) -> Iterator[list[int]]:
    """The longest come first. Without `rows`, a batch has as many as suit the device at their width."""
    batch_pieces = PIECES_PER_BATCH.get(runtime, PIECES_PER_BATCH["cpu"])
    order = sorted(widths, key=widths.__getitem__, reverse=True)
    while order:
        size = rows or max(1, batch_pieces // widths[order[0]])
        yield order[:size]
        del order[:size]
