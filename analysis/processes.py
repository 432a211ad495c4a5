"""The processes of `accelerate launch`. A lone process leaves accelerate's global state as the caller has it."""

import os
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object


def join(use_cpu: bool) -> torch.device:
    """Return this process's device."""
    accelerator = None if use_cpu else torch.accelerator.current_accelerator(check_available=True)
    return PartialState(cpu=accelerator is None).device if place()[1] > 1 else accelerator or torch.device("cpu")


def place() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def from_all(value: Any) -> list[Any]:
    return gather_object([value]) if place()[1] > 1 else [value]
