"""PyTorch multiplies fp32 matrices with Intel's MKL, which is slow on AMD's recent CPUs. Its convolutions are not.
Nor are its bf16 products, but for those inside the fused attention.
"""

import platform
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from transformers import TrainingArguments

SMALLEST = 2**22  # multiplications, below which a convolution's set-up costs more than it saves


def cpu_description() -> str:
    """All that the system says of the processor."""
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return platform.processor()


@cache
def has_slow_products() -> bool:
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_both and "AuthenticAMD" in cpu_description() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def quickest_attention(args: TrainingArguments) -> Literal["sdpa", "eager"]:
    return "eager" if args.bf16 and args.device.type == "cpu" and has_slow_products() else "sdpa"


def use_quickest_products(model: nn.Module, args: TrainingArguments) -> None:
    if args.device.type == "cpu" and has_slow_products() and not (args.bf16 or args.torch_compile):
        use_convolutions(model)


def use_convolutions(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear):
            module.forward = partial(_forward, module)  # type: ignore[method-assign]


def linear_by_convolution(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if states.numel() * len(weight) < SMALLEST:
        return nn.functional.linear(states, weight, bias)
    image = states.reshape(1, 1, -1, states.shape[-1]).permute(0, 3, 1, 2)
    # The dilation changes nothing for a 1 x 1 kernel, but without it one thread would fall back on MKL.
    product = nn.functional.conv2d(image, weight[:, :, None, None], bias, dilation=(2, 1))
    return product.permute(0, 2, 3, 1).reshape(*states.shape[:-1], -1)


def _forward(module: nn.Linear, states: Tensor) -> Tensor:
    return linear_by_convolution(states, module.weight, module.bias)
