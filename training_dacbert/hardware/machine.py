"""The hardware and software that a record names."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

_LIBRARIES = ("dacbert", "torch", "transformers", "accelerate", "datasets", "tokenizers", "spacy", "numpy")


def describe_machine(args: TrainingArguments) -> dict[str, Any]:
    kind = args.device.type
    name = torch.cuda.get_device_name(args.device) if kind == "cuda" else _cpu_name() if kind == "cpu" else kind
    return {
        "versions": {"python": platform.python_version()} | {name: _version(name) for name in _LIBRARIES},
        "hardware": {
            "device": name,
            "machine": platform.machine(),
            "processes": args.world_size,
            "threads": torch.get_num_threads(),
        },
    }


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


def _cpu_name() -> str:
    named = re.search(r"^model name\s*: (.+)", description := cpu_description(), re.MULTILINE)
    return named[1] if named else description if description and "\n" not in description else "cpu"
