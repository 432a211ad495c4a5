"""Masked batches. Each is a function of the seed and its place in the run, so resuming needs only a row count."""

from dataclasses import dataclass

import datasets
import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.rows.prepared import read_rows

from .model_inputs import Batch
from .row_order import STRETCH_ROWS, RowOrder

VALIDATION_MASK_RATE = 0.15
MASKED_SHARE, KEPT_SHARE = 0.8, 0.1  # of the predicted tokens, as in BERT; the rest are replaced at random
_TRAINING_MASK, _VALIDATION_MASK, _THINNING = range(1, 4)  # keeps the random streams apart; 0 is the row order's


class Masker:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, rate: float) -> None:
        self.rate = rate
        self.mask_id = tokenizer.mask_token_id
        self.is_ordinary = ~np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        self.ordinary_ids = np.flatnonzero(self.is_ordinary)

    def __call__(self, input_ids: np.ndarray, seeds: list[list[int]]) -> dict[str, np.ndarray]:
        """Pick `rate` of each row's ordinary tokens as `labels`, and hide them in `input_ids`. One seed per row."""
        rank, fate, stand_in = np.stack([np.random.default_rng(s).random((3, input_ids.shape[1])) for s in seeds], 1)
        is_ordinary = self.is_ordinary[input_ids]
        wanted = np.maximum(1, np.rint(self.rate * is_ordinary.sum(axis=1, keepdims=True)))
        is_chosen = is_ordinary & (np.where(is_ordinary, rank, 1.0).argsort().argsort() < wanted)

        random_ids = self.ordinary_ids[(stand_in * len(self.ordinary_ids)).astype(np.int64)]
        shown = np.select(
            [fate < MASKED_SHARE, fate < MASKED_SHARE + KEPT_SHARE], [self.mask_id, input_ids], random_ids
        )
        return {
            "input_ids": np.where(is_chosen, shown, input_ids),
            "labels": np.where(is_chosen, input_ids, IGNORE_INDEX),
        }


@dataclass
class TrainingBatches(torch.utils.data.Dataset):
    """The rows, shuffled anew for each epoch, without end. Item `n` is the batch that starts `n` rows into the run."""

    rows: datasets.Dataset
    masker: Masker
    batch_size: int
    seed: int
    stage: int
    chunk_shares: tuple[float, ...] | None = None  # keep this share of each type's chunks
    stretch: int = STRETCH_ROWS

    def __post_init__(self) -> None:
        self.order, self._block_in_cache = RowOrder(len(self.rows), self.stretch), -1

    @property
    def rows_per_epoch(self) -> int:
        return len(self.rows)

    def __getitem__(self, cursor: int) -> Batch:
        return self.take(cursor, self.batch_size)

    def take(self, cursor: int, count: int) -> Batch:
        keys = []
        for epoch, place in (divmod(cursor + offset, len(self.rows)) for offset in range(count)):
            block, row = self.order.row_at(place, self.seed, self.stage, epoch)
            self._read_ahead(block)
            keys.append((epoch, row))
        batch = self.read(np.array([row for _, row in keys]))
        batch |= self.masker(batch["input_ids"], [[_TRAINING_MASK, self.seed, self.stage, *key] for key in keys])
        if self.chunk_shares:
            shape = (batch["input_ids"].shape[1], len(AGREEMENT_TYPES))
            draws = np.stack([np.random.default_rng([_THINNING, self.seed, *key]).random(shape) for key in keys])
            batch["is_chunk_kept"] = draws < self.chunk_shares
        return _as_tensors(batch)

    def read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return read_rows(self.rows, indices)

    def _read_ahead(self, block: int) -> None:
        """Bring a block into the system's cache in long reads, where its rows would each take a read of their own."""
        if block != self._block_in_cache and self.order.stretch > 1:
            for stretch in self.order.stretches(block):
                for column in self.rows[stretch].columns:
                    for part in column.chunks:
                        part.flatten().to_numpy().max()
        self._block_in_cache = block


def validation_batches(
    rows: datasets.Dataset, tokenizer: PreTrainedTokenizerBase, max_rows: int, batch_size: int
) -> list[Batch]:
    """The same rows under the same masks, whatever the run's seed or model."""
    masker = Masker(tokenizer, VALIDATION_MASK_RATE)
    chosen = np.linspace(0, len(rows), min(max_rows, len(rows)), endpoint=False).astype(np.int64)
    batches = []
    for indices in np.split(chosen, range(batch_size, len(chosen), batch_size)):
        batch = read_rows(rows, indices)
        batches.append(_as_tensors(batch | masker(batch["input_ids"], [[_VALIDATION_MASK, row] for row in indices])))
    return batches


def _as_tensors(batch: dict[str, np.ndarray]) -> Batch:
    return {name: torch.from_numpy(values) for name, values in batch.items()}
