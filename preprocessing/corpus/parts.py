"""The sources in parts, which workers read side by side. Each is kept in a file until the shards are cut from them."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from base_dacbert.files.cache_entries import is_whole, new_entry
from base_dacbert.files.storage import digest
from preprocessing.hub_datasets import WHOLE, HubDataset, Piece

from .parsed_text import ParsedDocument
from .shard_work import run_jobs
from .sources import PARAGRAPH_BREAK, Source
from .trees import TREE_COLUMNS, Trees

READER_VERSION = 3  # raise it when the same file would give other documents
PART_BYTES = 1_000_000  # smaller files share a part
GROUP_CHARS = 500_000  # of a part's file are written, and read back, at a time

FACTS = {
    "source": pa.int32(),  # its place in the part
    "is_parsed": pa.bool_(),
    "chars": pa.int64(),
    "words": pa.int64(),
    "counted": pa.int64(),  # the words as --max_words counts them
    "hash": pa.uint64(),
}
CONTENT = {"text": pa.string(), "spans": pa.list_(pa.int32()), **TREE_COLUMNS}  # plain text has only the first
SCHEMA = pa.schema(CONTENT | FACTS)


class Stretch(NamedTuple):
    """Consecutive documents in one row group of a part's file."""

    path: Path
    group: int
    start: int
    stop: int

    def documents(self) -> list[str]:
        with pq.ParquetFile(self.path) as file:
            table = file.read_row_group(self.group, list(CONTENT), use_threads=False)[self.start : self.stop]
        return [
            row["text"] if row["spans"] is None else ParsedDocument(row["text"], row["spans"], Trees.from_cells(row))
            for row in table.to_pylist()
        ]


@dataclass(frozen=True)
class Part:
    """Some files, or a piece of a data set."""

    sources: list[Source]
    folder: Path
    piece: Piece = WHOLE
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
                counted = document.count(" ") + document.count(PARAGRAPH_BREAK) + 1
                facts = (place, "spans" in row, len(document), len(document.split()), counted, document_hash(document))
                yield row | dict(zip(FACTS, facts, strict=True))
                room -= counted
                if room <= 0:
                    return


def document_hash(document: str) -> int:
    return int.from_bytes(hashlib.blake2b(document.encode(), digest_size=8).digest())


def parts_folder(sources: Sequence[Source], cache_dir: Path, max_words: int | None) -> Path:
    """It goes by the sources' names alone, so that mending one file costs only that file's part."""
    return cache_dir / "reading" / digest(sorted({source.named_as for source in sources}), max_words)


def read_parts(sources: Sequence[Source], folder: Path, max_words: int | None, workers: int) -> list[Part]:
    """Read those that are not in `folder`. Under `max_words`, the parts of one name go in turn, and some are left."""

    def read(parts: Sequence[Part]) -> None:
        run_jobs(Part.read, [part for part in parts if not is_whole(part.path)], workers, "Reading")

    parts = list(_in_parts(sources, folder))
    if not max_words:
        read(parts)
        return parts
    done: dict[int, Part] = {}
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
            taken[name] += sum(sum(facts["counted"].to_pylist()) for facts in done[place].facts())


def _in_parts(sources: Sequence[Source], folder: Path) -> Iterator[Part]:
    for _, of_one_name in groupby(sources, lambda source: (source.named_as, type(source.place))):
        files: list[Source] = []
        size = 0
        for source in of_one_name:
            if isinstance(source.place, HubDataset):
                yield from (Part([source], folder, piece) for piece in source.place.pieces("train"))
                continue
            files.append(source)
            size += source.place.stat().st_size
            if size >= PART_BYTES:
                yield Part(files, folder)
                files, size = [], 0
        if files:
            yield Part(files, folder)
