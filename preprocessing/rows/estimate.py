"""What preparing the data will give and cost, told before any work. Nothing here writes."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from transformers import PreTrainedTokenizerFast

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, ParsedSample, PreparedRecord, RowCounts
from base_dacbert.errors import InputError
from base_dacbert.files.disk import size_of
from base_dacbert.launcher import join_processes
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER
from preprocessing.arguments import DataArguments
from preprocessing.corpus import shards
from preprocessing.corpus.sampling import FILES_SAMPLED, SAMPLE_CHARS, Survey, count_words, spread, survey
from preprocessing.corpus.shards import Corpus, empty_corpus, stored_corpus
from preprocessing.corpus.sources import Source, find_sources
from preprocessing.hub_datasets import HubDataset

from .chunking import ParseCache
from .prepare import check_request, fingerprint_of, rows_folder, warn_of_unused_flags, work_folder
from .prepared import read_record
from .trial import Rates, measure_rates, parsing_seconds
from .vocabulary import MAX_SAMPLE_WORDS, load_tokenizer

PARSE_BYTES_PER_WORD = 3.7  # three 32-bit numbers for each chunk
TOKENIZER_BYTES_PER_PIECE = 22
SECONDS_TO_SAVE = 0.3  # the tokenizer, and the rows' first files
COPIED_BYTES_PER_SECOND = 100e6  # in joining the packed shards; only a write could measure it
WORKER_BYTES_PER_CHAR = 100  # of the shard that it packs
PARSER_BYTES = 150e6  # that a worker adds to what it shares with its command
VOCABULARY_BYTES_PER_ROOT_WORD = 80e3  # the trainer holds the distinct words, which grow as the square root


@dataclass(frozen=True)
class Estimate:
    rows: RowCounts
    sample: ParsedSample | None
    row_length: int
    vocab_size: int
    words: int
    seconds: float = 0  # of all that is still to do, but for downloads
    memory: int = 0  # bytes at the peak, beyond what this process holds
    disk: dict[Path, int] = field(default_factory=dict)  # bytes still to be written at the peak, by folder
    words_to_parse: int = 0
    parsing_core_seconds: float = 0
    parsing_cores: int = 1
    downloads: bool = False

    def lines(self) -> dict[str, str]:
        rows, about = self.rows.train + self.rows.validation, "about " if self.seconds else ""
        lines = {
            "data": f"{about}{self.words:,} words: {self.rows.train:,} training and {self.rows.validation:,} "
            f"validation rows, {rows * self.row_length:,} tokens",
            "preparing": f"about {_duration(self.seconds)}" if self.seconds else "is finished",
        }
        if self.downloads:
            lines["preparing"] += ", and the download comes on top"
        if self.words_to_parse:
            lines["parsing"] = (
                f"about {_duration(self.parsing_core_seconds / self.parsing_cores)} of that, for "
                f"{self.words_to_parse:,} words on {self.parsing_cores} core(s): "
                f"{float(f'{self.parsing_core_seconds / 3600:.2g}'):g} core-hours"
            )
        return lines


def estimate_of_prepared(name: str) -> Estimate:
    """Of a folder, or of a data set on the Hub, whose rows are not fetched."""
    if (folder := Path(name).expanduser()).exists():
        return _exact(read_record(folder), folder / "tokenizer.json")
    with tempfile.TemporaryDirectory() as scratch:
        files, is_cached = [], True
        for file in (PREPARED_RECORD, "tokenizer.json"):
            cached = try_to_load_from_cache(name, file, repo_type="dataset") if name.count("/") < 2 else None
            is_cached = is_cached and isinstance(cached, str)
            try:
                found = cached or hf_hub_download(name, file, repo_type="dataset", cache_dir=scratch)
                files.append(Path(found))
            except Exception as error:  # the Hub client and its HTTP library raise their own
                message = f"{name} is neither a folder nor a prepared data set within reach on the Hub"
                raise InputError(message) from error
        record = PreparedRecord.read(files[0])
        exact = _exact(record, files[1])
    size = _row_bytes(exact, bool(record.chunks)) - (size_of(files[0].parent) if is_cached else 0)
    return replace(exact, disk={Path(constants.HF_HUB_CACHE): size}, downloads=True) if size > 0 else exact


def estimate(args: DataArguments, to_parse: str, output_dir: Path | None = None, warns: bool = False) -> Estimate:
    """For `prepare` with the same arguments. What the cache holds counts as done.

    Args:
        warns: Give the warnings that `prepare` would, for a dry run.
    """
    check_request(args, output_dir)
    if warns:
        warn_of_unused_flags(args)
    _, processes = join_processes()
    with tempfile.TemporaryDirectory() as scratch, _muted(not warns):  # `datasets` makes a lock to look a name up
        sources = find_sources(
            args.train_file,
            args.hub_names,
            args.text_column_name,
            args.cache_path,
            args.streaming,
            args.encoding,
            hub_cache=scratch,
        )
        given = load_tokenizer(args.tokenizer_name) if args.tokenizer_name else None
        corpus = stored_corpus(sources, args.cache_path, args.validation_split_percentage / 100, args.max_words)
        text = _survey_of(corpus, sources) if corpus else survey(sources, args.max_words or math.inf)
        downloads = {} if corpus else _downloads(sources, text, Path(scratch))
    parser_name = args.parser or DEFAULT_PARSER
    parses = ParseCache.open(parser_name, args.cache_path, text.sampled) if to_parse != "nothing" else None
    if not count_words(text.documents):
        raise empty_corpus(sources)

    work = None
    if corpus:
        fingerprint = fingerprint_of(args, corpus, parses, to_parse, given)
        folder = rows_folder(args, fingerprint, output_dir)
        if (folder / PREPARED_RECORD).exists():
            return _exact(read_record(folder, fingerprint), folder / "tokenizer.json")
        work = work_folder(args, fingerprint, folder)
    rates = measure_rates(text.documents, text.words, given, args.vocab_size, args.max_seq_length)
    shard_words = min(text.words, shards.SHARD_CHARS / rates.chars)
    count = len(corpus.shards) if corpus else _count_shards(text, rates)
    workers = min(args.workers, count)
    cores = min(args.workers * processes, count)

    held_out = min(args.validation_split_percentage / 100, _most_held_out(text))
    rows = _rows(text.words * (1 - held_out), text.words * held_out, rates, args.max_seq_length)
    sample, chunked, pending = None, 0.0, 0.0
    if parses:
        chosen = corpus and (corpus.spread(args.chunker_sample_words) if to_parse == "sample" else corpus.shards)
        chunked = text.words
        if to_parse == "sample":  # it is made of whole shards, and has one more for validation
            whole_shards = math.ceil(args.chunker_sample_words / text.words * count) * text.words / count
            words = sum(shard.words for shard in chosen) if chosen else min(text.words, whole_shards)
            validation = min(text.words * held_out, shard_words)
            sample_rows = _rows(words * (1 - held_out), validation, rates, args.max_seq_length)
            sample, chunked = ParsedSample(words=round(words), rows=sample_rows), words + validation
        missing = 1 - text.parsed_words / text.words
        if chosen:
            missing = sum(one.words for one in chosen if not parses.has(one)) / sum(one.words for one in chosen)
        pending = chunked * missing
    core_seconds = parsing_seconds(parses.parser_name, text.documents, pending) if parses and pending >= 1 else 0.0
    parsing_cores = min(cores, max(1, math.ceil(pending / text.words * count)))
    found = Estimate(rows, sample, args.max_seq_length, rates.vocab_size, round(text.words))

    row_bytes = _row_bytes(found, bool(parses))
    unpacked = max(0.0, 1 - size_of(work) / row_bytes) if work else 1.0
    has_vocabulary = bool(given or (work and (work / "tokenizer").exists()))
    packed_words = text.words + (chunked if sample else 0)
    packing = packed_words * (rates.encoding_seconds + rates.packing_seconds) + chunked * rates.chunk_packing_seconds
    seconds = core_seconds / parsing_cores + unpacked * packing / cores
    seconds += SECONDS_TO_SAVE + row_bytes / COPIED_BYTES_PER_SECOND
    seconds += 0 if has_vocabulary else rates.vocabulary_seconds
    seconds += 0 if corpus else text.seconds + text.words * rates.storing_seconds

    of_workers = workers * (WORKER_BYTES_PER_CHAR * shard_words * rates.chars + (PARSER_BYTES if pending else 0))
    of_vocabulary = VOCABULARY_BYTES_PER_ROOT_WORD * math.sqrt(min(text.words, MAX_SAMPLE_WORDS))
    in_cache = unpacked * row_bytes + pending * PARSE_BYTES_PER_WORD
    in_cache += 0 if corpus else text.words * rates.text_bytes + text.parsed_words * PARSE_BYTES_PER_WORD
    disk = downloads | {args.cache_path: round(in_cache)}
    rows_in = output_dir or args.cache_path
    disk[rows_in] = disk.get(rows_in, 0) + row_bytes
    return replace(
        found,
        seconds=seconds,
        memory=round(max(of_workers, 0 if has_vocabulary else of_vocabulary)),
        disk=disk,
        words_to_parse=round(pending),
        parsing_core_seconds=core_seconds,
        parsing_cores=parsing_cores,
        downloads=bool(downloads),
    )


def _exact(record: PreparedRecord, tokenizer_file: Path) -> Estimate:
    try:
        vocab_size = len(PreTrainedTokenizerFast(tokenizer_file=str(tokenizer_file)))
    except Exception as error:  # `tokenizers` raises no narrower kind
        raise InputError(f"the prepared data set {tokenizer_file.parent} is damaged: {error}") from error
    return Estimate(record.rows, record.sample, record.row_length, vocab_size, record.words)


@contextmanager
def _muted(is_muted: bool) -> Iterator[None]:
    """Keep back what the search for sources says, which `prepare` will say again."""

    def passes(_: logging.LogRecord) -> bool:
        return not is_muted

    logger = logging.getLogger(find_sources.__module__)
    logger.addFilter(passes)
    try:
        yield
    finally:
        logger.removeFilter(passes)


def _survey_of(corpus: Corpus, sources: list[Source]) -> Survey:
    """Of text that is already read."""
    picks = dict.fromkeys(spread([shard.words for shard in corpus.shards], FILES_SAMPLED))
    documents = []
    for place in picks:
        room = SAMPLE_CHARS // len(picks)
        for document in corpus.shards[place].table()["text"].to_pylist():
            documents += [document[:room]] if room > 0 else []
            room -= len(document)
    parsed = sum(shard.words for shard in corpus.shards if shard.is_parsed)
    plain = next((source for source in sources if parsed < corpus.words and not source.is_parsed), None)
    return Survey(corpus.words, parsed, 0, documents, [plain] if plain else [])


def _downloads(sources: list[Source], text: Survey, scratch: Path) -> dict[Path, int]:
    disk: dict[Path, int] = {}
    for source in sources:
        if isinstance(source.place, HubDataset):
            for folder, size in source.place.bytes_to_fetch(scratch).items():
                disk[folder] = disk.get(folder, 0) + size
    return disk


def _count_shards(text: Survey, rates: Rates) -> int:
    """A long file ends its shard, and short ones share theirs."""
    sizes = [words * rates.chars for words in text.words_in.values()]
    long = sum(math.ceil(size / shards.SHARD_CHARS) for size in sizes if size >= shards.MIN_SHARD_CHARS)
    return long + math.ceil(sum(size for size in sizes if size < shards.MIN_SHARD_CHARS) / shards.MIN_SHARD_CHARS)


def _most_held_out(text: Survey) -> float:
    return shards.MAX_VALIDATION_DOCUMENTS * count_words(text.documents) / len(text.documents) / text.words


def _rows(train_words: float, validation_words: float, rates: Rates, row_length: int) -> RowCounts:
    train, validation = (int(words * rates.tokens / (row_length - 1)) for words in (train_words, validation_words))
    return RowCounts(train=max(1, train), validation=max(1, validation))


def _row_bytes(data: Estimate, has_chunks: bool) -> int:
    def tokens(rows: RowCounts) -> int:
        return (rows.train + rows.validation) * data.row_length

    id_bytes = 2 if data.vocab_size <= 2**16 else 4
    size = tokens(data.rows) * id_bytes + data.vocab_size * TOKENIZER_BYTES_PER_PIECE
    if data.sample:
        return size + tokens(data.sample.rows) * (id_bytes + len(AGREEMENT_TYPES))
    return size + (tokens(data.rows) * len(AGREEMENT_TYPES) if has_chunks else 0)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
