"""The layout for inference, in torch alone, so that the whole forward pass exports and compiles.

Chunks run on from one row into the next, and a row also attends to its two neighbours.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .chunk_layout_dacbert import is_being_recorded
from .chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS

LONGEST = max(MAX_CHUNK_LENGTHS)
FEW_SLOTS = 128  # up to so many, a single row is quicker, since it has no filler and no neighbours


class RunningLayout(NamedTuple):
    """The chunks of one type, end to end in slots `(rows, width)`. A slot left over is a chunk of its own."""

    token_index: Tensor  # which token of the flattened batch the slot holds
    position_ids: Tensor  # its place in its chunk, from 0
    is_token: Tensor  # false for the slots left over
    neighbours: Tensor | None  # (rows, 3): for each row, the one before it, itself and the one after it
    is_apart: Tensor  # (rows, 1, width, 3 * width): whether a slot of those three rows is in another chunk


def unbroken_spans(is_token: Tensor) -> Tensor:
    """`(batch, tokens, LONGEST)`: whether the span of each length from 1 that starts here holds only tokens."""
    steps = torch.arange(LONGEST, device=is_token.device)
    starts = torch.arange(is_token.shape[1], device=is_token.device)
    seen = nn.functional.pad(is_token.int(), (1, LONGEST)).cumsum(dim=1)
    return seen[:, starts[:, None] + steps + 1] - seen[:, starts, None] > steps


def run_on_chunks(types: list[str], chunk_lengths: Tensor, is_token: Tensor) -> dict[str, RunningLayout]:
    """Each chunk is cut at its type's limit, at padding and at the row's end."""
    steps = torch.arange(LONGEST, device=is_token.device)
    is_held = (steps < chunk_lengths[..., None]) & unbroken_spans(is_token)[:, :, None]  # (batch, tokens, 4, LONGEST)
    columns = {name: AGREEMENT_TYPES.index(name) for name in types}
    return {name: _run_on(is_held[:, :, at, : MAX_CHUNK_LENGTHS[at]].flatten(0, 1)) for name, at in columns.items()}


def _run_on(is_held: Tensor) -> RunningLayout:
    """From `(tokens, limit)`: whether the chunk that starts at a token holds the token so many places on."""
    if not is_being_recorded() and 0 < is_held.sum() <= FEW_SLOTS:
        chunk, place = is_held.nonzero().T[:, None]
        return RunningLayout(chunk + place, place, place >= 0, None, chunk[:, None, :, None] != chunk)
    num_tokens, device = is_held.shape[0], is_held.device
    width = is_held.shape[1] - 1  # then no chunk reaches past the next row
    # A row's worth of one-token chunks fills up the last row, and gives a batch without chunks a row too.
    filler = (torch.arange(width + 1, device=device) == 0).expand(width, -1)
    slots = torch.cat([is_held, filler]).nonzero()
    num_rows = slots.shape[0] // width
    if torch.compiler.is_compiling():
        torch._check(num_rows >= 1)
    rows = torch.arange(num_rows, device=device)[:, None]
    chunk, place = slots[rows * width + torch.arange(width, device=device)].unbind(dim=-1)  # named by its first token

    wanted = rows + torch.arange(-1, 2, device=device)
    neighbours = wanted.where((wanted >= 0) & (wanted < num_rows), rows)
    around = chunk[neighbours].where((neighbours == wanted)[..., None], -1).flatten(1)  # (rows, 3 * width)
    is_token = chunk < num_tokens
    is_apart = chunk[:, None, :, None] != around[:, None, None, :]
    return RunningLayout((chunk + place) * is_token, place, is_token, neighbours, is_apart)
