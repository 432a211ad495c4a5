"""Each shard's chunks and trees, by characters. They depend on no vocabulary or recipe, so every later run reuses them.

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

from base_dacbert.files.cache_entries import checksum_path, is_whole, keep_checksum
from base_dacbert.files.storage import digest
from modeling_dacbert.parsing_dacbert import Parser, in_original, load_parser
from modeling_dacbert.tree_masks_dacbert import find_words
from preprocessing.arguments import DataArguments
from preprocessing.corpus.shard_work import finish_shards
from preprocessing.corpus.shards import Shard, read_spans
from preprocessing.corpus.sources import Source
from preprocessing.corpus.trees import TREE_COLUMNS, Trees, read_trees, tree_columns
from preprocessing.languages import parser_for

from .content_heads import with_content_heads

RULES_VERSION = 1  # raise it when the same parse would give other spans
TREES_VERSION = 1  # and this, when it would give other trees
OWN_TREES = "the corpus's own trees"
FEATURES = Features(spans=List(Value("int32")), seconds=Value("float32"))  # a document's share of its shard's time
WITH_TREES = Features(FEATURES | Features.from_arrow_schema(pa.schema(TREE_COLUMNS)))


@cache
def _load_for_trees(name: str) -> Parser:
    return Parser(name, with_tags=True)


@cache
def parser_key(parser: Parser) -> str:
    """Changes with the parser's weights too, since people retrain one without renaming it."""
    return digest(parser.identity, parser.weights().hex(), RULES_VERSION)


@dataclass(frozen=True)
class ParseCache:
    parser_name: str
    identity: str
    folder: Path
    language: str | None = None  # the parser's, if it is used
    keeps_trees: bool = False  # the parser's, beside their chunks

    @classmethod
    def open(cls, args: DataArguments, sources: Sequence[Source], for_chunks: bool, for_trees: bool) -> "ParseCache":
        """The parser is loaded only if it is needed. Where some source has trees, those alone are the target."""
        treebanks = [source for source in sources if source.is_parsed]
        needs_parser = len(treebanks) < len(sources) if for_chunks else not treebanks
        name = args.parser or parser_for(args.language, needs_parser)
        if Path(name).is_dir():  # the tokenizer keeps the name, and may be loaded from anywhere
            name = str(Path(name).resolve())
        if not needs_parser:
            return cls(name, OWN_TREES, args.cache_path / "chunks" / "given")
        keeps_trees = for_trees and not treebanks
        parser = _load_for_trees(name) if keeps_trees else load_parser(name)
        if for_chunks:
            parser.require_chunks()
        args.check_language(parser)
        identity = f"{parser.identity} and {OWN_TREES}" if treebanks else parser.identity
        key = f"{parser_key(parser)}-trees{TREES_VERSION}" if keeps_trees else parser_key(parser)
        return cls(name, identity, args.cache_path / "chunks" / key, parser.language, keeps_trees)

    @property
    def parser(self) -> Parser:
        return _load_for_trees(self.parser_name) if self.keeps_trees else load_parser(self.parser_name)

    def has(self, shard: Shard) -> bool:
        """Not if its file is damaged. One whose command ended before it kept the checksum need only open."""
        path = self._path(shard)
        if shard.is_parsed or checksum_path(path).exists():
            return shard.is_parsed or is_whole(path)
        with suppress(OSError, pa.ArrowException):
            table = MemoryMappedTable.from_file(str(path))
            table.validate(full=True)
            return len(table) > 0
        return False

    def fill(self, shards: Sequence[Shard], workers: int) -> None:
        """Parse the shards that are not in the cache. Each is kept as soon as it is done."""
        finish_shards(self._map, self.has, shards, workers, "Parsing shards")

    def table(self, shard: Shard) -> pa.Table:
        return shard.table() if shard.is_parsed else self._chunks(shard).data.table

    def spans(self, shard: Shard) -> list[np.ndarray]:
        return read_spans(self.table(shard))

    def trees(self, shard: Shard) -> list[Trees]:
        return read_trees(self.table(shard))

    def parse(self, texts: Sequence[str]) -> dict[str, list]:
        """The columns of a cache entry, but for the time."""
        parser = self.parser
        if not self.keeps_trees:
            return {"spans": [rows.ravel() for rows in parser.spans(texts)]}
        spans: list[list[int]] = [[] for _ in texts]
        trees: list[list[Trees]] = [[] for _ in texts]
        for number, doc, origin in parser.parses(texts):
            if parser.find_chunks:
                spans[number] += in_original(parser.find_chunks(doc), origin).ravel().tolist()
            relations, classes = [word.dep_.lower() for word in doc], [word.tag_ or word.pos_ for word in doc]
            trees[number].append(Trees(in_original(find_words(doc), origin), relations, classes))
        return {"spans": spans, **tree_columns(map(with_content_heads, map(Trees.joined, trees), texts))}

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
                features=WITH_TREES if self.keeps_trees else FEATURES,
                new_fingerprint=digest(shard.key, self.folder.name),  # a spaCy pipeline hashes differently each time
                cache_file_name=str(self._path(shard)),
                load_from_cache_file=self.has(shard),
            )
        keep_checksum(self._path(shard))

    def _chunk(self, documents: Mapping[str, list[str]]) -> dict[str, list]:
        start, texts = time.process_time(), documents["text"]
        return self.parse(texts) | {"seconds": [(time.process_time() - start) / len(texts)] * len(texts)}
