"""Which parts of a corpus are parsed, and for what: DACBERT's chunks, a chunker to learn from, or trees as a target."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modeling_dacbert.parsing_dacbert import ParserError, load_parser
from preprocessing.arguments import DataArguments
from preprocessing.corpus.parsed_text import require_chunks
from preprocessing.corpus.shards import Corpus, Shard
from preprocessing.corpus.sources import Source

from .parse_cache import OWN_TREES, ParseCache

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation")

Parts = dict[str, Corpus]  # by split


@dataclass(frozen=True)
class ParsingPlan:
    args: DataArguments
    sources: Sequence[Source]
    chunks: str  # for "all" of the corpus, a "sample", or "nothing"
    with_trees: bool
    cache: ParseCache | None

    @classmethod
    def make(cls, args: DataArguments, sources: Sequence[Source], chunks: str, with_trees: bool) -> "ParsingPlan":
        for_chunks = chunks != "nothing"
        cache = ParseCache.open(args, sources, for_chunks, with_trees) if for_chunks or with_trees else None
        return cls(args, sources, chunks, with_trees, cache)

    @property
    def parses_trees(self) -> bool:
        """Whether the target comes from the parser, and not from the corpus's own trees."""
        return bool(self.cache and self.cache.keeps_trees)

    @property
    def source_of_trees(self) -> str:
        return self.cache.identity if self.cache and self.parses_trees else OWN_TREES

    @property
    def language(self) -> str | None:
        return self.args.language or (self.cache.language if self.cache else None)

    def check(self) -> None:
        if self.with_trees and not self.parses_trees:
            logger.info("The corpus's own trees are the target, so --parser and --syntax_sample_words add none.")
        for source in self.sources if self.chunks != "nothing" else ():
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
        return dict.fromkeys(SPLITS, corpus) if self.chunks == "all" else {}

    def for_trees(self, corpus: Corpus) -> Parts:
        if not self.with_trees:
            return {}
        if not self.parses_trees:
            return dict.fromkeys(SPLITS, replace(corpus, shards=[shard for shard in corpus.shards if shard.is_parsed]))
        if self.chunks == "all" or corpus.words <= self.args.syntax_sample_words:
            return dict.fromkeys(SPLITS, corpus)
        return corpus.sample(self.args.syntax_sample_words, self.args.cache_path)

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
