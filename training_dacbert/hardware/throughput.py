"""A step's arithmetic, and the rate at which the device can multiply matrices. Their ratio is the share of its peak."""

import time
from functools import cache
from typing import Any

import torch

from modeling_dacbert import DacbertConfig

from .cpu_products import has_slow_products, linear_by_convolution

PER_WEIGHT = 6  # a multiplication and an addition, once forward and twice backward
PRODUCT_SHAPES = {"cuda": (8192, 8192, 8192), "cpu": (1024, 768, 1536)}


def operations(config: DacbertConfig, inputs: dict[str, Any]) -> int:
    """In the matrix products of the whole model's forward and backward pass."""
    rows, length = inputs["input_ids"].shape
    per_token = config.num_hidden_layers * (_layer_weights(config) + 2 * config.hidden_size * length)
    return PER_WEIGHT * rows * length * per_token + submodel_operations(config, inputs, len(inputs["target_places"]))


def submodel_operations(config: DacbertConfig, inputs: dict[str, Any], predictions: int) -> int:
    """Those of the submodels and the decoder alone. Empty slots do not count."""
    slots = sum(int(layout.is_token.sum()) for layout in inputs.get("chunk_layouts", {}).values())
    decoding = predictions * config.hidden_size * config.vocab_size
    return PER_WEIGHT * (slots * config.num_submodel_layers * _layer_weights(config) + decoding)


def _layer_weights(config: DacbertConfig) -> int:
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
