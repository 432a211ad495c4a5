"""From sources to a prepared data set: read, parse, build the vocabulary, pack."""

import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from filelock import FileLock
from tqdm import tqdm

from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS
from modeling_dacbert.remote_code_dacbert import public_name

from .arguments import DataArguments
from .corpus import Corpus, Shard, read_corpus
from .errors import InputError
from .packing import pack_split
from .parse_cache import ParseCache
from .prepared import PREPARED_FORMAT, RECORD_NAME, SAMPLE_FOLDER, PreparedData
from .sources import find_sources
from .storage import digest, remove, write_json
from .vocabulary import as_dacbert_tokenizer, load_tokenizer, tokenization_rules, train_wordpiece

logger = logging.getLogger(__name__)

SCRATCH = ".partial"
SPLITS = ("train", "validation")
TOKENS_PER_WORD, PARSE_BYTES_PER_WORD = 1.5, 2.3  # rough, for the estimate of disk space
LOWEST_ENGLISH_COVERAGE = 0.05  # prose has about 0.3


def prepare(args: DataArguments, to_parse: str = "all", output_dir: Path | None = None) -> PreparedData:
    """Prepare the data in `output_dir` or in the cache, doing only what has not been done before.

    Args:
        to_parse: `"all"`, `"nothing"`, or a `"sample"` that is kept beside the rows for a chunker to learn from.
    """
    if not args.train_file and not args.dataset_name:
        raise InputError("no text to read: give --train_file or --dataset_name")
    if output_dir and (held := {path.name for path in output_dir.glob("*")}) and not held & {RECORD_NAME, SCRATCH}:
        raise InputError(f"--output_dir {output_dir} is not empty. Choose a new folder")
    sources = find_sources(args.train_file, args.hub_names, args.text_column_name, ignored=args.cache_path)
    parses = ParseCache.open(args.parser, args.cache_path) if to_parse != "nothing" else None
    given = load_tokenizer(args.tokenizer_name) if args.tokenizer_name else None
    corpus = read_corpus(sources, args.cache_path, args.validation_split_percentage / 100)

    fingerprint = digest(
        PREPARED_FORMAT,
        [shard.key for shard in corpus.shards],
        tokenization_rules(given) if given else args.vocab_size,
        args.max_seq_length,
        float(args.validation_split_percentage),
        parses and (parses.folder.name, parses.parser_name),
        *[args.chunker_sample_words] * (to_parse == "sample"),
    )
    folder = output_dir.resolve() if output_dir else args.cache_path / "prepared" / fingerprint
    with FileLock(
        args.cache_path / "locks" / digest(str(folder))
    ):  # of several processes one builds, and the others wait
        if (folder / RECORD_NAME).exists():
            logger.info(f"Using the data already prepared in {folder}")
        else:
            with _filling(folder) as scratch:
                record = _build(args, corpus, parses, to_parse == "sample", given, scratch)
                write_json(scratch / RECORD_NAME, {"fingerprint": fingerprint, **record})
    prepared = PreparedData.load(folder)
    if prepared.record["fingerprint"] != fingerprint:
        raise InputError(f"{folder} holds data prepared from other text or settings. Choose a new folder")
    chunks = prepared.record["chunks"]
    if chunks and min(chunks[name]["coverage"] for name in ("SV", "POBJ")) < LOWEST_ENGLISH_COVERAGE:
        logger.warning("The text has far fewer subjects or prepositions than English prose. Is it English?")
    return prepared


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder inside `folder`, which may be a mount point, and move its files up, the record last."""
    scratch = folder / SCRATCH
    remove(scratch)  # what a killed command left
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == RECORD_NAME):
            remove(folder / path.name)
            path.replace(folder / path.name)
    finally:
        remove(scratch)


def _build(
    args: DataArguments, corpus: Corpus, parses: ParseCache | None, is_sampled: bool, given: Any, folder: Path
) -> dict[str, Any]:
    whole = dict.fromkeys(SPLITS, corpus)
    to_parse = corpus.sample(args.chunker_sample_words, args.cache_path) if is_sampled else whole
    shards = list(dict.fromkeys(shard for part in to_parse.values() for shard in part.shards))
    _announce_cost(corpus, shards, parses, args.workers, folder)
    started = time.monotonic()
    if parses:
        parses.fill(shards, args.workers)
    parsed = time.monotonic()

    if not given:
        logger.info(f"Training a vocabulary of {args.vocab_size:,} word pieces.")
    of_rows = None if is_sampled else parses
    tokenizer = as_dacbert_tokenizer(
        given or train_wordpiece(corpus, args.vocab_size),
        parser=of_rows and of_rows.parser_name,
        trained_with_parser=of_rows and of_rows.identity,
        model_max_length=args.max_seq_length,
    )
    tokenizer.save_pretrained(folder)
    has_vocabulary = time.monotonic()

    hub_names = (name.partition(":") for name in args.hub_names)
    packed = _pack(args, whole, tokenizer, of_rows, folder)
    if is_sampled:
        sample = _pack(args, to_parse, tokenizer, parses, folder / SAMPLE_FOLDER)
        packed |= {"chunks": sample["chunks"], "sample": {"words": to_parse["train"].words, "rows": sample["rows"]}}
    return {
        "format_version": PREPARED_FORMAT,
        "files": list(map(public_name, args.train_file)),
        "datasets": [f"{public_name(path)}{colon}{config}" for path, colon, config in hub_names],
        "words": corpus.words,
        "documents": corpus.documents,
        "row_length": args.max_seq_length,
        "parser": parses and parses.identity,
        **packed,
        "parsing_core_seconds": parses.core_seconds(shards) if parses else 0.0,
        "seconds": {
            "parsing": parsed - started,
            "vocabulary": has_vocabulary - parsed,
            "packing": time.monotonic() - has_vocabulary,
        },
    }


def _announce_cost(
    corpus: Corpus, to_parse: list[Shard], parses: ParseCache | None, workers: int, folder: Path
) -> None:
    logger.info(f"Read {corpus.words:,} words in {corpus.documents:,} documents.")
    if parses and (pending := parses.missing(to_parse)):
        words, workers = sum(shard.words for shard in pending), min(workers, len(pending))
        rate = parses.words_per_second(max(pending, key=lambda shard: shard.words))
        logger.info(
            f"Parsing {words:,} words will take about {tqdm.format_interval(words / rate / workers)} on {workers} "
            f"core(s), at {rate:,.0f} words a second each. Later runs reuse the result, about "
            f"{tqdm.format_sizeof(words * PARSE_BYTES_PER_WORD, 'B')} in {parses.folder}"
        )
    elif parses:
        logger.info("All of it is already parsed.")

    parsed_words = sum(shard.words for shard in to_parse) if parses else 0
    size = TOKENS_PER_WORD * (2 * corpus.words + len(AGREEMENT_TYPES) * parsed_words)
    free = shutil.disk_usage(folder).free
    needed = f"about {tqdm.format_sizeof(size, 'B')} of disk, and twice that while they are written"
    if 2 * size > free:
        raise InputError(f"the rows need {needed}, but {folder.parent} has {tqdm.format_sizeof(free, 'B')} free")
    logger.info(f"The rows will take {needed}.")


def _pack(
    args: DataArguments, parts: dict[str, Corpus], tokenizer: DacbertTokenizer, parses: ParseCache | None, folder: Path
) -> dict[str, Any]:
    """Save both splits in `folder`, and return what the record says of them."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        (train, train_counts), (validation, validation_counts) = (
            pack_split(parts[split], split, tokenizer, parses, args.max_seq_length, args.workers, Path(scratch))
            for split in SPLITS
        )
        if len(train) < 2:
            raise InputError(
                f"the corpus is too small: its {parts['train'].words:,} words do not fill two rows of "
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
        "chunks": _chunk_statistics(counts, tokens) if parses else None,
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
