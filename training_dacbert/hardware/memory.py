"""Find a micro-batch that fits the GPU, by trying."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import PreTrainedModel

COPIES_OF_WEIGHTS = 4  # beyond the weights and one gradient: AdamW's two, the accumulated gradient, and DDP's buckets
HEADROOM = 0.05  # of the card
CHUNKER_BYTES = 2**30  # for the activations of `BatchChunker`, which runs beside the model


def rows_that_fit(model: PreTrainedModel, loss_of: Callable[[int], Tensor], rows: int) -> int:
    """Halve `rows` until the loss of so many, and its backward pass, run. 0 if even one row is too many."""
    reserved = COPIES_OF_WEIGHTS * 4 * model.num_parameters() + HEADROOM * torch.cuda.mem_get_info(model.device)[1]
    reserved += CHUNKER_BYTES if model.config.chunker else 0
    with torch.random.fork_rng(devices=[model.device]):
        while rows:
            has_run = _runs(loss_of, rows, int(reserved), model.device)
            model.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()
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
