"""From sources to a prepared data set: read, parse, build the vocabulary, pack."""

import logging
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, PreparedRecord
from base_dacbert.errors import InputError
from base_dacbert.files.saved_files import (
    changed_file,
    checksums_below,
    foreign_names,
    read_list,
    remove_saved,
    saving_into,
    write_list,
)
from base_dacbert.files.storage import atomically, digest, remove
from base_dacbert.flags.checks import warn_of_unused
from base_dacbert.launcher import join_processes
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.arguments import DataArguments
from preprocessing.corpus.shards import Corpus, Shard, read_corpus
from preprocessing.corpus.sources import find_sources

from .packing import Packer
from .parse_cache import ParseCache
from .parsing_plan import SPLITS, ParsingPlan, shards_of
from .prepared import SAMPLE_FOLDER, TREES_FOLDER, PreparedData, read_record
from .saving import save_rows
from .text_warnings import warn_of_odd_text
from .tree_targets import TreeTargets
from .vocabulary import as_dacbert_tokenizer, load_tokenizer, save_without_code, tokenization_rules, train_wordpiece

logger = logging.getLogger(__name__)

EARLIER_SCRATCH = ".partial"  # what a killed command of the first release left
ROWS_VERSION = 1  # in the fingerprint, by which stored runs know their data


def prepare(
    args: DataArguments, to_parse: str = "all", output_dir: Path | None = None, with_trees: bool = False
) -> PreparedData:
    """Prepare the data in `output_dir` or in the cache, doing only what has not been done before.

    Args:
        to_parse: For chunks: `"all"`, `"nothing"`, or a `"sample"` that is kept beside the rows for a chunker.
        with_trees: Also keep rows whose trees are a target.
    """
    check_request(args, output_dir)
    warn_of_unused_flags(args)
    join_processes()  # before anything that may hold one of them up
    sources = find_sources(args.train_file, args.hub_names, args, args.cache_path, args.streaming)
    parsing = ParsingPlan.make(args, sources, to_parse, with_trees)
    given = load_tokenizer(args.tokenizer_name) if args.tokenizer_name else None
    corpus = read_corpus(sources, args.cache_path, args.validation_split_percentage / 100, args.max_words, args.workers)
    warn_of_odd_text(corpus.spread(1)[0].documents(), parsing, given)

    fingerprint = fingerprint_of(args, corpus, parsing, given)
    folder = rows_folder(args, fingerprint, output_dir)
    if is_prepared(folder, fingerprint, output_dir):
        logger.info(f"Using the data already prepared in {folder}")
    else:
        _discard_if_damaged(args, folder, fingerprint, output_dir)
        _build(args, corpus, parsing, given, folder, fingerprint)
    read_record(folder, fingerprint)
    return PreparedData.load(folder)


def check_request(args: DataArguments, output_dir: Path | None) -> None:
    if not args.train_file and not args.dataset_name:
        raise InputError("no text to read: give --train_file or --dataset_name")
    if output_dir and (held := foreign_names(output_dir)) and PREPARED_RECORD not in held:
        raise InputError(f"--output_dir {output_dir} is not empty: it holds {min(held)}. Choose a new folder")


def warn_of_unused_flags(args: DataArguments) -> None:
    if args.tokenizer_name:
        warn_of_unused(args.given(), "vocab_size|cased", "with --tokenizer_name")
    if not args.dataset_name:
        warn_of_unused(args.given(), "streaming", "without --dataset_name")


def fingerprint_of(args: DataArguments, corpus: Corpus, parsing: ParsingPlan, given: Any) -> str:
    return digest(
        ROWS_VERSION,
        [shard.key for shard in corpus.shards],
        tokenization_rules(given) if given else args.vocab_size,
        args.max_seq_length,
        float(args.validation_split_percentage),
        *parsing.signature(corpus),
        *([args.language, args.cased] if args.language or args.cased else []),
    )


def rows_folder(args: DataArguments, fingerprint: str, output_dir: Path | None) -> Path:
    return output_dir.resolve() if output_dir else args.cache_path / "prepared" / fingerprint


def work_folder(args: DataArguments, fingerprint: str, folder: Path) -> Path:
    """For the tokenizer and the packed shards, until they are joined in `folder`."""
    return args.cache_path / "packing" / digest(fingerprint, str(folder))


def is_prepared(folder: Path, fingerprint: str, output_dir: Path | None) -> bool:
    """Not if the rows are damaged, and ours to make anew. A user's folder that holds other rows is refused."""
    if not (folder / PREPARED_RECORD).exists():
        return False
    if output_dir:
        read_record(folder, fingerprint)
    try:
        return PreparedData.load(folder).record.fingerprint == fingerprint
    except InputError:
        if output_dir and not read_list(folder):
            raise
        return False


def _lock_of(args: DataArguments, folder: Path) -> FileLock:
    return FileLock(args.cache_path / "locks" / digest(str(folder)))


def _discard_if_damaged(args: DataArguments, folder: Path, fingerprint: str, output_dir: Path | None) -> None:
    with _lock_of(args, folder):
        if (folder / PREPARED_RECORD).exists() and not is_prepared(folder, fingerprint, output_dir):
            logger.warning(f"The rows in {folder} are damaged, and are made anew.")
            (folder / PREPARED_RECORD).unlink()
            if output_dir:
                remove_saved(folder)
            else:
                remove(folder)


def _build(
    args: DataArguments, corpus: Corpus, parsing: ParsingPlan, given: Any, folder: Path, fingerprint: str
) -> None:
    """Any number of processes may run this at once. They share the shards, and one does each step that is not split."""
    logger.info(f"Read {corpus.words:,} words in {corpus.documents:,} documents.")
    parsing.check()
    parses, for_chunks, for_trees = parsing.cache, parsing.for_chunks(corpus), parsing.for_trees(corpus)
    shards, times = shards_of(for_chunks, for_trees), [time.monotonic()]
    if parses:
        parses.fill(shards, args.workers)
    times.append(time.monotonic())

    work = work_folder(args, fingerprint, folder)
    lock, is_finished = _lock_of(args, folder), (folder / PREPARED_RECORD).exists
    of_rows = parses if parsing.chunks == "all" else None
    with lock:
        if is_finished():
            return
        tokenizer = _tokenizer(args, corpus, of_rows, given, work / "tokenizer")
    times.append(time.monotonic())

    length = args.max_seq_length
    packers = {"": Packer(dict.fromkeys(SPLITS, corpus), tokenizer, of_rows, length, work / "rows")}  # by subfolder
    if parsing.chunks == "sample":
        packers[SAMPLE_FOLDER] = Packer(for_chunks, tokenizer, parses, length, work / SAMPLE_FOLDER)
    if parses and for_trees:
        targets = TreeTargets.of(parses, shards_of(for_trees))
        packers[TREES_FOLDER] = Packer(for_trees, tokenizer, of_rows, length, work / TREES_FOLDER, targets)
    try:
        for packer in packers.values():
            packer.fill(args.workers, is_finished)
    except FileNotFoundError:
        if not is_finished():  # or else another process has joined the shards, and deleted them
            raise
    with lock:
        if is_finished():
            return
        remove(folder / EARLIER_SCRATCH)
        with saving_into(folder) as scratch:
            save_without_code(tokenizer, scratch)
            record = {"fingerprint": fingerprint, **_describe(args, corpus, parsing, shards)}
            record |= _save(packers, parsing, scratch)
        seconds = dict(zip(("parsing", "vocabulary", "packing"), np.diff([*times, time.monotonic()]), strict=True))
        PreparedRecord.model_validate(record | {"seconds": seconds}).write(folder / PREPARED_RECORD)
        shutil.rmtree(work, ignore_errors=True)


def _save(packers: dict[str, Packer], parsing: ParsingPlan, folder: Path) -> dict[str, Any]:
    """Save each set of rows, and return what the record says of them."""
    percentage = parsing.args.validation_split_percentage
    saved = {name: save_rows(packer, folder / name, percentage) for name, packer in packers.items()}
    record = saved.pop("")
    for name, facts in saved.items():
        size = {"words": packers[name].parts["train"].words, "rows": facts["rows"]}
        if targets := packers[name].targets:
            labels = {"source": parsing.source_of_trees, "relations": targets.relations, "classes": targets.classes}
            record["trees"] = size | labels | {"targets_per_row": facts["targets_per_row"]}
        else:
            record |= {"sample": size, "chunks": facts["chunks"]}
    return record


def _tokenizer(
    args: DataArguments, corpus: Corpus, parses: ParseCache | None, given: Any, kept: Path
) -> DacbertTokenizer:
    if changed_file(kept):  # also if it is not there
        remove(kept)
        if not given:
            logger.info(f"Training a vocabulary of {args.vocab_size:,} word pieces.")
        tokenizer = as_dacbert_tokenizer(
            given or train_wordpiece(corpus, args),
            parser=parses and parses.parser_name,
            trained_with_parser=parses and parses.identity,
            model_max_length=args.max_seq_length,
        )
        with atomically(kept) as scratch:
            save_without_code(tokenizer, scratch)
            write_list(scratch, checksums_below(scratch))
    return DacbertTokenizer.from_pretrained(kept)


def _describe(args: DataArguments, corpus: Corpus, parsing: ParsingPlan, parsed: list[Shard]) -> dict[str, Any]:
    parses = parsing.cache
    hub_names = (name.partition(":") for name in args.hub_names)
    return {
        "files": list(map(public_name, args.train_file)),
        "datasets": [f"{public_name(path)}{colon}{config}" for path, colon, config in hub_names],
        "words": corpus.words,
        "documents": corpus.documents,
        "row_length": args.max_seq_length,
        "language": parsing.language,
        "parser": parses and parses.identity,
        "parsing_core_seconds": parses.core_seconds(parsed) if parses else 0.0,
    }
