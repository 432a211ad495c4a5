"""Tokenise documents, give each token its chunk lengths or its place in a tree, and pack them into full rows."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.table import MemoryMappedTable, concat_tables
from tokenizers import Encoding

from base_dacbert.files.cache_entries import is_whole, new_entry
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import (
    AGREEMENT_TYPES,
    MAX_CHUNK_LENGTHS,
    align_chunks,
    covered_tokens,
    cut_chunks,
)
from preprocessing.corpus.shard_work import finish_shards
from preprocessing.corpus.shards import Corpus, Shard

from .parse_cache import ParseCache
from .tree_targets import RELATION, TreeTargets, within_rows


def pack_rows(stream: np.ndarray, row_length: int, first: int) -> np.ndarray:
    """`(tokens, ...)` -> `(rows, row_length, ...)`, with `first` at the start of each row. Only full rows are kept."""
    num_rows = len(stream) // (row_length - 1)
    rows = stream[: num_rows * (row_length - 1)].reshape(num_rows, row_length - 1, *stream.shape[1:])
    return np.insert(rows, 0, first, axis=1)


@dataclass(frozen=True)
class Packer:
    """Packs each shard into files of its own in `folder`, so that a finished shard is kept."""

    parts: dict[str, Corpus]  # by split
    tokenizer: DacbertTokenizer
    parses: ParseCache | None  # if the rows are to have chunks
    row_length: int
    folder: Path
    targets: TreeTargets | None = None  # if they are to have trees

    def fill(self, workers: int, is_needless: Callable[[], bool]) -> None:
        def is_done(shard: Shard) -> bool:
            paths = (self._path(shard, split).with_suffix(kind) for split in self.parts for kind in (".arrow", ".json"))
            return all(map(is_whole, paths)) or is_needless()

        shards = [shard for part in self.parts.values() for shard in part.shards]
        finish_shards(self._pack, is_done, shards, workers, "Packing shards")

    def rows(self, split: str) -> tuple[datasets.Dataset, dict[str, np.ndarray]]:
        """The split's rows, backed by the shards' files, and its counts."""
        paths = [self._path(shard, split) for shard in self.parts[split].shards]
        tables = [MemoryMappedTable.from_file(str(path)) for path in paths]
        counts = [json.loads(path.with_suffix(".json").read_text()) for path in paths]
        filled = [table for table in tables if len(table)] or tables[:1]
        rows = datasets.Dataset(concat_tables(filled), fingerprint=split)
        return rows, {name: np.sum([shard[name] for shard in counts], axis=0) for name in counts[0]}

    def _path(self, shard: Shard, split: str) -> Path:
        return self.folder / f"{shard.path.stem}-{split}.arrow"

    def _pack(self, shard: Shard) -> None:
        documents, spans = shard.documents(), self.parses.spans(shard) if self.parses else []
        trees = self.targets.parses.trees(shard) if self.targets else []
        encodings = encode(self.tokenizer, documents)
        for split, part in self.parts.items():
            chosen = [index for index, document in enumerate(documents) if part.split_of(document) == split]
            ids, tokens = id_column(self.tokenizer, [encodings[n] for n in chosen], self.row_length)
            columns = {"input_ids": ids}
            counts: dict[str, Any] = {"documents": len(chosen), "unpacked_tokens": tokens % (self.row_length - 1)}
            if self.parses:
                parsed = ((encodings[n], spans[n]) for n in chosen)
                columns["chunk_lengths"], chunk_counts = chunk_column(parsed, self.row_length)
                counts |= chunk_counts
            if self.targets:
                stream = self.targets.stream((encodings[n], trees[n]) for n in chosen)
                columns["trees"] = within_rows(pack_rows(stream, self.row_length, 0))
                counts["targets"] = int(np.count_nonzero(columns["trees"][..., RELATION]))
            with new_entry(self._path(shard, split).with_suffix(".json")) as scratch:
                scratch.write_text(json.dumps(counts))
            _write_rows(self._path(shard, split), columns)


def encode(tokenizer: DacbertTokenizer, documents: Sequence[str]) -> list[Encoding]:
    backend = tokenizer.backend_tokenizer
    backend.encode_special_tokens = True  # "[MASK]" in a corpus is text
    return backend.encode_batch(documents, add_special_tokens=False)


def id_column(tokenizer: DacbertTokenizer, encodings: Sequence[Encoding], row_length: int) -> tuple[np.ndarray, int]:
    """The rows of ids, and the tokens that there were before they were cut into rows."""
    id_type, separator = "uint16" if len(tokenizer) <= 2**16 else "int32", tokenizer.sep_token_id
    ids = np.array([i for encoding in encodings for i in (*encoding.ids, separator)], id_type)
    return pack_rows(ids, row_length, tokenizer.cls_token_id), len(ids)


def chunk_column(
    documents: Iterable[tuple[Encoding, np.ndarray]], row_length: int
) -> tuple[np.ndarray, dict[str, list[int]]]:
    """The rows of chunk lengths, and their counts."""
    uncut = pack_rows(_chunk_stream(documents), row_length, 0)
    cut = cut_chunks(uncut).astype(np.uint8)
    return cut, _count_chunks(uncut, cut)


def _write_rows(path: Path, columns: dict[str, np.ndarray]) -> None:
    arrays = [pa.FixedSizeListArray.from_arrays(rows.ravel(), math.prod(rows.shape[1:])) for rows in columns.values()]
    table = pa.table(arrays, list(columns))
    with new_entry(path) as scratch, pa.ipc.new_stream(scratch, table.schema) as writer:
        writer.write_table(table)


def _chunk_stream(documents: Iterable[tuple[Encoding, np.ndarray]]) -> np.ndarray:
    """Uncut lengths `(tokens, 4)` of documents laid end to end, each followed by a separator."""
    separator = np.zeros((1, len(AGREEMENT_TYPES)), dtype=np.int64)
    parts = [separator[:0]]
    for encoding, spans in documents:
        parts += [align_chunks(spans, np.array(encoding.offsets).reshape(-1, 2)), separator]
    return np.concatenate(parts)


def _count_chunks(uncut: np.ndarray, cut: np.ndarray) -> dict[str, list[int]]:
    per_token = {
        "chunks": uncut > 0,
        "within_limit": (uncut > 0) & (uncut <= MAX_CHUNK_LENGTHS),
        "covered_tokens": covered_tokens(cut),
        "chunk_tokens": cut,
    }
    return {name: values.sum(axis=(0, 1)).tolist() for name, values in per_token.items()}
