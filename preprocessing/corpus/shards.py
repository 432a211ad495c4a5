"""A corpus as cached shards of documents. A shard is named by its text, and so is whatever is computed from it."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from base_dacbert.errors import InputError
from base_dacbert.files.cache_entries import is_whole, keep_checksum, new_entry
from base_dacbert.files.storage import digest, remove, write_json

from .parsed_text import ParsedDocument
from .parts import READER_VERSION, Part, Stretch, document_hash, parts_folder, read_parts
from .shard_work import run_jobs
from .sources import Source
from .trees import TREE_COLUMNS, read_trees, tree_columns

SHARD_CHARS = 2_000_000  # about half a minute of parsing: the most that an interruption costs a worker
MIN_SHARD_CHARS = 100_000  # a file this long ends its shard, so it keeps its cache whatever follows it
MAX_VALIDATION_DOCUMENTS = 10_000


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
        return cls(path, sum(len(document.split()) for document in documents), bool(parsed))

    @property
    def key(self) -> str:
        """Of its text and chunks. Stored runs know their data by these, so the digest of its trees is left out."""
        return self.path.stem.partition("-")[0]

    def table(self) -> pa.Table:
        return pq.ParquetFile(self.path).read()

    def documents(self) -> list[str]:
        table = self.table()
        texts = table["text"].to_pylist()
        return list(map(ParsedDocument, texts, read_spans(table), read_trees(table))) if self.is_parsed else texts


def read_spans(table: pa.Table) -> list[np.ndarray]:
    return [spans.reshape(-1, 3) for spans in table["spans"].to_numpy()]


@dataclass(frozen=True)
class Corpus:
    shards: list[Shard]
    documents: int
    held_out: frozenset[int]  # the `document_hash` of each validation document

    @property
    def words(self) -> int:
        return sum(shard.words for shard in self.shards)

    def split_of(self, document: str) -> str:
        return "validation" if document_hash(document) in self.held_out else "train"

    def spread(self, words: float) -> list[Shard]:
        """Evenly spread shards with at least that many words."""
        ends = np.cumsum([shard.words for shard in self.shards])
        for count in range(max(1, int(words // np.diff(ends, prepend=0).max())), len(self.shards)):
            places = np.unique(np.searchsorted(ends, (np.arange(count) + 0.5) / count * self.words))
            if sum(self.shards[place].words for place in places) >= words:
                return [self.shards[place] for place in places]
        return self.shards

    def sample(self, words: int, cache_dir: Path) -> dict[str, "Corpus"]:
        """For training, a spread of shards; for validation, a shard of its own."""
        spread = self.spread(words)
        held_out = [text for shard in self.shards for text in shard.documents() if self.split_of(text) == "validation"]
        step = max(1, round(sum(map(len, held_out)) / SHARD_CHARS))
        kinds = [[text for text in held_out[::step] if type(text) is kind] for kind in (str, ParsedDocument)]
        validation = [Shard.store(texts, cache_dir) for texts in kinds if texts] or spread[:1]
        return {"train": replace(self, shards=spread), "validation": replace(self, shards=validation)}


def read_corpus(
    sources: Sequence[Source], cache_dir: Path, validation_share: float, max_words: int | None = None, workers: int = 1
) -> Corpus:
    """Copy the sources into the cache, unless they are there unchanged, and choose the documents to hold out."""
    path = _index_path(sources, cache_dir, max_words)
    folder = parts_folder(sources, cache_dir, max_words)
    with FileLock(cache_dir / "locks" / folder.name):  # of several processes one reads, and the others wait
        if not (index := _stored_index(path)):
            index = _store_shards(read_parts(sources, folder, max_words, workers), cache_dir, workers)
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


def _store_shards(parts: list[Part], cache_dir: Path, workers: int) -> dict[str, Any]:
    def store(stretches: list[Stretch]) -> tuple[str, int, bool]:
        shard = Shard.store([document for stretch in stretches for document in stretch.documents()], cache_dir)
        return shard.path.name, shard.words, shard.is_parsed

    cuts = [stretches for stretches in _cut(parts) if stretches]
    documents = sum(stretch.stop - stretch.start for stretches in cuts for stretch in stretches)
    shards = run_jobs(store, cuts, workers, "Storing shards")
    return {"shards": shards, "documents": documents, "candidates": _lowest_hashes(parts)}


def _cut(parts: list[Part]) -> Iterator[list[Stretch]]:
    """Where each shard's documents lie, from their lengths alone. Some of the lists are empty."""
    stretches: list[Stretch] = []
    size, last_source, last_kind = 0, None, None
    for part in parts:
        path = part.path
        for group, facts in enumerate(part.facts()):
            start, columns = 0, (facts[name].to_pylist() for name in ("source", "is_parsed", "chars"))
            for row, (place, kind, chars) in enumerate(zip(*columns, strict=True)):
                source = part.sources[place]
                limit = SHARD_CHARS if source is last_source else min(SHARD_CHARS, MIN_SHARD_CHARS)
                if size >= limit or kind != last_kind:  # a shard is parsed as a whole, or not at all
                    yield [*stretches, Stretch(path, group, start, row)] if row > start else stretches
                    stretches, size, start = [], 0, row
                size, last_source, last_kind = size + chars, source, kind
            stretches.append(Stretch(path, group, start, len(facts)))
    yield stretches


def _lowest_hashes(parts: list[Part]) -> list[tuple[int, int]]:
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
