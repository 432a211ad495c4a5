"""From sources to a prepared data set: read, parse, build the vocabulary, pack."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from filelock import FileLock

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, PreparedRecord
from base_dacbert.errors import InputError
from base_dacbert.files.storage import atomically, digest, remove
from base_dacbert.flags.checks import warn_of_unused
from base_dacbert.launcher import join_processes
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.arguments import DataArguments
from preprocessing.corpus.shards import Corpus, Shard, read_corpus
from preprocessing.corpus.sources import find_sources

from .chunking import ParseCache
from .packing import Packer
from .prepared import SAMPLE_FOLDER, PreparedData, read_record
from .vocabulary import as_dacbert_tokenizer, load_tokenizer, tokenization_rules, train_wordpiece

logger = logging.getLogger(__name__)

SCRATCH = ".partial"
SPLITS = ("train", "validation")
LOWEST_ENGLISH_COVERAGE = 0.05  # prose has about 0.3


def prepare(args: DataArguments, to_parse: str = "all", output_dir: Path | None = None) -> PreparedData:
    """Prepare the data in `output_dir` or in the cache, doing only what has not been done before.

    Args:
        to_parse: `"all"`, `"nothing"`, or a `"sample"` that is kept beside the rows for a chunker to learn from.
    """
    check_request(args, output_dir)
    warn_of_unused_flags(args)
    join_processes()  # before anything that may hold one of them up
    sources = find_sources(args.train_file, args.hub_names, args, args.cache_path, args.streaming)
    parses = ParseCache.open(args.parser or DEFAULT_PARSER, args.cache_path, sources) if to_parse != "nothing" else None
    given = load_tokenizer(args.tokenizer_name) if args.tokenizer_name else None
    corpus = read_corpus(sources, args.cache_path, args.validation_split_percentage / 100, args.max_words, args.workers)

    fingerprint = fingerprint_of(args, corpus, parses, to_parse, given)
    folder = rows_folder(args, fingerprint, output_dir)
    if (folder / PREPARED_RECORD).exists():
        logger.info(f"Using the data already prepared in {folder}")
    else:
        _build(args, corpus, parses, to_parse == "sample", given, folder, fingerprint)
    read_record(folder, fingerprint)
    prepared = PreparedData.load(folder)
    chunks = prepared.record.chunks
    if chunks and min(chunks[name].coverage for name in ("SV", "POBJ")) < LOWEST_ENGLISH_COVERAGE:
        logger.warning("The text has far fewer subjects or prepositions than English prose. Is it English?")
    return prepared


def check_request(args: DataArguments, output_dir: Path | None) -> None:
    if not args.train_file and not args.dataset_name:
        raise InputError("no text to read: give --train_file or --dataset_name")
    if output_dir and (held := {path.name for path in output_dir.glob("*")}) and not held & {PREPARED_RECORD, SCRATCH}:
        raise InputError(f"--output_dir {output_dir} is not empty. Choose a new folder")


def warn_of_unused_flags(args: DataArguments) -> None:
    if args.tokenizer_name:
        warn_of_unused(args.given(), "vocab_size", "with --tokenizer_name")
    if not args.dataset_name:
        warn_of_unused(args.given(), "streaming", "without --dataset_name")


def fingerprint_of(args: DataArguments, corpus: Corpus, parses: ParseCache | None, to_parse: str, given: Any) -> str:
    return digest(
        PreparedRecord.FORMAT,
        [shard.key for shard in corpus.shards],
        tokenization_rules(given) if given else args.vocab_size,
        args.max_seq_length,
        float(args.validation_split_percentage),
        parses and (parses.folder.name, parses.parser_name),
        *([args.chunker_sample_words] if to_parse == "sample" else []),
    )


def rows_folder(args: DataArguments, fingerprint: str, output_dir: Path | None) -> Path:
    return output_dir.resolve() if output_dir else args.cache_path / "prepared" / fingerprint


def work_folder(args: DataArguments, fingerprint: str, folder: Path) -> Path:
    """For the tokenizer and the packed shards, until they are joined in `folder`."""
    return args.cache_path / "packing" / digest(fingerprint, str(folder))


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder inside `folder`, which may be a mount point, and move its files up, the record last."""
    scratch = folder / SCRATCH
    remove(scratch)  # what a killed command left
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == PREPARED_RECORD):
            remove(folder / path.name)
            path.replace(folder / path.name)
    finally:
        remove(scratch)


def _build(
    args: DataArguments,
    corpus: Corpus,
    parses: ParseCache | None,
    is_sampled: bool,
    given: Any,
    folder: Path,
    fingerprint: str,
) -> None:
    """Any number of processes may run this at once. They share the shards, and one does each step that is not split."""
    whole = dict.fromkeys(SPLITS, corpus)
    to_parse = corpus.sample(args.chunker_sample_words, args.cache_path) if is_sampled else whole
    shards = list(dict.fromkeys(shard for part in to_parse.values() for shard in part.shards))
    logger.info(f"Read {corpus.words:,} words in {corpus.documents:,} documents.")
    times = [time.monotonic()]
    if parses:
        parses.fill(shards, args.workers)
    times.append(time.monotonic())

    work = work_folder(args, fingerprint, folder)
    lock, is_finished = FileLock(args.cache_path / "locks" / digest(str(folder))), (folder / PREPARED_RECORD).exists
    of_rows = None if is_sampled else parses
    with lock:
        if is_finished():
            return
        tokenizer = _tokenizer(args, corpus, of_rows, given, work / "tokenizer")
    times.append(time.monotonic())

    packer = Packer(whole, tokenizer, of_rows, args.max_seq_length, work / "rows")
    sample_packer = Packer(to_parse, tokenizer, parses, args.max_seq_length, work / SAMPLE_FOLDER)
    try:
        for one in (packer, sample_packer) if is_sampled else (packer,):
            one.fill(args.workers, is_finished)
    except FileNotFoundError:
        if not is_finished():  # or else another process has joined the shards, and deleted them
            raise
    with lock:
        if is_finished():
            return
        with _filling(folder) as scratch:
            tokenizer.save_pretrained(scratch)
            record = {"fingerprint": fingerprint, **_describe(args, corpus, parses, shards)}
            record |= _save_rows(args, packer, scratch)
            if is_sampled:
                sample = _save_rows(args, sample_packer, scratch / SAMPLE_FOLDER)
                record |= {
                    "chunks": sample["chunks"],
                    "sample": {"words": to_parse["train"].words, "rows": sample["rows"]},
                }
            seconds = dict(zip(("parsing", "vocabulary", "packing"), np.diff([*times, time.monotonic()]), strict=True))
            PreparedRecord.model_validate(record | {"seconds": seconds}).write(scratch / PREPARED_RECORD)
        shutil.rmtree(work, ignore_errors=True)


def _tokenizer(
    args: DataArguments, corpus: Corpus, parses: ParseCache | None, given: Any, kept: Path
) -> DacbertTokenizer:
    if not kept.exists():
        if not given:
            logger.info(f"Training a vocabulary of {args.vocab_size:,} word pieces.")
        tokenizer = as_dacbert_tokenizer(
            given or train_wordpiece(corpus, args.vocab_size),
            parser=parses and parses.parser_name,
            trained_with_parser=parses and parses.identity,
            model_max_length=args.max_seq_length,
        )
        with atomically(kept) as scratch:
            tokenizer.save_pretrained(scratch)
    return DacbertTokenizer.from_pretrained(kept)


def _describe(args: DataArguments, corpus: Corpus, parses: ParseCache | None, parsed: list[Shard]) -> dict[str, Any]:
    hub_names = (name.partition(":") for name in args.hub_names)
    return {
        "files": list(map(public_name, args.train_file)),
        "datasets": [f"{public_name(path)}{colon}{config}" for path, colon, config in hub_names],
        "words": corpus.words,
        "documents": corpus.documents,
        "row_length": args.max_seq_length,
        "parser": parses and parses.identity,
        "parsing_core_seconds": parses.core_seconds(parsed) if parses else 0.0,
    }


def _save_rows(args: DataArguments, packer: Packer, folder: Path) -> dict[str, Any]:
    """Save both splits in `folder`, and return what the record says of them."""
    (train, train_counts), (validation, validation_counts) = map(packer.rows, SPLITS)
    if len(train) < 2:
        raise InputError(
            f"the corpus is too small: its {packer.parts['train'].words:,} words do not fill two rows of "
            f"{args.max_seq_length} tokens"
        )
    held_out_documents = int(validation_counts["documents"])
    if not len(validation):
        logger.warning("The corpus has too few documents to hold any out, so its last rows are held out.")
        cut = len(train) - max(1, round(len(train) * args.validation_split_percentage / 100))
        train, validation = train.select(range(cut)), train.select(range(cut, len(train)))
        held_out_documents = 0
    datasets.DatasetDict(train=train, validation=validation).save_to_disk(folder)

    counts = {name: count + validation_counts[name] for name, count in train_counts.items()}
    tokens = (len(train) + len(validation)) * args.max_seq_length
    return {
        "rows": {"train": len(train), "validation": len(validation)},
        "validation_documents": held_out_documents,
        "unpacked_tokens": int(counts["unpacked_tokens"]),
        "chunks": _chunk_statistics(counts, tokens) if packer.parses else None,
    }


def _chunk_statistics(counts: dict[str, np.ndarray], tokens: int) -> dict[str, dict[str, Any]]:
    statistics = {}
    for column, name in enumerate(AGREEMENT_TYPES):
        chunks = int(counts["chunks"][column])
        statistics[name] = {
            "count": chunks,
            "limit": MAX_CHUNK_LENGTHS[column],
            "within_limit": int(counts["within_limit"][column]) / chunks if chunks else None,
            "coverage": int(counts["covered_tokens"][column]) / tokens,
            "chunk_tokens_per_token": int(counts["chunk_tokens"][column]) / tokens,
        }
    return statistics
