"""The chunker's batches: parsed rows with and without masks, packed or cut to look like a fine-tuning input."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from modeling_dacbert.chunk_rules_dacbert import covered_tokens
from modeling_dacbert.losses_dacbert import IGNORE_INDEX

from .batches import TrainingBatches
from .model_inputs import Batch

MASKED_ROWS, SENTENCE_ROWS = 0.5, 0.3
NEW_TEXT, NO_FULL_STOP = 0.4, 0.2  # chances that a sentence's end gets a [SEP], and that it then loses its mark


@dataclass(kw_only=True)
class DistillationBatches(TrainingBatches):
    tokenizer: PreTrainedTokenizerBase

    def __post_init__(self) -> None:
        super().__post_init__()
        self.marks = [self.tokenizer.get_vocab().get(mark, -1) for mark in ".?!"]
        self.separator, self.padding = self.tokenizer.sep_token_id, self.tokenizer.pad_token_id

    def __getitem__(self, cursor: int) -> Batch:
        batch = {name: values.numpy() for name, values in super().__getitem__(cursor).items()}
        plain, lengths = unmasked(batch), batch["chunk_lengths"]
        ends_sentence = np.isin(plain, self.marks) & ~covered_tokens(lengths).any(axis=-1)
        ids = plain.copy()
        for row in range(len(ids)):
            random = np.random.default_rng([self.seed, cursor + row])
            if random.random() < MASKED_ROWS:
                ids[row] = batch["input_ids"][row]
            if random.random() < SENTENCE_ROWS:
                self._keep_whole_sentences(ids[row], lengths[row], np.flatnonzero(ends_sentence[row]), random)
        tensors = {"input_ids": ids, "labels": lengths, "attention_mask": lengths[..., 0] != IGNORE_INDEX}
        return {name: torch.from_numpy(values) for name, values in tensors.items()}

    def _keep_whole_sentences(
        self, ids: np.ndarray, lengths: np.ndarray, ends: np.ndarray, random: np.random.Generator
    ) -> None:
        """In place: `[CLS]`, then the row's whole sentences as one text or several, then padding."""
        sources = [0]  # places in the row, with -1 for a separator
        for previous, end in pairwise(ends):
            ends_text = end == ends[-1] or random.random() < NEW_TEXT
            stop = end if ends_text and random.random() < NO_FULL_STOP else end + 1
            sources += [*range(previous + 1, stop), -1] if ends_text else range(previous + 1, stop)
        if 1 < len(sources) <= len(ids):
            kept, size = np.array(sources), len(sources)
            ids[:size], lengths[:size] = (
                np.where(kept < 0, self.separator, ids[kept]),
                lengths[kept] * (kept > 0)[:, None],
            )
            ids[size:], lengths[size:] = self.padding, IGNORE_INDEX


def unmasked(batch: dict[str, np.ndarray]) -> np.ndarray:
    return np.where(batch["labels"] == IGNORE_INDEX, batch["input_ids"], batch["labels"])


def as_targets(batch: Batch) -> Batch:
    """A validation batch as the chunker is scored on it: without masks."""
    ids = unmasked({name: values.numpy() for name, values in batch.items()})
    return {"input_ids": torch.from_numpy(ids), "labels": batch["chunk_lengths"]}
