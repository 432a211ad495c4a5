"""The processes of `accelerate launch`. A lone process leaves accelerate's global state as the caller has it."""

from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from base_dacbert.errors import InputError
from base_dacbert.launcher import place


def own_device(use_cpu: bool) -> torch.device:
    """This process's device. Under a launcher, it also joins the other processes."""
    accelerator = None if use_cpu else torch.accelerator.current_accelerator(check_available=True)
    return PartialState(cpu=accelerator is None).device if place().processes > 1 else accelerator or torch.device("cpu")


def refuse_launcher() -> None:
    if place().processes > 1:
        raise InputError("this command takes one process. Start it without a launcher, at most once for each GPU")


def from_all(value: Any) -> list[Any]:
    return gather_object([value]) if place().processes > 1 else [value]
