"""How much memory a training step takes, and how many rows fit a GPU."""

import gc
from collections.abc import Callable

import psutil
import torch
from torch import Tensor
from transformers import PreTrainedModel

COPIES_OF_WEIGHTS = 4  # beyond the weights and one gradient: AdamW's two, the accumulated gradient, and DDP's buckets
MANY_PARAMETERS = 20_000_000
HEADROOM = 0.05  # of the card
CHUNKER_BYTES = 2**30  # for the activations of `BatchChunker`, which may run beside the model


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
