"""Each shard's chunks, as character spans. They depend on no vocabulary or recipe, so every later run reuses them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from modeling_dacbert.parsing_dacbert import load_parser

from .corpus import Shard, map_shards
from .storage import atomically, digest

RULES_VERSION = 1  # raise it when the same parse would give other spans
TRIAL_CHARS = 20_000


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
    def open(cls, parser_name: str, cache_dir: Path) -> "ParseCache":
        if Path(parser_name).is_dir():  # the tokenizer keeps the name, and may be loaded from anywhere
            parser_name = str(Path(parser_name).resolve())
        return cls(parser_name, load_parser(parser_name).identity, cache_dir / "chunks" / parser_key(parser_name))

    def missing(self, shards: Sequence[Shard]) -> list[Shard]:
        return [shard for shard in dict.fromkeys(shards) if not self._path(shard).exists()]

    def words_per_second(self, shard: Shard) -> float:
        """This machine's rate on one core, from a short trial."""
        text = "\n\n".join(shard.documents())[:TRIAL_CHARS]
        start = time.perf_counter()
        load_parser(self.parser_name).spans([text])
        return len(text.split()) / (time.perf_counter() - start)

    def fill(self, shards: Sequence[Shard], workers: int) -> None:
        """Parse the shards that are not in the cache. Each is kept as soon as it is done."""
        if pending := self.missing(shards):
            map_shards(self._parse, pending, workers, desc="Parsing shards")

    def spans(self, shard: Shard) -> list[np.ndarray]:
        column = pq.ParquetFile(self._path(shard)).read()["spans"]
        return [spans.reshape(-1, 3) for spans in column.to_numpy()]

    def core_seconds(self, shards: Sequence[Shard]) -> float:
        """What the shards took to parse, whenever that was."""
        return sum(float(pq.read_schema(self._path(shard)).metadata[b"seconds"]) for shard in set(shards))

    def _path(self, shard: Shard) -> Path:
        return self.folder / shard.path.name

    def _parse(self, shard: Shard) -> dict[str, Any]:
        start = time.process_time()
        spans = load_parser(self.parser_name).spans(shard.documents())
        table = pa.table(
            {"spans": pa.array([rows.ravel() for rows in spans], pa.list_(pa.int32()))},
            metadata={"seconds": str(time.process_time() - start)},
        )
        with atomically(self._path(shard)) as scratch:
            pq.write_table(table, scratch, compression="zstd")
        return {"key": [shard.key]}
