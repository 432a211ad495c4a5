"""What the machine is, how fast it is, and how much fits on it."""

import gc
import os
import platform
import re
import shutil
import sysconfig
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TrainingArguments

from base_dacbert.cpu_products import cpu_description, has_slow_products, linear_by_convolution

_LIBRARIES = ("dacbert", "torch", "transformers", "accelerate", "datasets", "tokenizers", "spacy", "numpy")
OLDEST_FOR_TRITON = (7, 0)
COPIES_OF_WEIGHTS = 4  # beyond the weights and one gradient: AdamW's two, the accumulated gradient, and DDP's buckets
MANY_PARAMETERS = 20_000_000
HEADROOM = 0.05  # of the card
CHUNKER_BYTES = 2**30  # for the activations of `BatchChunker`, which may run beside the model
PER_WEIGHT = 6  # a multiplication and an addition, once forward and twice backward
PRODUCT_SHAPES = {"cuda": (8192, 8192, 8192), "cpu": (1024, 768, 1536)}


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


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu" and (named := re.search(r"^model name\s*: (.+)", cpu_description(), re.MULTILINE)):
        return named[1]
    return (platform.processor() if device.type == "cpu" else "") or device.type


def compiler_for(device_type: str) -> str | None:
    """Triton builds a GPU's launchers with a C compiler, and a CPU's kernels are C++."""
    variable, usual = ("CC", ["gcc", "clang"]) if device_type == "cuda" else ("CXX", ["g++", "clang++"])
    return next(filter(None, map(shutil.which, [os.environ[variable]] if variable in os.environ else usual)), None)


def obstacle_to_compiling(device_type: str) -> str | None:
    """`torch.compile` would find out only at the first step that it lacks the tools to build its kernels."""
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


def release_memory() -> None:
    """A model and its trainer refer to each other, so they hold their memory until they are collected."""
    gc.collect()
    torch.cuda.empty_cache()


def is_worth_releasing(parameters: int, device: torch.device) -> bool:
    """Collecting takes longer than a small run's stage."""
    return device.type != "cpu" or parameters >= MANY_PARAMETERS


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def activation_bytes(model: PreTrainedModel, forward: Callable[[], Tensor]) -> int:
    """What a forward pass keeps for its backward pass, beside the weights."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward().backward()
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(size for address, size in kept.items() if address not in weights)


def rows_that_fit(model: PreTrainedModel, loss_of: Callable[[int], Tensor], rows: int) -> int:
    """Halve `rows` until the loss of so many, and its backward pass, run. 0 if even one row is too many."""
    reserved = COPIES_OF_WEIGHTS * 4 * model.num_parameters() + HEADROOM * torch.cuda.mem_get_info(model.device)[1]
    reserved += CHUNKER_BYTES
    with torch.random.fork_rng(devices=[model.device]):
        while rows:
            has_run = _runs(loss_of, rows, int(reserved), model.device)
            model.zero_grad()
            release_memory()
            if has_run:
                break
            rows //= 2
    return rows


def _runs(loss_of: Callable[[int], Tensor], rows: int, reserved_bytes: int, device: torch.device) -> bool:
    try:
        _ballast = torch.empty(reserved_bytes, dtype=torch.uint8, device=device)
        loss_of(rows).backward()
    except torch.OutOfMemoryError:
        return False
    return True


def operations(config: PreTrainedConfig, inputs: dict[str, Any]) -> int:
    """In the matrix products of the forward and backward pass of a model that we pretrain."""
    rows, length = inputs["input_ids"].shape
    per_token = config.num_hidden_layers * (_layer_weights(config) + 2 * config.hidden_size * length)
    return PER_WEIGHT * rows * length * per_token + submodel_operations(config, inputs, len(inputs["target_places"]))


def submodel_operations(config: PreTrainedConfig, inputs: dict[str, Any], predictions: int) -> int:
    """Those of the submodels and the decoder alone. Empty slots do not count."""
    slots = sum(int(layout.is_token.sum()) for layout in inputs.get("chunk_layouts", {}).values())
    in_submodels = slots and slots * config.num_submodel_layers * _layer_weights(config)
    return PER_WEIGHT * (in_submodels + predictions * config.hidden_size * config.vocab_size)


def _layer_weights(config: PreTrainedConfig) -> int:
    return config.hidden_size * (4 * config.hidden_size + 3 * config.intermediate_size)


@cache
def peak_rate(device: torch.device, dtype: torch.dtype, seconds: float = 0.1) -> float:
    """Operations a second in one large product of random matrices, at best."""
    rows, inner, columns = PRODUCT_SHAPES.get(device.type, PRODUCT_SHAPES["cpu"])
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randn(n, inner, generator=generator).to(device, dtype) for n in (rows, columns))
    is_slow = device.type == "cpu" and dtype == torch.float32 and has_slow_products()
    multiply = linear_by_convolution if is_slow else torch.nn.functional.linear
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < seconds:
        started = time.perf_counter()
        for _ in range(repeats := 1 if device.type == "cpu" else 8):
            product = multiply(left, right)
        product[0, 0].item()  # waits for the device
        times.append((time.perf_counter() - started) / repeats)
    return 2 * rows * inner * columns / min(times)
