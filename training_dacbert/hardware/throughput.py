"""A step's arithmetic, and the rate at which the device can multiply matrices. Their ratio is the share of its peak."""

import time
from functools import cache

import torch

from modeling_dacbert import DacbertConfig
from training_dacbert.pretraining.data.model_inputs import Inputs

from .cpu_products import has_slow_products, linear_by_convolution

PRODUCT_SHAPES = {"cuda": (8192, 8192, 8192), "cpu": (1024, 768, 1536)}


def operations(config: DacbertConfig, inputs: Inputs, stage: int) -> int:
    """In the matrix products of the forward and backward pass of a planned batch. Empty slots do not count."""
    hidden, (rows, length) = config.hidden_size, inputs["input_ids"].shape
    layer = hidden * (4 * hidden + 3 * config.intermediate_size)
    slots = sum(int(layout.is_token.sum()) for layout in inputs.get("chunk_layouts", {}).values())
    products = slots * config.num_submodel_layers * layer
    if stage == 2:
        products += rows * length * config.num_hidden_layers * (layer + 2 * hidden * length)
    predictions = len(inputs["target_places"]) if stage == 2 else sum(map(len, inputs["target_places"].values()))
    return 6 * (products + predictions * hidden * config.vocab_size)  # a multiplication and an addition, three times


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
