"""A corpus as cached shards of documents. A shard is named by its text, and so is whatever is computed from it.

Workers first read the sources in parts, side by side. Each part is kept in a file until the shards are cut from them.
"""

import hashlib
import heapq
import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from base_dacbert.errors import InputError, counted
from base_dacbert.files.storage import digest, is_whole, keep_checksum, new_entry, remove, write_json
from preprocessing.tables import WHOLE, HubDataset
from preprocessing.words import count_words

from .documents import TREE_COLUMNS, ParsedDocument, Trees, tree_columns
from .shard_work import run_jobs
from .sources import Source

logger = logging.getLogger(__name__)

SHARD_CHARS = 2_000_000  # about half a minute of parsing: the most that an interruption costs a worker
MIN_SHARD_CHARS = 100_000  # a file this long ends its shard, so it keeps its cache whatever follows it
MAX_VALIDATION_DOCUMENTS = 10_000
READER_VERSION = 4  # raise it when the same file would give other documents
PART_BYTES = 1_000_000  # smaller files share a part
GROUP_CHARS = 500_000  # of a part's file are written, and read back, at a time

FACTS = {
    "source": pa.int32(),  # its place in the part
    "is_parsed": pa.bool_(),
    "chars": pa.int64(),
    "words": pa.int64(),
    "hash": pa.uint64(),
}
CONTENT = {"text": pa.string(), "spans": pa.list_(pa.int32()), **TREE_COLUMNS}  # plain text has only the first
SCHEMA = pa.schema(CONTENT | FACTS)


@dataclass(frozen=True)
class Shard:
    path: Path
    words: int
    is_parsed: bool = False  # its documents came with their trees

    @classmethod
    def store(cls, documents: list[str], cache_dir: Path) -> "Shard":
        parsed = [document for document in documents if isinstance(document, ParsedDocument)]
        columns, name = {"text": pa.array(map(str, documents), pa.string())}, digest(documents)
        if parsed:
            spans = [document.spans.ravel().tolist() for document in parsed]
            trees = tree_columns(document.trees for document in parsed)
            columns["spans"] = pa.array(spans, pa.list_(pa.int32()))
            columns |= {column: pa.array(trees[column], kind) for column, kind in TREE_COLUMNS.items()}
            name = f"{digest(documents, spans)}-{digest(trees)}"
        path = cache_dir / "text" / f"{name}.parquet"
        if not is_whole(path):
            with new_entry(path) as scratch:
                pq.write_table(pa.table(columns), scratch, compression="zstd")
        return cls(path, sum(map(count_words, documents)), bool(parsed))

    @property
    def key(self) -> str:
        """Of its text and chunks. Stored runs know their data by these, so the digest of its trees is left out."""
        return self.path.stem.partition("-")[0]

    def table(self) -> pa.Table:
        return pq.ParquetFile(self.path).read()

    def documents(self) -> list[str]:
        return _documents_in(self.table())


def _documents_in(table: pa.Table) -> list[str]:
    return [
        row["text"] if row.get("spans") is None else ParsedDocument(row["text"], row["spans"], Trees.from_cells(row))
        for row in table.to_pylist()
    ]


def document_hash(document: str) -> int:
    return int.from_bytes(hashlib.blake2b(document.encode(), digest_size=8).digest())


@dataclass(frozen=True)
class Corpus:
    shards: list[Shard]
    documents: int
    held_out: frozenset[int]  # the `document_hash` of each validation document
    validation: Sequence[Shard] = ()  # of the files that are named for it, if any are

    @property
    def words(self) -> int:
        return sum(shard.words for shard in self.shards)

    def split_of(self, document: str) -> str:
        return "validation" if document_hash(document) in self.held_out else "train"

    def splits(self) -> dict[str, "Corpus"]:
        """For each split, the shards that its documents are in."""
        return {"train": self, "validation": replace(self, shards=list(self.validation or self.shards))}

    def validated_on(self, other: "Corpus") -> "Corpus":
        """A copy of one of its documents is not trained on."""
        hashes = frozenset(document_hash(text) for shard in other.shards for text in shard.documents())
        return replace(self, documents=self.documents + other.documents, held_out=hashes, validation=other.shards)

    def spread(self, words: float) -> list[Shard]:
        """Evenly spread shards with at least that many words."""
        sizes = np.array([shard.words for shard in self.shards])
        for count in range(max(1, int(words // sizes.max())), len(self.shards)):
            if sizes[places := evenly_spread(sizes, count)].sum() >= words:
                return [self.shards[place] for place in places]
        return self.shards

    def sample(self, words: int, cache_dir: Path) -> dict[str, "Corpus"]:
        """For training, a spread of shards; for validation, a shard of its own."""
        spread, shards = self.spread(words), self.validation or self.shards
        held_out = [text for shard in shards for text in shard.documents() if self.split_of(text) == "validation"]
        step = max(1, round(sum(map(len, held_out)) / SHARD_CHARS))
        kinds = [[text for text in held_out[::step] if type(text) is kind] for kind in (str, ParsedDocument)]
        validation = [Shard.store(texts, cache_dir) for texts in kinds if texts] or spread[:1]
        return {"train": replace(self, shards=spread), "validation": replace(self, shards=validation)}


def evenly_spread(sizes: np.ndarray, count: int) -> np.ndarray:
    """The places of the items at so many even steps through the sum of their sizes, each once."""
    return np.unique(np.searchsorted(sizes.cumsum(), (np.arange(count) + 0.5) / count * sizes.sum()))


def read_corpus(
    sources: Sequence[Source], cache_dir: Path, validation_share: float, max_words: int | None = None, workers: int = 1
) -> Corpus:
    """Copy the sources into the cache, unless they are there unchanged, and choose the documents to hold out."""
    path = _index_path(sources, cache_dir, max_words)
    # The parts go by the sources' names alone, so that mending one file costs only that file's part.
    folder = cache_dir / "reading" / digest(sorted({source.named_as for source in sources}), max_words)
    with FileLock(cache_dir / "locks" / folder.name):  # of several processes one reads, and the others wait
        if not (index := _stored_index(path)):
            index = _store_shards(_read_parts(sources, folder, max_words, workers), cache_dir, workers)
            if not index["shards"]:
                raise empty_corpus(sources)
            write_json(path, index)
            keep_checksum(path)
        remove(folder)
    return _corpus(index, path, validation_share)


def stored_corpus(
    sources: Sequence[Source], cache_dir: Path, validation_share: float, max_words: int | None
) -> Corpus | None:
    """What `read_corpus` gives, if it has nothing left to read."""
    path = _index_path(sources, cache_dir, max_words)
    return _corpus(index, path, validation_share) if (index := _stored_index(path)) else None


def empty_corpus(sources: Sequence[Source]) -> InputError:
    return InputError(f"the corpus is empty: no text in {sources[0] if len(sources) == 1 else 'any of its sources'}")


def _index_path(sources: Sequence[Source], cache_dir: Path, max_words: int | None) -> Path:
    key = digest(READER_VERSION, SHARD_CHARS, max_words, [source.signature() for source in sources])
    return cache_dir / "text" / f"{key}.json"


def _corpus(index: dict[str, Any], path: Path, validation_share: float) -> Corpus:
    shards = [Shard(path.with_name(name), *facts) for name, *facts in index["shards"]]
    wanted = validation_share * sum(shard.words for shard in shards)
    return Corpus(shards, index["documents"], _hold_out(Counter(dict(index["candidates"])), wanted))


def _stored_index(path: Path) -> dict[str, Any] | None:
    if not is_whole(path):
        return None
    index = json.loads(path.read_text(encoding="utf-8"))
    return index if all(is_whole(path.with_name(name)) for name, *_ in index["shards"]) else None


class _Stretch(NamedTuple):
    """Consecutive documents in one row group of a part's file."""

    path: Path
    group: int
    start: int
    stop: int

    def documents(self) -> list[str]:
        with pq.ParquetFile(self.path) as file:
            return _documents_in(
                file.read_row_group(self.group, list(CONTENT), use_threads=False)[self.start : self.stop]
            )


@dataclass(frozen=True)
class _Part:
    """Some files, or a piece of a data set."""

    sources: list[Source]
    folder: Path
    piece: tuple[int, int] = WHOLE
    room: float = math.inf  # the words that --max_words leaves it

    @property
    def path(self) -> Path:
        signatures = [source.signature() for source in self.sources]
        return self.folder / f"{digest(READER_VERSION, signatures, self.piece, self.room)}.parquet"

    def read(self) -> None:
        with (
            new_entry(self.path) as scratch,
            pq.ParquetWriter(scratch, SCHEMA, compression="zstd", use_dictionary=False, write_statistics=False) as file,
        ):
            rows, chars = [], 0
            for row in self._rows():
                rows.append(row)
                chars += row["chars"]
                if chars >= GROUP_CHARS:
                    file.write_table(pa.Table.from_pylist(rows, SCHEMA))
                    rows, chars = [], 0
            if rows:
                file.write_table(pa.Table.from_pylist(rows, SCHEMA))

    def facts(self) -> Iterator[pa.Table]:
        """For each row group, all but the documents themselves."""
        with pq.ParquetFile(self.path) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, list(FACTS), use_threads=False)

    def _rows(self) -> Iterator[dict[str, Any]]:
        room = self.room
        for place, source in enumerate(self.sources):
            for document in source.documents(self.piece):
                row: dict[str, Any] = {"text": str(document)}
                if isinstance(document, ParsedDocument):
                    row |= {"spans": document.spans.ravel(), **document.trees.cells()}
                words = count_words(document)
                facts = (place, "spans" in row, len(document), words, document_hash(document))
                yield row | dict(zip(FACTS, facts, strict=True))
                if (room := room - words) <= 0:
                    return


def _read_parts(sources: Sequence[Source], folder: Path, max_words: int | None, workers: int) -> list[_Part]:
    """Read those that are not in `folder`. Under `max_words`, the parts of one name go in turn, and some are left."""

    def read(parts: Sequence[_Part]) -> None:
        run_jobs(_Part.read, [part for part in parts if not is_whole(part.path)], workers, "Reading")

    parts = list(_in_parts(sources, folder))
    if not max_words:
        read(parts)
        return parts
    done: dict[int, _Part] = {}
    taken: Counter[str] = Counter()
    while True:
        next_of: dict[str, int] = {}
        for place, part in enumerate(parts):
            if place not in done and taken[part.sources[0].named_as] < max_words:
                next_of.setdefault(part.sources[0].named_as, place)
        if not next_of:
            return [done[place] for place in sorted(done)]
        done |= {place: replace(parts[place], room=max_words - taken[name]) for name, place in next_of.items()}
        read([done[place] for place in next_of.values()])
        for name, place in next_of.items():
            taken[name] += sum(sum(facts["words"].to_pylist()) for facts in done[place].facts())
            if taken[name] >= max_words:
                logger.info(f"--max_words ends the reading of {name} after {counted(taken[name], 'word')}.")


def _in_parts(sources: Sequence[Source], folder: Path) -> Iterator[_Part]:
    for _, of_one_name in groupby(sources, lambda source: (source.named_as, type(source.place))):
        files: list[Source] = []
        size = 0
        for source in of_one_name:
            if isinstance(source.place, HubDataset):
                yield from (_Part([source], folder, piece) for piece in source.place.pieces("train"))
                continue
            files.append(source)
            size += source.place.stat().st_size
            if size >= PART_BYTES:
                yield _Part(files, folder)
                files, size = [], 0
        if files:
            yield _Part(files, folder)


def _store_shards(parts: list[_Part], cache_dir: Path, workers: int) -> dict[str, Any]:
    def store(stretches: list[_Stretch]) -> tuple[str, int, bool]:
        shard = Shard.store([document for stretch in stretches for document in stretch.documents()], cache_dir)
        return shard.path.name, shard.words, shard.is_parsed

    cuts = [stretches for stretches in _cut(parts) if stretches]
    documents = sum(stretch.stop - stretch.start for stretches in cuts for stretch in stretches)
    shards = run_jobs(store, cuts, workers, "Storing shards")
    return {"shards": shards, "documents": documents, "candidates": _lowest_hashes(parts)}


def _cut(parts: list[_Part]) -> Iterator[list[_Stretch]]:
    """Where each shard's documents lie, from their lengths alone. Some of the lists are empty."""
    stretches: list[_Stretch] = []
    size, last_source, last_kind = 0, None, None
    for part in parts:
        path = part.path
        for group, facts in enumerate(part.facts()):
            start, columns = 0, (facts[name].to_pylist() for name in ("source", "is_parsed", "chars"))
            for row, (place, kind, chars) in enumerate(zip(*columns, strict=True)):
                source = part.sources[place]
                limit = SHARD_CHARS if source is last_source else min(SHARD_CHARS, MIN_SHARD_CHARS)
                if size >= limit or kind != last_kind:  # a shard is parsed as a whole, or not at all
                    yield [*stretches, _Stretch(path, group, start, row)] if row > start else stretches
                    stretches, size, start = [], 0, row
                size, last_source, last_kind = size + chars, source, kind
            stretches.append(_Stretch(path, group, start, len(facts)))
    yield stretches


def _lowest_hashes(parts: list[_Part]) -> list[tuple[int, int]]:
    """Each with the words of all the documents that have it."""
    words: Counter[int] = Counter()
    highest = 2**64 - 1
    for facts in (facts for part in parts for facts in part.facts()):
        hashes, counts = facts["hash"].to_numpy(), facts["words"].to_numpy()
        is_low = hashes <= highest
        for low, count in zip(hashes[is_low].tolist(), counts[is_low].tolist(), strict=True):
            words[low] += count
        if len(words) > 2 * MAX_VALIDATION_DOCUMENTS:
            words = Counter(dict(heapq.nsmallest(MAX_VALIDATION_DOCUMENTS, words.items())))
            highest = max(words)
    return heapq.nsmallest(MAX_VALIDATION_DOCUMENTS, words.items())


def _hold_out(words_by_hash: Counter[int], wanted_words: float) -> frozenset[int]:
    """Take documents in hash order, so that copies stay on one side, but never twice the words that were asked for."""
    chosen, words = set(), 0
    for candidate, count in sorted(words_by_hash.items()):
        if words < wanted_words and words + count < 2 * wanted_words:
            chosen.add(candidate)
            words += count
    return frozenset(chosen)
