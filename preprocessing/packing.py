"""Tokenise documents, give each token its chunk lengths, and pack them into full rows."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import (
    AGREEMENT_TYPES,
    MAX_CHUNK_LENGTHS,
    align_chunks,
    covered_tokens,
    cut_chunks,
)

from .corpus import Corpus, Shard, map_shards
from .parse_cache import ParseCache

NUM_TYPES = len(AGREEMENT_TYPES)


def pack_rows(stream: np.ndarray, row_length: int, first: int) -> np.ndarray:
    """`(tokens, ...)` -> `(rows, row_length, ...)`, with `first` at the start of each row. Only full rows are kept."""
    num_rows = len(stream) // (row_length - 1)
    rows = stream[: num_rows * (row_length - 1)].reshape(num_rows, row_length - 1, *stream.shape[1:])
    return np.insert(rows, 0, first, axis=1)


def pack_split(
    corpus: Corpus,
    split: str,
    tokenizer: DacbertTokenizer,
    parses: ParseCache | None,
    row_length: int,
    workers: int,
    scratch: Path,
) -> tuple[datasets.Dataset, dict[str, np.ndarray]]:
    """Return the split's rows, backed by files in `scratch`, and the counts summed over its shards."""
    columns = {"input_ids": datasets.List(datasets.Value(_id_type(tokenizer)), length=row_length)}
    if parses:
        columns["chunk_lengths"] = datasets.List(datasets.Value("uint8"), length=row_length * NUM_TYPES)
    folder = scratch / split
    folder.mkdir(parents=True)
    rows = map_shards(
        partial(_pack_shard, corpus, split, tokenizer, parses, row_length, folder),
        corpus.shards,
        workers,
        features=datasets.Features(columns),
        cache_file_name=str(folder / "rows.arrow"),
        desc=f"Packing {split} rows",
    )
    counts = [json.loads((folder / f"{shard.key}.json").read_text()) for shard in corpus.shards]
    return rows, {name: np.sum([shard[name] for shard in counts], axis=0) for name in counts[0]}


def _id_type(tokenizer: DacbertTokenizer) -> str:
    return "uint16" if len(tokenizer) <= 2**16 else "int32"


def _pack_shard(
    corpus: Corpus,
    split: str,
    tokenizer: DacbertTokenizer,
    parses: ParseCache | None,
    row_length: int,
    counts_folder: Path,
    shard: Shard,
) -> pa.Table:
    documents = shard.documents()
    chosen = [index for index, document in enumerate(documents) if corpus.split_of(document) == split]
    backend = tokenizer.backend_tokenizer
    backend.encode_special_tokens = True  # "[MASK]" in a corpus is text
    encodings = backend.encode_batch([documents[index] for index in chosen], add_special_tokens=False)

    ids = np.array([i for encoding in encodings for i in (*encoding.ids, tokenizer.sep_token_id)], _id_type(tokenizer))
    columns = {"input_ids": pack_rows(ids, row_length, tokenizer.cls_token_id)}
    counts: dict[str, Any] = {"documents": len(chosen), "unpacked_tokens": len(ids) % (row_length - 1)}
    if parses:
        spans = parses.spans(shard)
        uncut = _chunk_stream(encodings, [spans[index] for index in chosen])
        uncut = pack_rows(uncut, row_length, 0)
        columns["chunk_lengths"] = cut_chunks(uncut).astype(np.uint8)
        counts |= _count_chunks(uncut, columns["chunk_lengths"])

    (counts_folder / f"{shard.key}.json").write_text(json.dumps(counts))
    return pa.table(
        {
            name: pa.FixedSizeListArray.from_arrays(rows.ravel(), int(np.prod(rows.shape[1:])))
            for name, rows in columns.items()
        }
    )


def _chunk_stream(encodings: Sequence[Any], spans: Sequence[np.ndarray]) -> np.ndarray:
    """Uncut lengths `(tokens, 4)` of documents laid end to end, each followed by a separator."""
    separator = np.zeros((1, NUM_TYPES), dtype=np.int64)
    parts = [separator[:0]]
    for encoding, document_spans in zip(encodings, spans, strict=True):
        parts += [align_chunks(document_spans, np.array(encoding.offsets).reshape(-1, 2)), separator]
    return np.concatenate(parts)


def _count_chunks(uncut: np.ndarray, cut: np.ndarray) -> dict[str, list[int]]:
    per_token = {
        "chunks": uncut > 0,
        "within_limit": (uncut > 0) & (uncut <= MAX_CHUNK_LENGTHS),
        "covered_tokens": covered_tokens(cut),
        "chunk_tokens": cut,
    }
    return {name: values.sum(axis=(0, 1)).tolist() for name, values in per_token.items()}
