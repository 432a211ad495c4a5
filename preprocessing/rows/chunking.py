"""Each shard's chunks, as character spans. They depend on no vocabulary or recipe, so every later run reuses them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from base_dacbert.files.storage import atomically, digest
from modeling_dacbert.parsing_dacbert import load_parser
from preprocessing.corpus.shards import Shard, read_spans
from preprocessing.corpus.sources import Source

from .shard_work import finish_shards

RULES_VERSION = 1  # raise it when the same parse would give other spans
OWN_TREES = "the corpus's own trees"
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
    def open(cls, parser_name: str, cache_dir: Path, sources: Sequence[Source]) -> "ParseCache":
        """The parser is loaded only if some source has no trees of its own."""
        if Path(parser_name).is_dir():  # the tokenizer keeps the name, and may be loaded from anywhere
            parser_name = str(Path(parser_name).resolve())
        if all(source.is_parsed for source in sources):
            return cls(parser_name, OWN_TREES, cache_dir / "chunks" / "given")
        identities = [load_parser(parser_name).identity, *{OWN_TREES for source in sources if source.is_parsed}]
        return cls(parser_name, " and ".join(identities), cache_dir / "chunks" / parser_key(parser_name))

    def has(self, shard: Shard) -> bool:
        return shard.is_parsed or (self._path(shard).exists() and self._path(shard).stat().st_size > 0)

    def words_per_second(self, shard: Shard) -> float:
        """This machine's rate on one core, from a short trial."""
        text = "\n\n".join(shard.documents())[:TRIAL_CHARS]
        start = time.perf_counter()
        load_parser(self.parser_name).spans([text])
        return len(text.split()) / (time.perf_counter() - start)

    def fill(self, shards: Sequence[Shard], workers: int) -> None:
        """Parse the shards that are not in the cache. Each is kept as soon as it is done."""
        finish_shards(self._parse, self.has, shards, self.folder / ".locks", workers, "Parsing shards")

    def spans(self, shard: Shard) -> list[np.ndarray]:
        return read_spans(pq.ParquetFile(shard.path if shard.is_parsed else self._path(shard)).read(["spans"]))

    def core_seconds(self, shards: Sequence[Shard]) -> float:
        """What the shards took to parse, whenever that was."""
        paths = {self._path(shard) for shard in shards if not shard.is_parsed}
        return sum(float(pq.read_schema(path).metadata[b"seconds"]) for path in sorted(paths))

    def _path(self, shard: Shard) -> Path:
        return self.folder / shard.path.name

    def _parse(self, shard: Shard) -> None:
        start = time.process_time()
        spans = load_parser(self.parser_name).spans(shard.documents())
        table = pa.table(
            {"spans": pa.array([rows.ravel() for rows in spans], pa.list_(pa.int32()))},
            metadata={"seconds": str(time.process_time() - start)},
        )
        with atomically(self._path(shard)) as scratch:
            pq.write_table(table, scratch, compression="zstd")
