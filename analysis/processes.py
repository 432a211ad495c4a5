"""The processes of `accelerate launch`. A lone process leaves accelerate's global state as the caller has it."""

from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from base_dacbert.launcher import place


def join(use_cpu: bool) -> torch.device:
    """Return this process's device."""
    accelerator = None if use_cpu else torch.accelerator.current_accelerator(check_available=True)
    return PartialState(cpu=accelerator is None).device if place().processes > 1 else accelerator or torch.device("cpu")


def from_all(value: Any) -> list[Any]:
    return gather_object([value]) if place().processes > 1 else [value]
