"""Tokenise documents, give each token its chunk lengths or its place in a tree, and pack them into full rows."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets.table import MemoryMappedTable, concat_tables
from tokenizers import Encoding

from base_dacbert.errors import InputError, counted
from base_dacbert.files.storage import is_whole, new_entry
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import (
    AGREEMENT_TYPES,
    MAX_CHUNK_LENGTHS,
    align_chunks,
    covered_tokens,
    cut_chunks,
)
from preprocessing.corpus.documents import Trees
from preprocessing.corpus.shard_work import finish_shards
from preprocessing.corpus.shards import Corpus, Shard

from .parsing import ParseCache

logger = logging.getLogger(__name__)

# A token's three numbers. Relations and classes are counted from 1, so a token that is no target has only zeros.
TO_HEAD, RELATION, WORD_CLASS = TREE_FIELDS = range(3)


def pack_rows(stream: np.ndarray, row_length: int, first: int) -> np.ndarray:
    """`(tokens, ...)` -> `(rows, row_length, ...)`, with `first` at the start of each row. Only full rows are kept."""
    num_rows = len(stream) // (row_length - 1)
    rows = stream[: num_rows * (row_length - 1)].reshape(num_rows, row_length - 1, *stream.shape[1:])
    return np.insert(rows, 0, first, axis=1)


@dataclass(frozen=True)
class TreeTargets:
    """For the first token of each word: the way to its head's first token, its relation and its class."""

    parses: ParseCache
    relations: list[str]
    classes: list[str]

    @classmethod
    def of(cls, parses: ParseCache, shards: Sequence[Shard]) -> "TreeTargets":
        """With the labels that these shards use, whatever they are."""
        labels: dict[str, set[str]] = {"relations": set(), "classes": set()}
        for table in map(parses.table, shards):
            for column, names in labels.items():
                names.update(pc.unique(pc.list_flatten(table[column])).to_pylist())
        return cls(parses, sorted(labels["relations"]), sorted(labels["classes"]))

    def align(self, trees: Trees, offsets: np.ndarray) -> np.ndarray:
        """Of words that share a token, it stands for the first whose head lies outside it."""
        token = _first_tokens(trees.places[:, 1], trees.places[:, 2], offsets)
        to_head = trees.places[:, 0]
        head_token = token[np.arange(len(token)) + to_head]
        words = np.flatnonzero((token >= 0) & (head_token >= 0) & ((head_token != token) | (to_head == 0)))
        words = words[np.unique(token[words], return_index=True)[1]]
        numbers = (_numbered(trees.relations, self.relations), _numbered(trees.classes, self.classes))
        targets = np.zeros((len(offsets), len(TREE_FIELDS)), dtype=np.int64)
        targets[token[words]] = np.stack([head_token - token, *numbers], axis=1)[words]
        return targets


def within_rows(targets: np.ndarray) -> np.ndarray:
    """Rows `(rows, tokens, 3)`, without the words whose head lies in another row."""
    length, to_head = targets.shape[1], targets[..., TO_HEAD]
    head = np.arange(length) + to_head
    is_kept = (head > 0) & (head < length) & (abs(to_head) <= np.iinfo(np.int16).max)  # place 0 is the row's [CLS]
    return (targets * is_kept[..., None]).astype(np.int16)


def _first_tokens(starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each word, or -1 if the normaliser left nothing of it."""
    token_starts = np.append(offsets[:, 0], [np.iinfo(np.int64).max] * 2)
    token = np.searchsorted(offsets[:, 1], starts, side="right")
    # In "do" + "n't", cut as don ' t, the second word takes the first token that is its own.
    is_taken = np.diff(token, prepend=-1) == 0
    token += is_taken & (token_starts[token] < starts) & (token_starts[token + 1] < ends)
    return np.where((token_starts[token] < ends) & (starts < ends), token, -1)


def _numbered(labels: Sequence[str], known: Sequence[str]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(known, start=1)}
    return np.array([numbers[label] for label in labels], dtype=np.int64)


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

    def save(self, folder: Path, validation_percentage: float) -> dict[str, Any]:
        """Save both splits in `folder`, and return what the record says of them."""
        (train, train_counts), (validation, validation_counts) = map(self._rows, ("train", "validation"))
        subject = "the text with trees" if self.targets else "the corpus"
        if len(train) < 2:
            raise InputError(
                f"{subject} is too small: two rows of {self.row_length} tokens need more than its "
                f"{counted(self.parts['train'].words, 'word')}"
            )
        held_out_documents = int(validation_counts["documents"])
        if not len(validation):
            if self.parts["train"].validation and not self.targets:
                raise InputError(f"--validation_file is too small: it does not fill a row of {self.row_length} tokens")
            logger.warning(
                f"{subject.capitalize()} has too few documents for validation, so its last rows are held out."
            )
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
            "chunks": _chunk_statistics(counts, rows * self.row_length) if self.parses else None,
            **({"targets_per_row": max(1, int(counts["targets"])) / rows} if self.targets else {}),
        }

    def _rows(self, split: str) -> tuple[datasets.Dataset, dict[str, np.ndarray]]:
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
                uncut = self._aligned(align_chunks, ((spans[n], encodings[n]) for n in chosen), len(AGREEMENT_TYPES))
                columns["chunk_lengths"] = cut_chunks(uncut).astype(np.uint8)
                counts |= _count_chunks(uncut, columns["chunk_lengths"])
            if self.targets:
                aligned = self._aligned(
                    self.targets.align, ((trees[n], encodings[n]) for n in chosen), len(TREE_FIELDS)
                )
                columns["trees"] = within_rows(aligned)
                counts["targets"] = int(np.count_nonzero(columns["trees"][..., RELATION]))
            with new_entry(self._path(shard, split).with_suffix(".json")) as scratch:
                scratch.write_text(json.dumps(counts))
            _write_rows(self._path(shard, split), columns)

    def _aligned(self, align: Callable, documents: Iterable[tuple[Any, Encoding]], width: int) -> np.ndarray:
        """`(rows, tokens, width)`: what `align` says of each token of the documents, which each end in a separator."""
        separator = np.zeros((1, width), dtype=np.int64)
        parts = [separator[:0]]
        for parse, encoding in documents:
            parts += [align(parse, np.array(encoding.offsets).reshape(-1, 2)), separator]
        return pack_rows(np.concatenate(parts), self.row_length, 0)


def encode(tokenizer: DacbertTokenizer, documents: Sequence[str]) -> list[Encoding]:
    backend = tokenizer.backend_tokenizer
    backend.encode_special_tokens = True  # "[MASK]" in a corpus is text
    return backend.encode_batch(documents, add_special_tokens=False)


def id_column(tokenizer: DacbertTokenizer, encodings: Sequence[Encoding], row_length: int) -> tuple[np.ndarray, int]:
    """The rows of ids, and the tokens that there were before they were cut into rows."""
    id_type, separator = "uint16" if len(tokenizer) <= 2**16 else "int32", tokenizer.sep_token_id
    ids = np.array([i for encoding in encodings for i in (*encoding.ids, separator)], id_type)
    return pack_rows(ids, row_length, tokenizer.cls_token_id), len(ids)


def _write_rows(path: Path, columns: dict[str, np.ndarray]) -> None:
    arrays = [pa.FixedSizeListArray.from_arrays(rows.ravel(), math.prod(rows.shape[1:])) for rows in columns.values()]
    table = pa.table(arrays, list(columns))
    with new_entry(path) as scratch, pa.ipc.new_stream(scratch, table.schema) as writer:
        writer.write_table(table)


def _count_chunks(uncut: np.ndarray, cut: np.ndarray) -> dict[str, list[int]]:
    per_token = {
        "chunks": uncut > 0,
        "within_limit": (uncut > 0) & (uncut <= MAX_CHUNK_LENGTHS),
        "covered_tokens": covered_tokens(cut),
        "chunk_tokens": cut,
    }
    return {name: values.sum(axis=(0, 1)).tolist() for name, values in per_token.items()}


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
