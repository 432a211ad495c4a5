"""From the amount of text and this machine's rates to rows, seconds and bytes."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from base_dacbert.checkpoints.run_record import ParsedSample, RowCounts
from base_dacbert.files.disk import size_of
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from preprocessing.arguments import DataArguments
from preprocessing.corpus import shards
from preprocessing.corpus.sampling import Survey, count_words

from .parsing_plan import ParsingPlan
from .rates import Rates, parsing_seconds
from .vocabulary import MAX_SAMPLE_WORDS

PARSE_BYTES_PER_WORD = 3.7  # three 32-bit numbers for each chunk
TREE_BYTES_PER_WORD = 32  # three such numbers and two labels for each word and mark
TREE_BYTES_PER_TOKEN = 8  # its id and three 16-bit numbers
TOKENIZER_BYTES_PER_PIECE = 22
SECONDS_TO_SAVE = 0.3  # the tokenizer, and the rows' first files
COPIED_BYTES_PER_SECOND = 100e6  # in joining the packed shards; only a write could measure it
WORKER_BYTES_PER_CHAR = 100  # of the shard that it packs
PARSER_BYTES = 150e6  # that a worker adds to what it shares with its command
VOCABULARY_BYTES_PER_ROOT_WORD = 80e3  # the trainer holds the distinct words, which grow as the square root


def row_bytes(rows: RowCounts, sample: ParsedSample | None, row_length: int, vocab_size: int, has_chunks: bool) -> int:
    """Of a prepared folder. Chunks are in the sample alone, if there is one."""
    id_bytes, count = 2 if vocab_size <= 2**16 else 4, rows.train + rows.validation
    in_sample = sample.rows.train + sample.rows.validation if sample else 0
    chunked = (in_sample or count) if has_chunks else 0
    per_place = (count + in_sample) * id_bytes + chunked * len(AGREEMENT_TYPES)
    return per_place * row_length + vocab_size * TOKENIZER_BYTES_PER_PIECE


def tree_bytes(rows: RowCounts | None, row_length: int) -> int:
    return (rows.train + rows.validation) * row_length * TREE_BYTES_PER_TOKEN if rows else 0


@dataclass(frozen=True)
class Costs:
    """Of what `prepare` has still to do."""

    args: DataArguments
    text: Survey
    rates: Rates
    parsing: ParsingPlan
    processes: int
    corpus: shards.Corpus | None  # if the text is read
    unfinished: Path  # what a stopped command left: the parts of the text or, once that is read, the packed shards

    @property
    def rows(self) -> RowCounts:
        return self._rows(self.text.words, self.text.words * self._held_out)

    @cached_property
    def sample(self) -> ParsedSample | None:
        """It is made of whole shards, and has one more for validation."""
        if self.parsing.chunks != "sample":
            return None
        words = self._in_whole_shards(self.args.chunker_sample_words)
        return ParsedSample(words=round(words), rows=self._rows(words, self._validation_shard_words))

    @property
    def tree_rows(self) -> RowCounts | None:
        return self._rows(self._tree_words, self._tree_words * self._held_out) if self.parsing.with_trees else None

    @cached_property
    def words_to_parse(self) -> int:
        parses, words = (
            self.parsing.cache,
            max(self._chunked_words, self._tree_words if self.parsing.parses_trees else 0),
        )
        if parses and words and self.corpus:
            chosen = self.corpus.spread(words - (self._validation_shard_words if words < self.text.words else 0))
            missing = sum(shard.words for shard in chosen if not parses.has(shard))
            return round(words * missing / sum(shard.words for shard in chosen))
        return round(words * (1 - self.text.parsed_words / self.text.words))

    @cached_property
    def parsing_core_seconds(self) -> float:
        if not self.parsing.cache or not self.words_to_parse:
            return 0
        return parsing_seconds(self.parsing.cache, self.text.documents, self.words_to_parse)

    @property
    def parsing_cores(self) -> int:
        return min(self._cores, max(1, math.ceil(self.words_to_parse / self.text.words * self._shard_count)))

    @property
    def seconds(self) -> float:
        text, rates = self.text, self.rates
        reading = max(text.seconds / self.args.workers, text.serial_seconds) * (1 - self._share_read)
        storing = 0 if self.corpus else text.words * rates.storing_seconds / self._workers
        encoding = rates.encoding_core_seconds if self._workers > 1 else rates.encoding_seconds
        packed_words = text.words + (self._chunked_words if self.sample else 0) + self._tree_words
        packing = packed_words * (encoding + rates.packing_seconds)
        packing += (self._chunked_words + self._tree_words) * rates.chunk_packing_seconds
        return (
            reading
            + storing
            + self.parsing_core_seconds / self.parsing_cores
            + (rates.vocabulary_seconds if self._trains_vocabulary else 0)
            + packing * (1 - self._share_packed) / self._cores
            + self._row_bytes / COPIED_BYTES_PER_SECOND
            + SECONDS_TO_SAVE
        )

    @property
    def memory(self) -> int:
        shard_chars = min(shards.SHARD_CHARS, self.text.words * self.rates.chars)
        of_workers = self._workers * (
            WORKER_BYTES_PER_CHAR * shard_chars + (PARSER_BYTES if self.words_to_parse else 0)
        )
        of_vocabulary = VOCABULARY_BYTES_PER_ROOT_WORD * math.sqrt(min(self.text.words, MAX_SAMPLE_WORDS))
        return round(max(of_workers, of_vocabulary if self._trains_vocabulary else 0))

    def disk(self, output_dir: Path | None) -> dict[Path, int]:
        """The peak is when the packed shards are joined. The parts of the text are gone by then."""
        per_parsed_word = PARSE_BYTES_PER_WORD + (TREE_BYTES_PER_WORD if self.parsing.parses_trees else 0)
        in_cache = self._row_bytes * (1 - self._share_packed) + self.words_to_parse * per_parsed_word
        in_cache += 0 if self.corpus else self._text_bytes * (1 - self._share_read)
        disk = {self.args.cache_path: round(in_cache)}
        rows_in = output_dir or self.args.cache_path
        return disk | {rows_in: disk.get(rows_in, 0) + self._row_bytes}

    def _rows(self, words: float, validation_words: float) -> RowCounts:
        per_word = self.rates.tokens / (self.args.max_seq_length - 1)
        train, validation = int(words * (1 - self._held_out) * per_word), int(validation_words * per_word)
        return RowCounts(train=max(1, train), validation=max(1, validation))

    @cached_property
    def _held_out(self) -> float:
        most_words = shards.MAX_VALIDATION_DOCUMENTS * count_words(self.text.documents) / len(self.text.documents)
        return min(self.args.validation_split_percentage / 100, most_words / self.text.words)

    @property
    def _validation_shard_words(self) -> float:
        return min(self.text.words * self._held_out, shards.SHARD_CHARS / self.rates.chars)

    @property
    def _chunked_words(self) -> float:
        if self.sample:
            return self.sample.words + self._validation_shard_words
        return self.text.words if self.parsing.chunks == "all" else 0

    @cached_property
    def _tree_words(self) -> float:
        if not self.parsing.parses_trees:
            return self.text.parsed_words if self.parsing.with_trees else 0
        return self.text.words if self.parsing.chunks == "all" else self._in_whole_shards(self.args.syntax_sample_words)

    def _in_whole_shards(self, words: int) -> float:
        if self.corpus:
            return sum(shard.words for shard in self.corpus.spread(words))
        typical = self.text.words / self._shard_count
        return min(self.text.words, math.ceil(words / typical) * typical)

    @cached_property
    def _shard_count(self) -> int:
        """A long file ends its shard, and short ones share theirs."""
        if self.corpus:
            return len(self.corpus.shards)
        sizes = [words * self.rates.chars for words in self.text.words_by_source]
        long = sum(math.ceil(size / shards.SHARD_CHARS) for size in sizes if size >= shards.MIN_SHARD_CHARS)
        return long + math.ceil(sum(size for size in sizes if size < shards.MIN_SHARD_CHARS) / shards.MIN_SHARD_CHARS)

    @property
    def _workers(self) -> int:
        return min(self.args.workers, self._shard_count)

    @property
    def _cores(self) -> int:
        return min(self.args.workers * self.processes, self._shard_count)

    @property
    def _text_bytes(self) -> float:
        return self.text.words * self.rates.text_bytes + self.text.parsed_words * PARSE_BYTES_PER_WORD

    @property
    def _row_bytes(self) -> int:
        length, has_chunks = self.args.max_seq_length, self.parsing.chunks != "nothing"
        of_trees = tree_bytes(self.tree_rows, length)
        return row_bytes(self.rows, self.sample, length, self.rates.vocab_size, has_chunks) + of_trees

    @cached_property
    def _share_read(self) -> float:
        return 1 if self.corpus else min(1, size_of(self.unfinished) / self._text_bytes)

    @cached_property
    def _share_packed(self) -> float:
        return min(1, size_of(self.unfinished) / self._row_bytes) if self.corpus else 0

    @property
    def _trains_vocabulary(self) -> bool:
        return not self.args.tokenizer_name and not (self.unfinished / "tokenizer").exists()
