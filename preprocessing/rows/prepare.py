"""From sources to a prepared data set: read, parse, build the vocabulary, pack."""

import logging
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, PreparedRecord
from base_dacbert.encoder import unknown_token_warnings
from base_dacbert.errors import InputError, counted
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import atomically, digest, remove
from base_dacbert.launcher import join_processes
from base_dacbert.settings import warn_of_unused
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.arguments import DataArguments, warn_unless_english
from preprocessing.corpus.shards import Corpus, Shard, read_corpus
from preprocessing.corpus.sources import PARAGRAPH_BREAK

from .packing import Packer, TreeTargets
from .parsing import ParseCache, ParsingPlan, shards_of
from .prepared import SAMPLE_FOLDER, TREES_FOLDER, PreparedData, read_record
from .vocabulary import (
    as_dacbert_tokenizer,
    load_tokenizer,
    needs_wide_alphabet,
    save_without_code,
    tokenization_rules,
    train_wordpiece,
)

logger = logging.getLogger(__name__)

ROWS_VERSION = 1  # in the fingerprint, by which stored runs know their data


def prepare(
    args: DataArguments, to_parse: str = "all", output_dir: Path | None = None, with_trees: bool = False
) -> PreparedData:
    """Prepare the data in `output_dir` or in the cache, doing only what has not been done before.

    Args:
        to_parse: For chunks: `"all"`, `"nothing"`, or a `"sample"` that is kept beside the rows for a chunker.
        with_trees: Also keep rows whose trees are a target.
    """
    join_processes()  # before anything that may hold one of them up
    parsing, given = check_request(args, to_parse, output_dir, with_trees)
    reading = (args.cache_path, args.validation_split_percentage / 100, args.max_words, args.workers)
    corpus = read_corpus(parsing.sources, *reading)
    if parsing.held_out:
        corpus = corpus.validated_on(read_corpus(parsing.held_out, *reading))
    warn_of_doubts(corpus.spread(1)[0].documents(), parsing, given)

    job = Preparation(args, corpus, parsing, given, output_dir)
    if job.is_done():
        logger.info(f"Using the data already prepared in {job.folder}")
    else:
        job.run()
    read_record(job.folder, job.fingerprint)
    return PreparedData.load(job.folder)


def check_request(
    args: DataArguments, to_parse: str, output_dir: Path | None, with_trees: bool
) -> tuple[ParsingPlan, Any]:
    """Find the sources, the parser, and the tokenizer unless a new vocabulary is to be trained."""
    if output_dir and (held := OutputFolder(output_dir).foreign_names()) and PREPARED_RECORD not in held:
        raise InputError(f"--output_dir {output_dir} is not empty: it holds {min(held)}. Choose a new folder")
    parsing = ParsingPlan.make(args, to_parse, with_trees)
    return parsing, load_tokenizer(args.tokenizer_name) if args.tokenizer_name else None


def warn_of_doubts(documents: Iterable[str], parsing: ParsingPlan, given: Any) -> None:
    """Of flags that do nothing, and of a sample of the text that does not suit the parser or the vocabulary."""
    args, paragraphs = parsing.args, [line for text in documents for line in text.split(PARAGRAPH_BREAK)]
    if not args.dataset_name:
        warn_of_unused(args.given(), "streaming", "without --dataset_name")
    if args.validation_file:
        warn_of_unused(args.given(), "validation_split_percentage", "with --validation_file")
    if given:
        warn_of_unused(args.given(), "vocab_size|cased", "with --tokenizer_name")
        for warning in unknown_token_warnings(given, str(args.tokenizer_name), "the corpus", paragraphs, str):
            logger.warning(warning)
    # An English parser reads the text, now or at inference, or a new vocabulary drops its accents.
    takes_it_for_english = parsing.language == "en" or (not parsing.language and (parsing.chunks == "all" or not given))
    if takes_it_for_english and not args.language:
        warn_unless_english(paragraphs)
    elif not given and not args.keeps_accents and parsing.language not in (None, "en"):
        logger.warning(f"The new vocabulary will drop accents. To keep them, give --language {parsing.language}.")


@dataclass(frozen=True)
class Preparation:
    """The making of rows from a corpus that has been read."""

    args: DataArguments
    corpus: Corpus
    parsing: ParsingPlan
    given: Any
    output_dir: Path | None

    @cached_property
    def fingerprint(self) -> str:
        """Flags that came later are in it only where they are used, so that stored runs keep theirs."""
        args, corpus = self.args, self.corpus
        fingerprint = digest(
            ROWS_VERSION,
            [shard.key for shard in corpus.shards],
            tokenization_rules(self.given) if self.given else args.vocab_size,
            args.max_seq_length,
            float(args.validation_split_percentage),
            *self.parsing.signature(corpus),
            *([args.language, args.cased] if args.language or args.cased else []),
            *([{"validation": [shard.path.stem for shard in corpus.validation]}] if corpus.validation else []),
        )
        # Rows that were stored with a narrow alphabet stay in use, since a run may be waiting to resume on them.
        stored = PreparedRecord.read_if_there(self._folder(fingerprint) / PREPARED_RECORD) if self._is_wide else None
        is_new = self._is_wide and not (stored and stored.fingerprint == fingerprint)
        return digest(fingerprint, "wide") if is_new else fingerprint

    @cached_property
    def _is_wide(self) -> bool:
        return not self.given and needs_wide_alphabet(self.corpus.spread(1)[0].documents(), self.args)

    def _folder(self, fingerprint: str) -> Path:
        return self.output_dir.resolve() if self.output_dir else self.args.cache_path / "prepared" / fingerprint

    @property
    def folder(self) -> Path:
        return self._folder(self.fingerprint)

    @property
    def work_folder(self) -> Path:
        """For the tokenizer and the packed shards, until they are joined."""
        return self.args.cache_path / "packing" / digest(self.fingerprint, str(self.folder))

    def is_done(self) -> bool:
        """Not if the rows are damaged, and ours to make anew. A user's folder that holds other rows is refused."""
        if not (self.folder / PREPARED_RECORD).exists():
            return False
        if self.output_dir:
            read_record(self.folder, self.fingerprint)
        try:
            return PreparedData.load(self.folder).record.fingerprint == self.fingerprint
        except InputError:
            if self.output_dir and OutputFolder(self.folder).listed() is None:
                raise
            return False

    def run(self) -> None:
        """Any number of processes may do this at once. They share the shards, and one does each other step."""
        args, corpus, parsing, folder, work = self.args, self.corpus, self.parsing, self.folder, self.work_folder
        lock, is_finished = FileLock(args.cache_path / "locks" / digest(str(folder))), (folder / PREPARED_RECORD).exists
        with lock:
            if is_finished() and not self.is_done():
                logger.warning(f"The rows in {folder} are damaged, and are made anew.")
                (folder / PREPARED_RECORD).unlink()
                if self.output_dir:
                    OutputFolder(folder).clear()
                else:
                    remove(folder)
        words = corpus.words + sum(shard.words for shard in corpus.validation)
        logger.info(f"Read {counted(words, 'word')} in {counted(corpus.documents, 'document')}.")
        parsing.check()
        parses, for_chunks, for_trees = parsing.cache, parsing.for_chunks(corpus), parsing.for_trees(corpus)
        shards, times = shards_of(for_chunks, for_trees), [time.monotonic()]
        if parses:
            parses.fill(shards, args.workers)
        times.append(time.monotonic())

        of_rows = parses if parsing.chunks == "all" else None
        with lock:
            if is_finished():
                return
            tokenizer = self._tokenizer(of_rows, work / "tokenizer")
        times.append(time.monotonic())

        length = args.max_seq_length
        packers = {"": Packer(corpus.splits(), tokenizer, of_rows, length, work / "rows")}  # by subfolder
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
            with OutputFolder(folder).adding() as scratch:
                save_without_code(tokenizer, scratch)
                record = self._describe(words, shards) | self._save(packers, scratch)
            seconds = dict(zip(("parsing", "vocabulary", "packing"), np.diff([*times, time.monotonic()]), strict=True))
            PreparedRecord.model_validate(record | {"seconds": seconds}).write(folder / PREPARED_RECORD)
            shutil.rmtree(work, ignore_errors=True)

    def _save(self, packers: dict[str, Packer], folder: Path) -> dict[str, Any]:
        """Save each set of rows, and return what the record says of them."""
        parsing, percentage = self.parsing, self.args.validation_split_percentage
        saved = {name: packer.save(folder / name, percentage) for name, packer in packers.items()}
        record = saved.pop("")
        for name, facts in saved.items():
            size = {"words": packers[name].parts["train"].words, "rows": facts["rows"]}
            if targets := packers[name].targets:
                labels = {"source": parsing.source_of_trees, "relations": targets.relations, "classes": targets.classes}
                record["trees"] = size | labels | {"targets_per_row": facts["targets_per_row"]}
            else:
                record |= {"sample": size, "chunks": facts["chunks"]}
        return record

    def _tokenizer(self, parses: ParseCache | None, kept: Path) -> DacbertTokenizer:
        args, given = self.args, self.given
        if OutputFolder(kept).changed_file():  # also if it is not there
            remove(kept)
            if not given:
                logger.info(f"Training a vocabulary of {args.vocab_size:,} word pieces.")
            tokenizer = as_dacbert_tokenizer(
                given or train_wordpiece(self.corpus, args, self._is_wide),
                parser=parses and parses.parser_name,
                trained_with_parser=parses and parses.identity,
                model_max_length=args.max_seq_length,
            )
            with atomically(kept) as scratch:
                save_without_code(tokenizer, scratch)
                OutputFolder(scratch).adopt()
        return DacbertTokenizer.from_pretrained(kept)

    def _describe(self, words: int, parsed: list[Shard]) -> dict[str, Any]:
        args, parses = self.args, self.parsing.cache
        hub_names = (name.partition(":") for name in args.hub_names)
        return {
            "fingerprint": self.fingerprint,
            "files": list(map(public_name, args.train_file)),
            "datasets": [f"{public_name(path)}{colon}{config}" for path, colon, config in hub_names],
            "words": words,
            "documents": self.corpus.documents,
            "row_length": args.max_seq_length,
            "language": self.parsing.language,
            "parser": parses and parses.identity,
            "parsing_core_seconds": parses.core_seconds(parsed) if parses else 0.0,
        }
