"""Name the machine's parts, run every check whether or not the ones before it passed, and report."""

import logging
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from platform import platform
from typing import Literal

import torch
from transformers.hf_argparser import HfArg

from base_dacbert.cpu_products import has_slow_products, quickest_attention
from base_dacbert.errors import first_line
from training_dacbert.hardware import (
    compiler_for,
    describe_device,
    describe_machine,
    free_memory,
    obstacle_to_compiling,
    release_memory,
)
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.settings import pretraining_settings

from .fast_paths import Unfit, fast_path_checks
from .rehearsal import Rehearsal

logger = logging.getLogger(__name__)


@dataclass
class DoctorArguments:
    only: list[Literal["paths", "training", "speed"]] = HfArg(
        default_factory=lambda: ["paths", "training", "speed"], help="The fast paths, a rehearsal, or the speed."
    )
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")


def run_doctor(doctor: DoctorArguments) -> None:
    args = pretraining_settings({"recipe": "syntax", "output_dir": "unused", "use_cpu": doctor.use_cpu}).training
    for name, fact in _facts(args).items():
        logger.info(f"{name:<10} {fact}")
    logger.info("")
    with tempfile.TemporaryDirectory(prefix="dacbert-doctor-") as scratch:
        checks: dict[str, Callable[[], str]] = {}
        rehearsal = Rehearsal(Path(scratch), args)
        if args.device.type == "cpu" and not doctor.use_cpu and shutil.which("nvidia-smi"):
            checks["the GPU"] = _unusable_gpu
        if "paths" in doctor.only:
            checks |= fast_path_checks(args)
        if "training" in doctor.only:
            checks |= rehearsal.checks()
        if "speed" in doctor.only:
            checks["speed"] = rehearsal.measure_speed
        failed = [name for name, check in checks.items() if not _passes(name, check)]
    if failed:
        logger.info(f"\n{len(failed)} of {len(checks)} checks failed: {'; '.join(failed)}.")
        sys.exit(1)
    logger.info(f"\nAll checks passed on {args.device.type}.")


def _facts(args: PretrainingArguments) -> dict[str, str]:
    """What a run of the recipe `syntax` would use."""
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
