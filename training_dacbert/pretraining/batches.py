"""From prepared rows to a model's inputs.

Each batch is a function of the seed and its place in the run, so resuming needs only a row count. All that depends on
its content is worked out on the host, so that the device runs one compiled graph and is never waited for within it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import datasets
import numpy as np
import torch
from torch import Tensor
from torch._dynamo import maybe_mark_dynamic
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from base_dacbert.encoder import submodels_of
from modeling_dacbert.chunk_layout_dacbert import ChunkLayout, lay_out_chunks
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from modeling_dacbert.masked_lm_dacbert import labelled_tokens
from preprocessing.rows.packing import TREE_FIELDS, within_rows
from preprocessing.rows.prepared import read_rows

Batch = dict[str, Tensor]
Inputs = dict[str, Any]

BLOCK_ROWS = 2**20  # about the most that is shuffled together, so that memory does not grow with the corpus
STRETCH_ROWS = 2048  # 1.6 MB with chunks
VALIDATION_MASK_RATE = 0.15
MASKED_SHARE, KEPT_SHARE = 0.8, 0.1  # of the predicted tokens, as in BERT; the rest are replaced at random
_TRAINING_MASK, _VALIDATION_MASK, _THINNING = range(1, 4)  # keeps the random streams apart; 0 is the row order's


class RowOrder:
    """The order of an epoch: shuffled, but so that a large corpus is read from disk in long stretches.

    Stretches of consecutive rows are dealt out to blocks, which so each span the corpus and are shuffled alone.
    """

    def __init__(self, num_rows: int, stretch: int) -> None:
        self.num_rows, self.stretch, self.blocks = num_rows, stretch, math.ceil(num_rows / BLOCK_ROWS)
        rounds, rest = divmod(num_rows, self.blocks * stretch)
        self.sizes = rounds * stretch + np.clip(rest - stretch * np.arange(self.blocks), 0, stretch)
        self.ends = self.sizes.cumsum()

    def row_at(self, place: int, *seeds: int) -> tuple[int, int]:
        """The block and the row at this place of an epoch."""
        block = int(self.ends.searchsorted(place, side="right"))
        order = _permutation(int(self.sizes[block]), *((*seeds, block) if self.blocks > 1 else seeds))
        turn, within = divmod(int(order[place - self.ends[block] + self.sizes[block]]), self.stretch)
        return block, (turn * self.blocks + block) * self.stretch + within

    def stretches(self, block: int) -> Iterator[slice]:
        for start in range(block * self.stretch, self.num_rows, self.blocks * self.stretch):
            yield slice(start, start + self.stretch)


@lru_cache(maxsize=2)
def _permutation(size: int, *seeds: int) -> np.ndarray:
    return np.random.default_rng([0, *seeds]).permutation(np.arange(size, dtype=np.uint32))


class Masker:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, rate: float, unmasked_share: float = 0) -> None:
        self.rate, self.unmasked_share = rate, unmasked_share
        self.mask_id = tokenizer.mask_token_id
        self.is_ordinary = ~np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        self.ordinary_ids = np.flatnonzero(self.is_ordinary)

    def __call__(self, input_ids: np.ndarray, seeds: list[list[int]], joined: int = 1) -> dict[str, np.ndarray]:
        """Pick `rate` of each row's ordinary tokens as `labels`, and hide them in `input_ids`. One seed per row."""
        rank, fate, stand_in = np.stack([np.random.default_rng(s).random((3, input_ids.shape[1])) for s in seeds], 1)
        is_ordinary = self.is_ordinary[input_ids]
        wanted = np.maximum(1, np.rint(self.rate * is_ordinary.sum(axis=1, keepdims=True)))
        is_chosen = is_ordinary & (np.where(is_ordinary, rank, 1.0).argsort().argsort() < wanted)
        # Some rows, or `joined` in a run, have only kept and replaced tokens. The draw of [CLS] has no other use.
        is_chosen &= (rank[::joined, :1].repeat(joined, axis=0) >= self.unmasked_share) | (fate >= MASKED_SHARE)

        random_ids = self.ordinary_ids[(stand_in * len(self.ordinary_ids)).astype(np.int64)]
        shown = np.select(
            [fate < MASKED_SHARE, fate < MASKED_SHARE + KEPT_SHARE], [self.mask_id, input_ids], random_ids
        )
        return {
            "input_ids": np.where(is_chosen, shown, input_ids),
            "labels": np.where(is_chosen, input_ids, IGNORE_INDEX),
        }


@dataclass(frozen=True)
class Joining:
    """Makes long rows of consecutive prepared ones, which hold consecutive text."""

    row_length: int
    factor: int = 1  # a long row is as long as so many prepared ones

    def sources(self, number: int) -> range:
        """The prepared rows of that long row. All but the first lose their [CLS], so it reaches into a further one."""
        needed = math.ceil((self.factor * self.row_length - 1) / (self.row_length - 1))
        return range(number * self.factor, number * self.factor + needed)

    def __call__(self, batch: dict[str, np.ndarray]) -> Batch:
        """From `(rows * sources, row_length, ...)` to `(rows, factor * row_length, ...)`."""
        joined = {}
        for name, values in batch.items():
            groups = values.reshape(-1, len(self.sources(0)), *values.shape[1:])
            text = groups[:, :, 1:].reshape(len(groups), -1, *values.shape[2:])
            rows = np.concatenate([groups[:, 0, :1], text[:, : self.factor * self.row_length - 1]], axis=1)
            joined[name] = torch.from_numpy(within_rows(rows).astype(np.int64) if name == "trees" else rows)
        return joined


@dataclass
class TrainingBatches(torch.utils.data.Dataset):
    """The rows, shuffled anew for each epoch, without end. Item `n` is the batch that starts `n` rows into the run.

    `n` and `batch_size` count prepared rows, also where they are joined.
    """

    rows: datasets.Dataset
    masker: Masker
    batch_size: int
    seed: int
    stream: int  # keeps apart the orders and masks of a run's stages
    chunk_shares: tuple[float, ...] | None = None  # keep this share of each type's chunks
    stretch: int = STRETCH_ROWS
    factor: int = 1  # of `Joining`

    def __post_init__(self) -> None:
        self.joining, self._block_in_cache = Joining(row_length_of(self.rows), self.factor), -1
        self.order = RowOrder(max(1, len(self.rows) // self.factor), max(1, self.stretch // self.factor))

    def __getitem__(self, cursor: int) -> Batch:
        return self.take(cursor // self.factor, self.batch_size // self.factor)

    def take(self, cursor: int, count: int) -> Batch:
        keys = []
        for epoch, place in (divmod(cursor + offset, self.order.num_rows) for offset in range(count)):
            block, number = self.order.row_at(place, self.seed, self.stream, epoch)
            self._read_ahead(block)
            keys += [(epoch, row % len(self.rows)) for row in self.joining.sources(number)]
        batch = self.read(np.array([row for _, row in keys]))
        seeds = [[_TRAINING_MASK, self.seed, self.stream, *key] for key in keys]
        batch |= self.masker(batch["input_ids"], seeds, len(self.joining.sources(0)))
        if self.chunk_shares:
            shape = (batch["input_ids"].shape[1], len(AGREEMENT_TYPES))
            draws = np.stack([np.random.default_rng([_THINNING, self.seed, *key]).random(shape) for key in keys])
            batch["is_chunk_kept"] = draws < self.chunk_shares
        return self.joining(batch)

    def read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return read_rows(self.rows, indices)

    def _read_ahead(self, block: int) -> None:
        """Bring a block into the system's cache in long reads, where its rows would each take a read of their own."""
        if block != self._block_in_cache and self.order.stretch > 1:
            for stretch in self.order.stretches(block):
                for column in self.rows[stretch.start * self.factor : stretch.stop * self.factor].columns:
                    for part in column.chunks:
                        part.flatten().to_numpy().max()
        self._block_in_cache = block


@dataclass(kw_only=True)
class MixedBatches(TrainingBatches):
    """Of the run's first `n` rows, `n * share` come from `with_trees`, so a row's place still decides all about it."""

    with_trees: TrainingBatches
    share: float

    def take(self, cursor: int, count: int) -> Batch:
        first, end = math.floor(cursor * self.share), math.floor((cursor + count) * self.share)
        parts = [self.with_trees.take(first, end - first)] if end > first else []
        if rest := count - (end - first):
            plain = super().take(cursor - first, rest)
            parts.append(plain | {"trees": plain["input_ids"].new_zeros(*plain["input_ids"].shape, len(TREE_FIELDS))})
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


class WrongTrees(TrainingBatches):
    """The control: each row gets the trees of one that lies half the data away."""

    def read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        others = (indices + len(self.rows) // 2) % len(self.rows)
        return super().read(indices) | {"trees": read_rows(self.rows, others)["trees"]}


def row_length_of(rows: datasets.Dataset) -> int:
    return rows.features["input_ids"].length


def validation_batches(
    rows: datasets.Dataset, tokenizer: PreTrainedTokenizerBase, max_rows: int, batch_size: int, factor: int = 1
) -> list[Batch]:
    """The same rows under the same masks, whatever the run's seed or model, and whether or not they are joined."""
    masker, joining = Masker(tokenizer, VALIDATION_MASK_RATE), Joining(row_length_of(rows), factor)
    whole = (len(rows) - len(joining.sources(0))) // factor + 1  # the long rows that there is text for
    count, size = min(whole, max(1, max_rows // factor)), max(1, batch_size // factor)
    chosen = np.linspace(0, whole, max(0, count), endpoint=False).astype(np.int64)
    batches = []
    for start in range(0, len(chosen), size):
        indices = np.array([row for number in chosen[start : start + size] for row in joining.sources(number)])
        batch = read_rows(rows, indices)
        batches.append(joining(batch | masker(batch["input_ids"], [[_VALIDATION_MASK, row] for row in indices])))
    return batches


def unmasked(batch: Batch) -> Batch:
    """With every token shown, and none to predict."""
    labels = batch["labels"]
    shown = batch["input_ids"].where(labels == IGNORE_INDEX, labels)
    return batch | {"input_ids": shown, "labels": torch.full_like(labels, IGNORE_INDEX)}


def masked_lm_inputs(batch: Batch, config: PreTrainedConfig) -> Inputs:
    ids, labels = batch["input_ids"], batch["labels"]
    inputs: Inputs = {"input_ids": ids, "labels": labels, "target_places": labelled_tokens(labels)}
    if "trees" in batch:
        inputs["trees"] = batch["trees"]
    if submodels_of(config):
        lengths = batch["chunk_lengths"] * batch.get("is_chunk_kept", 1) if "chunk_lengths" in batch else None
        inputs["chunk_layouts"] = lay_out_chunks(config, ids, lengths)
    return inputs


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Without waiting. Lengths that depend on the content are marked, so that one compilation serves all batches."""

    def send_planned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: send_planned(part) for name, part in value.items()}
        if isinstance(value, ChunkLayout):
            return ChunkLayout(*map(send_planned, value))
        return varying(send(value, device))

    planned = ("target_places", "chunk_layouts")
    return {name: send_planned(value) if name in planned else send(value, device) for name, value in inputs.items()}


def varying(tensor: Tensor) -> Tensor:
    maybe_mark_dynamic(tensor, 0)
    return tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
