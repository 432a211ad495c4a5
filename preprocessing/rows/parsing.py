"""Which shards are parsed and for what, and each one's chunks and trees, by characters.

These depend on no vocabulary or recipe, so every later run reuses them. The rule that finds chunks in a tree travels
with checkpoints, in modeling_dacbert/chunk_rules_dacbert.py.
"""

import io
import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value
from datasets.table import MemoryMappedTable

from base_dacbert.files.storage import checksum_path, digest, is_whole, keep_checksum
from modeling_dacbert.parsing_dacbert import Parser, ParserError, in_original, load_parser
from modeling_dacbert.tree_masks_dacbert import find_words
from preprocessing.arguments import DataArguments, parser_for
from preprocessing.corpus.documents import TREE_COLUMNS, Trees, require_chunks, tree_columns
from preprocessing.corpus.shard_work import finish_shards
from preprocessing.corpus.shards import Corpus, Shard
from preprocessing.corpus.sources import Source, sources_of

logger = logging.getLogger(__name__)

RULES_VERSION = 1  # raise it when the same parse would give other spans
TREES_VERSION = 1  # and this, when it would give other trees
OWN_TREES = "the corpus's own trees"
FEATURES = Features(spans=List(Value("int32")), seconds=Value("float32"))  # a document's share of its shard's time
WITH_TREES = Features(FEATURES | Features.from_arrow_schema(pa.schema(TREE_COLUMNS)))

_PREPOSITIONS = ("prep", "agent", "dative")
_COPULAS = frozenset({"be", "am", "is", "are", "was", "were", "been", "being", "'m", "'s", "'re"})

Parts = dict[str, Corpus]  # by split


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
    def open(
        cls,
        args: DataArguments,
        sources: Sequence[Source],
        held_out: Sequence[Source],
        for_chunks: bool,
        for_trees: bool,
    ) -> "ParseCache":
        """The parser is loaded only if it is needed. Where a training source has trees, those alone are the target."""
        treebanks = [source for source in sources if source.is_parsed]
        needs_parser = not all(source.is_parsed for source in (*sources, *held_out)) if for_chunks else not treebanks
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
        return shard.table() if shard.is_parsed else MemoryMappedTable.from_file(str(self._path(shard))).table

    def spans(self, shard: Shard) -> list[np.ndarray]:
        return [spans.reshape(-1, 3) for spans in self.table(shard)["spans"].to_numpy()]

    def trees(self, shard: Shard) -> list[Trees]:
        return list(map(Trees.from_cells, self.table(shard).select(list(TREE_COLUMNS)).to_pylist()))

    def parse(self, texts: Sequence[str]) -> dict[str, list]:
        """The columns of a cache entry, but for the time."""
        parser = _load_for_trees(self.parser_name) if self.keeps_trees else load_parser(self.parser_name)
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
        return sum(float(np.sum(self.table(shard)["seconds"])) for shard in shards if not shard.is_parsed)

    def _path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.key}.arrow"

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


@dataclass(frozen=True)
class ParsingPlan:
    args: DataArguments
    sources: Sequence[Source]
    held_out: Sequence[Source]  # that are named for validation
    chunks: str  # for "all" of the corpus, a "sample", or "nothing"
    with_trees: bool
    cache: ParseCache | None

    @classmethod
    def make(cls, args: DataArguments, chunks: str, with_trees: bool) -> "ParsingPlan":
        (sources, held_out), for_chunks = sources_of(args), chunks != "nothing"
        cache = ParseCache.open(args, sources, held_out, for_chunks, with_trees) if for_chunks or with_trees else None
        return cls(args, sources, held_out, chunks, with_trees, cache)

    @property
    def parses_trees(self) -> bool:
        """Whether the target comes from the parser, and not from the corpus's own trees."""
        return bool(self.cache and self.cache.keeps_trees)

    @property
    def source_of_trees(self) -> str:
        return self.cache.identity if self.cache and self.parses_trees else OWN_TREES

    @property
    def language(self) -> str | None:
        return self.args.language or (self.cache.language if self.cache and self.cache.language != "xx" else None)

    def check(self) -> None:
        if self.with_trees and not self.parses_trees:
            logger.info("The corpus's own trees are the target, so --parser and --syntax_sample_words add none.")
        if self.parses_trees and any(source.is_parsed for source in self.held_out):
            logger.warning(
                f"Validation is on the trees of --validation_file, and training on those of {self.source_of_trees}. "
                "Where their schemes differ, the validation scores are too low."
            )
        for source in (*self.sources, *self.held_out) if self.chunks != "nothing" else ():
            if source.is_parsed and isinstance(source.place, Path):
                require_chunks(source.place, source.flags)
        if self.chunks == "all" and self.cache and self.args.language not in (None, "en"):
            try:  # a corpus of treebanks is chunked without it
                load_parser(self.cache.parser_name)
            except ParserError as error:
                logger.warning(
                    f"The model will need a parser for new text, and {error}. With --chunker learned, it needs none."
                )

    def for_chunks(self, corpus: Corpus) -> Parts:
        if self.chunks == "sample":
            return corpus.sample(self.args.chunker_sample_words, self.args.cache_path)
        return corpus.splits() if self.chunks == "all" else {}

    def for_trees(self, corpus: Corpus) -> Parts:
        if not self.with_trees:
            return {}
        if not self.parses_trees:
            own, named = ([one for one in shards if one.is_parsed] for shards in (corpus.shards, corpus.validation))
            return replace(corpus, shards=own, validation=named).splits()
        if self.chunks == "all" or corpus.words <= self.args.syntax_sample_words:
            return corpus.splits()
        return corpus.sample(self.args.syntax_sample_words, self.args.cache_path)

    def foreseen(self, corpus: Corpus) -> tuple[list[Shard], list[Shard]]:
        """The training shards of `for_chunks` and of `for_trees`, found without reading or writing any."""
        if self.chunks == "all":
            chunked = parsed = corpus.shards
        else:
            chunked = corpus.spread(self.args.chunker_sample_words) if self.chunks == "sample" else []
            parsed = corpus.spread(self.args.syntax_sample_words)
        own = [shard for shard in corpus.shards if shard.is_parsed and self.with_trees]
        return chunked, parsed if self.parses_trees else own

    def signature(self, corpus: Corpus) -> list[object]:
        """Its part of the data's fingerprint."""
        cache = self.cache
        signature: list[object] = [cache and (cache.folder.name, cache.parser_name)]
        if self.chunks == "sample":
            signature.append(self.args.chunker_sample_words)
        if self.with_trees:
            own_trees = [shard.path.stem for shard in corpus.shards if shard.is_parsed]
            signature.append((self.chunks, own_trees or self.args.syntax_sample_words))
        return signature


def shards_of(*all_parts: Parts) -> list[Shard]:
    return list(dict.fromkeys(shard for parts in all_parts for part in parts.values() for shard in part.shards))


def with_content_heads(trees: Trees, text: str) -> Trees:
    """Hang prepositions and copulas from their content words, much as UD does, so a verb's arguments depend on it.

    spaCy's English trees go through the function word: "sat" -> "on" -> "mat". Those with other labels do not change.
    """
    heads, relations = (np.arange(len(trees.places)) + trees.places[:, 0]).tolist(), list(trees.relations)
    dependents = defaultdict(list)
    for word, head in enumerate(heads):
        dependents[head].append(word)

    prepositions = {word for word, relation in enumerate(relations) if relation in _PREPOSITIONS}
    for word, relation in enumerate(relations):  # the second "to" of "to Mary and to John"
        if relation == "conj" and heads[word] in prepositions:
            prepositions.add(word)
    existentials = {heads[word] for word, relation in enumerate(relations) if relation == "expl"}  # "there is"

    def promote(word: int, relation: str) -> None:
        """The word takes its head's place, relation and dependents, and the head hangs from it."""
        head, above = heads[word], heads[heads[word]]
        for other in dependents.pop(head):
            if heads[other] == head:
                heads[other] = word
                dependents[word].append(other)
        heads[word], relations[word] = word if above == head else above, relations[head]
        heads[head], relations[head] = word, relation
        dependents[heads[word]].append(word)
        dependents[word].append(head)

    for word, relation in enumerate(trees.relations):
        if relation in ("pobj", "pcomp"):
            while heads[word] in prepositions and relations[word] != "conj":  # "out of" has two
                prepositions.remove(heads[word])
                promote(word, "case")
    for word, relation in enumerate(trees.relations):
        head = heads[word]
        _, start, end = trees.places[head]
        is_copula = text[start:end].lower().replace("\u2019", "'") in _COPULAS and head not in existentials
        if relation in ("attr", "acomp") and head != word and is_copula:
            promote(word, "cop")
    to_heads = np.array(heads, dtype=np.int64) - np.arange(len(heads))
    return Trees(np.column_stack([to_heads, trees.places[:, 1:]]), relations, trees.classes)
