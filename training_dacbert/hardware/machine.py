"""The hardware and software that a record names."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from .compiler import obstacle_to_compiling

_LIBRARIES = ("dacbert", "torch", "transformers", "accelerate", "datasets", "tokenizers", "spacy", "numpy")


def describe_machine(args: TrainingArguments) -> dict[str, Any]:
    return {
        "versions": {"python": platform.python_version()} | {name: _version(name) for name in _LIBRARIES},
        "hardware": {
            "device": device_name(args.device),
            "machine": platform.machine(),
            "processes": args.world_size,
            "threads": torch.get_num_threads(),
        },
    }


def describe_device(args: TrainingArguments) -> str:
    threads = f" with {torch.get_num_threads()} thread(s)" if args.device.type == "cpu" else ""
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    compiled = "compiled" if args.torch_compile else "not compiled"
    if args.device.type == "cuda" and (obstacle := obstacle_to_compiling("cuda")):
        compiled += f", since {obstacle}"
    return f"{args.world_size} x {device_name(args.device)}{threads}, {precision}, {compiled}"


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:  # a cluster's node may run from a checkout, and needs no spaCy for prepared rows
        return None


def cpu_description() -> str:
    """All that the system says of the processor."""
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return platform.processor()


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu" and (named := re.search(r"^model name\s*: (.+)", cpu_description(), re.MULTILINE)):
        return named[1]
    return (platform.processor() if device.type == "cpu" else "") or device.type
