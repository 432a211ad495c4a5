"""The layout for training: whole chunks are packed into short rows, so that the submodels compute next to no padding.

It is made on the host, ahead of the step and outside any compiled graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .chunk_rules_dacbert import AGREEMENT_TYPES, cut_chunks
from .configuration_dacbert import DacbertConfig
from .controls_dacbert import at_random_places, windows

ROW_WIDTH = 32  # holds the longest chunk, and keeps the attention within a row cheap


class ChunkLayout(NamedTuple):
    """The chunks of one type, in slots `(rows, ROW_WIDTH)`. A slot left over is a chunk of its own."""

    token_index: Tensor  # which token of the flattened batch the slot holds
    position_ids: Tensor  # its place in its chunk, from 0
    is_token: Tensor  # false for the slots left over
    edges: Tensor  # (chunks + 1,): where each chunk starts among the flattened slots, and where the last one ends


@torch.compiler.disable
def lay_out_chunks(
    config: DacbertConfig, input_ids: Tensor, chunk_lengths: Tensor | None, attention_mask: Tensor | None = None
) -> dict[str, ChunkLayout]:
    """Lay out each type's chunks, or the config's control in their place, on the device of `input_ids`."""
    is_token = np.ones(input_ids.shape, bool) if attention_mask is None else attention_mask.bool().cpu().numpy()
    if config.chunk_control == "windows":
        lengths = windows(is_token)
    else:
        lengths = checked_lengths(chunk_lengths, input_ids.shape).long().cpu().numpy()
    if config.chunk_control == "random":
        lengths = at_random_places(lengths, input_ids.cpu().numpy(), is_token)
    lengths = cut_chunks(lengths, is_token)

    layouts = {}
    for name in config.agreement_types:
        arrays = _lay_out(lengths[..., AGREEMENT_TYPES.index(name)].ravel())
        layouts[name] = ChunkLayout(
            *(torch.from_numpy(array).to(input_ids.device, non_blocking=True) for array in arrays)
        )
    return layouts


def is_being_recorded() -> bool:
    """Whether this forward pass becomes a graph, which cannot branch on the values of its inputs."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def checked_lengths(chunk_lengths: Tensor | None, shape: Sequence[int]) -> Tensor:
    if chunk_lengths is None:
        raise ValueError(
            "DACBERT needs `chunk_lengths` beside `input_ids`. The checkpoint's own tokenizer returns both: call "
            "`model(**tokenizer(text, return_tensors='pt'))`, and keep that column in your data set and collator."
        )
    expected = (*shape, len(AGREEMENT_TYPES))
    if chunk_lengths.shape != expected:
        raise ValueError(
            f"`chunk_lengths` has shape {tuple(chunk_lengths.shape)}, but these ids need {expected}. "
            "Pad and truncate with the checkpoint's own tokenizer."
        )
    if not is_being_recorded() and (lowest := int(chunk_lengths.min())) < 0:
        raise ValueError(f"`chunk_lengths` holds {lowest}. Where no chunk starts, padding included, use 0.")
    return chunk_lengths


def _lay_out(length_at_token: np.ndarray) -> tuple[np.ndarray, ...]:
    starts = np.flatnonzero(length_at_token)
    starts = starts[np.argsort(length_at_token[starts], kind="stable")]
    lengths = length_at_token[starts]
    first_slots, num_rows = _pack(np.bincount(lengths).tolist())

    place = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    slots = np.repeat(first_slots, lengths) + place
    # Rows even with no chunk: DDP waits for every weight's gradient, and a size of 0 or 1 would be compiled anew.
    token_index, position_ids, is_token = np.zeros((3, max(num_rows, 2) * ROW_WIDTH), dtype=np.int64)
    token_index[slots] = np.repeat(starts, lengths) + place
    position_ids[slots] = place
    is_token[slots] = 1
    edges = np.append(np.flatnonzero(position_ids == 0), len(position_ids)).astype(np.int32)
    return *(array.reshape(-1, ROW_WIDTH) for array in (token_index, position_ids, is_token.astype(bool))), edges


def _pack(remaining: list[int]) -> tuple[np.ndarray, int]:
    """First-fit-decreasing bin packing of `remaining[n]` chunks of each length `n`.

    Returns each chunk's first slot, shortest chunks first, and the number of rows. A row's pattern is repeated while
    the chunks last, so the loop runs once per pattern, however large the batch.
    """
    slots_by_length: list[list[np.ndarray]] = [[] for _ in remaining]
    num_rows = 0
    while any(remaining):
        pattern, used = [], 0
        for length in range(len(remaining) - 1, 0, -1):
            if count := min(remaining[length], (ROW_WIDTH - used) // length):
                pattern.append((length, count, used))
                used += count * length
        repeats = min(remaining[length] // count for length, count, _ in pattern)
        row_starts = np.arange(num_rows, num_rows + repeats)[:, None] * ROW_WIDTH
        for length, count, column in pattern:
            slots_by_length[length].append((row_starts + column + length * np.arange(count)).ravel())
            remaining[length] -= count * repeats
        num_rows += repeats
    slots = [np.empty(0, dtype=np.int64), *(part for parts in slots_by_length for part in parts)]
    return np.concatenate(slots), num_rows
