"""Rows with the statistics of English prose, for timing a model before there is any data."""

from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from transformers import BertTokenizer

from base_dacbert.checkpoints.run_record import ChunkStatistics, PreparedRecord, RowCounts, TreeSample
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS, cut_chunks
from preprocessing.rows.prepared import PreparedData
from preprocessing.rows.tree_targets import TREE_FIELDS, within_rows
from preprocessing.rows.vocabulary import SPECIAL_TOKENS, as_dacbert_tokenizer

CHUNKS_PER_TOKEN, MEAN_LENGTHS = (0.057, 0.029, 0.078, 0.031), (5.1, 4.5, 4.0, 6.2)  # as in docs/results.md
ZIPF_EXPONENT = 1.2
TREE_LABELS = 48  # about as many relations, and as many classes, as English has


def made_up_data(
    vocab_size: int, row_length: int, counts: RowCounts, held: int = 512, tree_rows: RowCounts | None = None
) -> PreparedData:
    """It holds `held` rows, in memory, but its record says that there are `counts`."""
    random, shape, special = np.random.default_rng(0), (held, row_length, len(AGREEMENT_TYPES)), len(SPECIAL_TOKENS)
    ids = special + random.zipf(ZIPF_EXPONENT, shape[:2]) % (vocab_size - special)
    lengths = 1 + random.geometric(1 / (np.array(MEAN_LENGTHS) - 1), shape)
    lengths = cut_chunks(np.where(random.random(shape) < CHUNKS_PER_TOKEN, lengths, 0))
    columns: dict[str, np.ndarray] = {"input_ids": ids.astype(np.int32), "chunk_lengths": lengths.astype(np.uint8)}
    rows = _as_rows(columns)

    pieces = [*SPECIAL_TOKENS, *map(str, range(vocab_size - special))]
    vocabulary = BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    tokenizer = as_dacbert_tokenizer(vocabulary, parser=None, model_max_length=row_length)
    tokens = (counts.train + counts.validation) * row_length
    chunks = {
        name: ChunkStatistics(
            count=round(rate * tokens), limit=limit, within_limit=None, coverage=0, chunk_tokens_per_token=rate * mean
        )
        for name, rate, mean, limit in zip(
            AGREEMENT_TYPES, CHUNKS_PER_TOKEN, MEAN_LENGTHS, MAX_CHUNK_LENGTHS, strict=True
        )
    }
    no_text: dict[str, object] = {"files": [], "datasets": [], "parser": None, "seconds": {}, "parsing_core_seconds": 0}
    no_text |= dict.fromkeys(("words", "documents", "validation_documents", "unpacked_tokens"), 0)
    facts = {"fingerprint": "made-up", "row_length": row_length, "rows": counts, "chunks": chunks}
    splits = datasets.DatasetDict(train=rows, validation=rows)
    data = PreparedData(Path(), PreparedRecord.model_validate(no_text | facts), tokenizer, rows, rows, splits)
    if not tree_rows:
        return data
    labels = list(map(str, range(TREE_LABELS)))
    data.record.trees = TreeSample(
        source="made-up", words=0, rows=tree_rows, targets_per_row=row_length, relations=labels, classes=labels
    )
    trees = random.integers((-4, 1, 1), (5, TREE_LABELS, TREE_LABELS), (held, row_length, len(TREE_FIELDS)))
    rows = _as_rows(columns | {"trees": within_rows(trees)})
    return replace(data, trees=datasets.DatasetDict(train=rows, validation=rows))


def _as_rows(columns: dict[str, np.ndarray]) -> datasets.Dataset:
    table = {name: pa.FixedSizeListArray.from_arrays(rows.ravel(), rows[0].size) for name, rows in columns.items()}
    return datasets.Dataset(pa.table(table), fingerprint="made-up").with_format("arrow")
