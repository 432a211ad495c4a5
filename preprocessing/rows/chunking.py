"""Each shard's chunks, as character spans. They depend on no vocabulary or recipe, so every later run reuses them.

The rule that finds chunks in a tree travels with checkpoints, in modeling_dacbert/chunk_rules_dacbert.py.
"""

import io
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value
from datasets.table import MemoryMappedTable

from base_dacbert.files.storage import digest
from modeling_dacbert.parsing_dacbert import load_parser
from preprocessing.corpus.shard_work import finish_shards
from preprocessing.corpus.shards import Shard, read_spans
from preprocessing.corpus.sources import Source

RULES_VERSION = 1  # raise it when the same parse would give other spans
OWN_TREES = "the corpus's own trees"
FEATURES = Features(spans=List(Value("int32")), seconds=Value("float32"))  # a document's share of its shard's time


@cache
def parser_key(name: str) -> str:
    """Changes with the parser's weights too, since people retrain one without renaming it."""
    parser = load_parser(name)
    return digest(parser.identity, parser.weights().hex(), RULES_VERSION)


@dataclass(frozen=True)
class ParseCache:
    parser_name: str
    identity: str
    folder: Path

    @classmethod
    def open(cls, parser_name: str, cache_dir: Path, sources: Sequence[Source]) -> "ParseCache":
        """The parser is loaded only if some source has no trees of its own."""
        if Path(parser_name).is_dir():  # the tokenizer keeps the name, and may be loaded from anywhere
            parser_name = str(Path(parser_name).resolve())
        if all(source.is_parsed for source in sources):
            return cls(parser_name, OWN_TREES, cache_dir / "chunks" / "given")
        identities = [load_parser(parser_name).identity, *{OWN_TREES for source in sources if source.is_parsed}]
        return cls(parser_name, " and ".join(identities), cache_dir / "chunks" / parser_key(parser_name))

    def has(self, shard: Shard) -> bool:
        """A lost machine may leave a file empty or cut short, and then its shard is parsed again."""
        with suppress(OSError, pa.ArrowInvalid):
            return shard.is_parsed or len(MemoryMappedTable.from_file(str(self._path(shard)))) > 0
        return False

    def fill(self, shards: Sequence[Shard], workers: int) -> None:
        """Parse the shards that are not in the cache. Each is kept as soon as it is done."""
        finish_shards(self._map, self.has, shards, workers, "Parsing shards")

    def spans(self, shard: Shard) -> list[np.ndarray]:
        return read_spans(shard.table() if shard.is_parsed else self._chunks(shard).data.table)

    def core_seconds(self, shards: Sequence[Shard]) -> float:
        """What the shards took to parse, whenever that was."""
        return sum(float(np.sum(self._chunks(shard).data["seconds"])) for shard in shards if not shard.is_parsed)

    def _path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.key}.arrow"

    def _chunks(self, shard: Shard) -> Dataset:
        return Dataset.from_file(str(self._path(shard)))

    def _map(self, shard: Shard) -> None:
        with redirect_stderr(io.StringIO()):  # `map` would draw a bar for each shard
            Dataset(shard.table(), fingerprint=shard.key).map(
                self._chunk,
                batched=True,
                batch_size=None,
                remove_columns="text",
                features=FEATURES,
                new_fingerprint=digest(shard.key, self.folder.name),  # a spaCy pipeline hashes differently each time
                cache_file_name=str(self._path(shard)),
                load_from_cache_file=self.has(shard),
            )

    def _chunk(self, documents: Mapping[str, list[str]]) -> dict[str, list]:
        start = time.process_time()
        spans = [rows.ravel() for rows in load_parser(self.parser_name).spans(documents["text"])]
        return {"spans": spans, "seconds": [(time.process_time() - start) / len(spans)] * len(spans)}
