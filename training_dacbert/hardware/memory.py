"""Find a micro-batch that fits the GPU, by trying."""

import gc

import torch
from transformers import PreTrainedModel

from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from training_dacbert.pretraining.data.model_inputs import Inputs, plan, to_device

COPIES_OF_WEIGHTS = 4  # beyond the weights and one gradient: AdamW's two, the accumulated gradient, and DDP's buckets
HEADROOM = 0.05  # of the card
CHUNKER_BYTES = 2**30  # for the activations of `BatchChunker`, which runs beside the model


def rows_that_fit(model: PreTrainedModel, stage: int, rows: int, length: int, rate: float, dtype: torch.dtype) -> int:
    """Halve `rows` until a forward and backward pass runs. 0 if even one row is too many."""
    with torch.random.fork_rng(devices=[model.device]):
        while rows and not _fits(model, stage, (rows, length), rate, dtype):
            rows //= 2
    return rows


def _fits(model: PreTrainedModel, stage: int, shape: tuple[int, int], rate: float, dtype: torch.dtype) -> bool:
    ids, lengths = torch.zeros(shape, dtype=torch.long), torch.zeros(*shape, len(AGREEMENT_TYPES), dtype=torch.long)
    lengths[:, ::12] = 4  # 1.3 chunk tokens for each token, where prose has 0.95
    labels = ids.masked_fill(torch.arange(shape[1]) % max(1, int(1 / rate)) > 0, IGNORE_INDEX)
    batch = {"input_ids": ids, "labels": labels if stage else lengths, "chunk_lengths": lengths}
    device = model.device
    reserved = COPIES_OF_WEIGHTS * 4 * model.num_parameters() + HEADROOM * torch.cuda.mem_get_info(device)[1]
    reserved += CHUNKER_BYTES * bool(model.config.chunker)
    try:
        _run(model, to_device(plan(batch, model.config, stage), device), int(reserved), dtype)
    except torch.OutOfMemoryError:
        has_run = False
    else:
        has_run = True
    model.zero_grad()
    gc.collect()
    torch.cuda.empty_cache()
    return has_run


def _run(model: PreTrainedModel, inputs: Inputs, reserved_bytes: int, dtype: torch.dtype) -> None:
    _ballast = torch.empty(reserved_bytes, dtype=torch.uint8, device=model.device)
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        loss = model.train()(**inputs).loss
    loss.backward()
