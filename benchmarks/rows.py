"""Masked rows to time on. This reads prepared data without `datasets`, or makes up rows with the same statistics."""

from pathlib import Path

import numpy as np
import torch

from modeling_dacbert.chunk_rules_dacbert import cut_chunks
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from training_dacbert.pretraining.data.model_inputs import Batch

ROW_LENGTH, MASK_ID = 128, 4  # as in our vocabularies
PREDICTED_IN_ROW = round(0.15 * ROW_LENGTH)
CHUNKS_PER_TOKEN, MEAN_LENGTHS = (0.057, 0.029, 0.078, 0.031), (5.1, 4.5, 4.0, 6.2)  # as in docs/results.md


class Rows:
    def __init__(self, prepared_dir: Path | None) -> None:
        self.random = np.random.default_rng(0)
        self.ids, self.lengths = _read(prepared_dir) if prepared_dir else self._made_up(4096)

    def batch(self, size: int, vocab_size: int) -> Batch:
        chosen = self.random.integers(len(self.ids), size=size)
        ids = self.ids[chosen].astype(np.int64) % vocab_size
        is_masked = self.random.random(ids.shape).argsort() < PREDICTED_IN_ROW
        return {
            "input_ids": torch.from_numpy(np.where(is_masked, MASK_ID, ids)),
            "labels": torch.from_numpy(np.where(is_masked, ids, IGNORE_INDEX)),
            "chunk_lengths": torch.from_numpy(self.lengths[chosen].astype(np.int64)),
        }

    def _made_up(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (count, ROW_LENGTH, len(MEAN_LENGTHS))
        lengths = 1 + self.random.geometric(1 / (np.array(MEAN_LENGTHS) - 1), shape)
        return 4 + self.random.zipf(1.2, shape[:2]), cut_chunks(
            lengths * (self.random.random(shape) < CHUNKS_PER_TOKEN)
        )


def _read(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow as pa

    table = pa.ipc.open_stream(pa.memory_map(str(min(folder.glob("train/*.arrow"))))).read_all()
    if "chunk_lengths" not in table.column_names:
        raise SystemExit(f"{folder} has no chunks. Prepare it with --chunker spacy")
    ids, lengths = (table[name].combine_chunks().flatten().to_numpy() for name in ("input_ids", "chunk_lengths"))
    if len(ids) != len(table) * ROW_LENGTH:
        raise SystemExit(f"{folder} does not have rows of {ROW_LENGTH} tokens")
    return ids.reshape(len(table), -1), lengths.reshape(len(table), -1, len(MEAN_LENGTHS))
