"""A corpus as cached shards of documents. A shard is named by its text, and so is whatever is computed from it."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm.auto import tqdm

from .errors import InputError
from .sources import Source
from .storage import atomically, digest

SHARD_CHARS = 2_000_000  # about half a minute of parsing: the most that an interruption costs a worker
MIN_SHARD_CHARS = 100_000  # a file this long ends its shard, so it keeps its cache whatever follows it
MAX_VALIDATION_DOCUMENTS = 10_000


@dataclass(frozen=True)
class Shard:
    path: Path
    words: int

    @classmethod
    def store(cls, documents: list[str], cache_dir: Path) -> "Shard":
        shard = cls(cache_dir / "text" / f"{digest(documents)}.parquet", sum(len(text.split()) for text in documents))
        if not shard.path.exists():
            with atomically(shard.path) as scratch:
                pq.write_table(pa.table({"text": pa.array(documents, pa.string())}), scratch, compression="zstd")
        return shard

    @property
    def key(self) -> str:
        return self.path.stem

    def documents(self) -> list[str]:
        return pq.ParquetFile(self.path).read()["text"].to_pylist()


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

    def sample(self, words: int, cache_dir: Path) -> dict[str, "Corpus"]:
        """For training, whole shards with about that many words, evenly spread; for validation, a shard of its own."""
        count = max(1, min(len(self.shards), round(len(self.shards) * words / self.words)))
        spread = [self.shards[(2 * number + 1) * len(self.shards) // (2 * count)] for number in range(count)]
        held_out = [text for shard in self.shards for text in shard.documents() if self.split_of(text) == "validation"]
        step = max(1, round(sum(map(len, held_out)) / SHARD_CHARS))
        validation = [Shard.store(held_out[::step], cache_dir)]
        return {"train": replace(self, shards=spread), "validation": replace(self, shards=validation)}


def document_hash(document: str) -> int:
    return int.from_bytes(hashlib.blake2b(document.encode(), digest_size=8).digest())


def read_corpus(sources: Sequence[Source], cache_dir: Path, validation_share: float) -> Corpus:
    """Copy the sources into the cache, and choose the documents to hold out."""
    shards, num_documents = [], 0
    candidates: Counter[int] = Counter()  # words per hash, for the lowest hashes
    with tqdm(desc="Reading", unit=" words", unit_scale=True, disable=None, leave=False) as bar:
        for documents in _in_shards(sources):
            shard = Shard.store(documents, cache_dir)
            shards.append(shard)
            num_documents += len(documents)
            for document in documents:
                candidates[document_hash(document)] += len(document.split())
            candidates = Counter(dict(heapq.nsmallest(MAX_VALIDATION_DOCUMENTS, candidates.items())))
            bar.update(shard.words)
    if not shards:
        raise InputError(f"the corpus is empty: no text in {sources[0]}{' or the other sources' * (len(sources) > 1)}")
    wanted = validation_share * sum(shard.words for shard in shards)
    return Corpus(shards, num_documents, _hold_out(candidates, wanted))


def map_shards(
    function: Callable[[Shard], Any], shards: Sequence[Shard], workers: int, **map_options: Any
) -> datasets.Dataset:
    """`datasets.map` over several processes, with a function from a shard to a batch of any number of rows."""
    workers = min(workers, len(shards))
    return datasets.Dataset.from_dict({"shard": range(len(shards))}).map(
        lambda batch: function(shards[batch["shard"][0]]),
        batched=True,
        batch_size=1,
        remove_columns="shard",
        num_proc=workers if workers > 1 else None,
        new_fingerprint="shards",  # results are cached by the shards' keys, so hashing the function would be wasted
        load_from_cache_file=False,
        **map_options,
    )


def _in_shards(sources: Sequence[Source]) -> Iterator[list[str]]:
    documents: list[str] = []
    size = 0
    for source in sources:
        for document in source.documents():
            documents.append(document)
            size += len(document)
            if size >= SHARD_CHARS:
                yield documents
                documents, size = [], 0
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
