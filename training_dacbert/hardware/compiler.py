"""Whether `torch.compile` has the tools that it builds its kernels with. It would find out only at the first step."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

OLDEST_FOR_TRITON = (7, 0)


def compiler_for(device_type: str) -> str | None:
    """Triton builds a GPU's launchers with a C compiler, and a CPU's kernels are C++."""
    variable, usual = ("CC", ["gcc", "clang"]) if device_type == "cuda" else ("CXX", ["g++", "clang++"])
    return next(filter(None, map(shutil.which, [os.environ[variable]] if variable in os.environ else usual)), None)


def obstacle_to_compiling(device_type: str) -> str | None:
    if device_type == "cuda" and not find_spec("triton"):
        return "Triton is not installed"
    if device_type == "cuda" and torch.cuda.get_device_capability() < OLDEST_FOR_TRITON:
        return "the GPU is too old for Triton"
    if not compiler_for(device_type):
        return (
            f"there is no {'C' if device_type == 'cuda' else 'C++'} compiler (install gcc and g++, or set CC and CXX)"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers are missing (install python3-dev)"
    return None
