"""Name the machine's parts, run every check whether or not the ones before it passed, and report."""

import logging
import shutil
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from platform import platform

import torch

from base_dacbert.errors import first_line
from dacbert.commands import pretrain
from training_dacbert.hardware.compiler import compiler_for, obstacle_to_compiling
from training_dacbert.hardware.cpu_products import has_slow_products, quickest_attention
from training_dacbert.hardware.machine import describe_device, describe_machine
from training_dacbert.hardware.memory import free_memory, release_memory
from training_dacbert.pretraining.arguments import PretrainingArguments

from .fast_paths import fast_path_checks
from .findings import Unfit
from .rehearsal import Rehearsal
from .speed import measure_speed

logger = logging.getLogger(__name__)

PARTS = ("paths", "training", "speed")


def check_up(parts: Collection[str], use_cpu: bool) -> list[str]:
    """Return the names of the checks that failed."""
    device_flags = [f"--use_cpu={use_cpu}"]
    args = pretrain.parse(["--recipe=paper", "--output_dir=unused", *device_flags]).training
    for name, fact in _facts(args).items():
        logger.info(f"{name:<10} {fact}")
    logger.info("")
    with tempfile.TemporaryDirectory(prefix="dacbert-doctor-") as scratch:
        checks: dict[str, Callable[[], str]] = {}
        if args.device.type == "cpu" and not use_cpu and shutil.which("nvidia-smi"):
            checks["the GPU"] = _unusable_gpu
        if "paths" in parts:
            checks |= fast_path_checks(args)
        if "training" in parts:
            checks |= Rehearsal(Path(scratch), device_flags).checks()
        if "speed" in parts:
            checks["speed"] = partial(measure_speed, Path(scratch), args, device_flags)
        failed = [name for name, check in checks.items() if not _passes(name, check)]
    verdict = (
        f"{len(failed)} of {len(checks)} checks failed: {'; '.join(failed)}"
        if failed
        else f"All checks passed on {args.device.type}"
    )
    logger.info(f"\n{verdict}.")
    return failed


def _facts(args: PretrainingArguments) -> dict[str, str]:
    """What a run of the recipe `paper` would use."""
    device, versions = args.device, describe_machine(args)["versions"]
    kernels = [f"{quickest_attention(args)} by default"]
    if device.type == "cuda":
        versions["CUDA"] = torch.version.cuda
        kernels.append(f"compute capability {'.'.join(map(str, torch.cuda.get_device_capability(device)))}")
        kernels.append(
            f"PyTorch {'with' if torch.backends.cuda.is_flash_attention_available() else 'without'} FlashAttention"
        )
        kernels.append(f"flash-attn {'installed' if find_spec('flash_attn') else 'not installed'}")
    elif has_slow_products():
        kernels.append("matrix products as convolutions")
    obstacle = obstacle_to_compiling(device.type)
    return {
        "system": platform(),
        "software": ", ".join(f"{name} {version or 'absent'}" for name, version in versions.items()),
        "device": f"{describe_device(args)}; {free_memory(device) / 1e9:.0f} GB of memory free",
        "compiler": f"unusable, since {obstacle}" if obstacle else str(compiler_for(device.type)),
        "attention": ", ".join(kernels),
    }


def _unusable_gpu() -> str:
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "for CPUs"
    raise Unfit(f"NVIDIA's driver is here, but PyTorch, built {build}, can use no GPU. To check the CPU, add --use_cpu")


def _passes(name: str, check: Callable[[], str]) -> bool:
    started = time.monotonic()
    try:
        with _quietly():
            if torch.cuda.is_initialized():
                release_memory()  # after a fault in a kernel this fails too, and so does each later check
            has_passed, detail = True, check()
    except Exception as error:  # whatever goes wrong is a finding
        frame = traceback.extract_tb(error.__traceback__)[-1]
        has_passed = False
        detail = f"{first_line(error)} ({type(error).__name__} at {Path(frame.filename).name}:{frame.lineno})"
    logger.info(f"{'ok' if has_passed else 'FAILED':<6} {name}: {detail} [{time.monotonic() - started:.0f} s]")
    return has_passed


@contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
