"""Join a packer's shards into a saved data set, and say what its record needs to know of them."""

import logging
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from base_dacbert.errors import InputError
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS

from .packing import Packer
from .parsing_plan import SPLITS

logger = logging.getLogger(__name__)


def save_rows(packer: Packer, folder: Path, validation_percentage: float) -> dict[str, Any]:
    """Save both splits in `folder`, and return what the record says of them."""
    (train, train_counts), (validation, validation_counts) = map(packer.rows, SPLITS)
    subject = "the text with trees" if packer.targets else "the corpus"
    if len(train) < 2:
        raise InputError(
            f"{subject} is too small: its {packer.parts['train'].words:,} words do not fill two rows of "
            f"{packer.row_length} tokens"
        )
    held_out_documents = int(validation_counts["documents"])
    if not len(validation):
        logger.warning(f"{subject.capitalize()} has too few documents to hold any out, so its last rows are held out.")
        cut = len(train) - max(1, round(len(train) * validation_percentage / 100))
        train, validation = train.select(range(cut)), train.select(range(cut, len(train)))
        held_out_documents = 0
    datasets.DatasetDict(train=train, validation=validation).save_to_disk(folder)

    counts = {name: count + validation_counts[name] for name, count in train_counts.items()}
    rows = len(train) + len(validation)
    return {
        "rows": {"train": len(train), "validation": len(validation)},
        "validation_documents": held_out_documents,
        "unpacked_tokens": int(counts["unpacked_tokens"]),
        "chunks": _chunk_statistics(counts, rows * packer.row_length) if packer.parses else None,
        **({"targets_per_row": max(1, int(counts["targets"])) / rows} if packer.targets else {}),
    }


def _chunk_statistics(counts: dict[str, np.ndarray], tokens: int) -> dict[str, dict[str, Any]]:
    statistics = {}
    for column, name in enumerate(AGREEMENT_TYPES):
        chunks = int(counts["chunks"][column])
        statistics[name] = {
            "count": chunks,
            "limit": MAX_CHUNK_LENGTHS[column],
            "within_limit": int(counts["within_limit"][column]) / chunks if chunks else None,
            "coverage": int(counts["covered_tokens"][column]) / tokens,
            "chunk_tokens_per_token": int(counts["chunk_tokens"][column]) / tokens,
        }
    return statistics
