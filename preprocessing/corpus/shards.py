"""A corpus as cached shards of documents. A shard is named by its text, and so is whatever is computed from it."""

import hashlib
import heapq
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from tqdm.auto import tqdm

from base_dacbert.errors import InputError
from base_dacbert.files.storage import atomically, digest, write_json

from .parsed_text import ParsedDocument
from .sources import PARAGRAPH_BREAK, Source

READER_VERSION = 2  # raise it when the same file would give other documents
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
        spans = [document.spans.ravel().tolist() for document in documents if isinstance(document, ParsedDocument)]
        columns = {"text": pa.array(map(str, documents), pa.string())}
        if spans:
            columns["spans"] = pa.array(spans, pa.list_(pa.int32()))
        path = cache_dir / "text" / f"{digest(documents, spans) if spans else digest(documents)}.parquet"
        if not path.exists():
            with atomically(path) as scratch:
                pq.write_table(pa.table(columns), scratch, compression="zstd")
        return cls(path, sum(len(document.split()) for document in documents), bool(spans))

    @property
    def key(self) -> str:
        return self.path.stem

    def table(self) -> pa.Table:
        return pq.ParquetFile(self.path).read()

    def documents(self) -> list[str]:
        table = self.table()
        texts = table["text"].to_pylist()
        return list(map(ParsedDocument, texts, read_spans(table))) if self.is_parsed else texts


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

    def spread(self, words: int) -> list[Shard]:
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


def document_hash(document: str) -> int:
    return int.from_bytes(hashlib.blake2b(document.encode(), digest_size=8).digest())


def read_corpus(
    sources: Sequence[Source], cache_dir: Path, validation_share: float, max_words: int | None = None
) -> Corpus:
    """Copy the sources into the cache, unless they are there unchanged, and choose the documents to hold out."""
    path = _index_path(sources, cache_dir, max_words)
    with FileLock(cache_dir / "locks" / path.stem):  # of several processes one reads, and the others wait
        if not (index := _stored_index(path)):
            index = _read(sources, cache_dir, max_words or math.inf)
            write_json(path, index)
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
    with suppress(OSError, ValueError):
        index = json.loads(path.read_text(encoding="utf-8"))
        return index if all(path.with_name(name).exists() for name, *_ in index["shards"]) else None
    return None


def _read(sources: Sequence[Source], cache_dir: Path, max_words: float) -> dict[str, Any]:
    shards, num_documents = [], 0
    candidates: Counter[int] = Counter()  # words per hash, for the lowest hashes
    with tqdm(desc="Reading", unit=" words", unit_scale=True, disable=None, leave=False) as bar:
        for documents in _in_shards(sources, max_words):
            shard = Shard.store(documents, cache_dir)
            shards.append((shard.path.name, shard.words, shard.is_parsed))
            num_documents += len(documents)
            for document in documents:
                candidates[document_hash(document)] += len(document.split())
            candidates = Counter(dict(heapq.nsmallest(MAX_VALIDATION_DOCUMENTS, candidates.items())))
            bar.update(shard.words)
    if not shards:
        raise empty_corpus(sources)
    return {"shards": shards, "documents": num_documents, "candidates": list(candidates.items())}


def _in_shards(sources: Sequence[Source], max_words: float) -> Iterator[list[str]]:
    documents: list[str] = []
    size = 0
    words: Counter[str] = Counter()
    for source in sources:
        for document in source.documents() if words[source.named_as] < max_words else ():
            if documents and type(document) is not type(documents[0]):  # a shard is parsed as a whole, or not at all
                yield documents
                documents, size = [], 0
            documents.append(document)
            size += len(document)
            if size >= SHARD_CHARS:
                yield documents
                documents, size = [], 0
            words[source.named_as] += document.count(" ") + document.count(PARAGRAPH_BREAK) + 1
            if words[source.named_as] >= max_words:
                break
        if size >= MIN_SHARD_CHARS:
            yield documents
            documents, size = [], 0
    if documents:
        yield documents


def _hold_out(words_by_hash: Counter[int], wanted_words: float) -> frozenset[int]:
    """Take documents in hash order, so that copies stay on one side, but never twice the words that were asked for."""
    chosen, words = set(), 0
    for candidate, count in sorted(words_by_hash.items()):
        if words < wanted_words and words + count < 2 * wanted_words:
            chosen.add(candidate)
            words += count
    return frozenset(chosen)
