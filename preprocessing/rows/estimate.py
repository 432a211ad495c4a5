"""What preparing the data will give and cost, told before any work. Nothing here writes."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, ParsedSample, PreparedRecord, RowCounts
from base_dacbert.errors import reported_as
from base_dacbert.files.disk import size_of
from base_dacbert.launcher import join_processes
from base_dacbert.units import duration
from preprocessing.arguments import DataArguments
from preprocessing.corpus.parts import parts_folder
from preprocessing.corpus.sampling import survey, survey_of_read
from preprocessing.corpus.shards import empty_corpus, stored_corpus
from preprocessing.corpus.sources import Source, find_sources
from preprocessing.hub_datasets import HubDataset

from .costs import Costs, row_bytes, tree_bytes
from .parsing_plan import ParsingPlan
from .prepare import check_request, fingerprint_of, is_prepared, rows_folder, warn_of_unused_flags, work_folder
from .prepared import fetching, read_record
from .rates import measure_rates
from .text_warnings import warn_of_odd_text
from .vocabulary import load_tokenizer

TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Estimate:
    rows: RowCounts
    sample: ParsedSample | None
    row_length: int
    vocab_size: int
    words: int
    tree_rows: RowCounts | None = None
    seconds: float = 0  # of all that is still to do, but for downloads
    memory: int = 0  # bytes at the peak, beyond what this process holds
    disk: dict[Path, int] = field(default_factory=dict)  # bytes still to be written at the peak, by folder
    words_to_parse: int = 0
    parsing_core_seconds: float = 0
    parsing_cores: int = 1
    downloads: bool = False

    def lines(self) -> dict[str, str]:
        words, train, validation = self.words, self.rows.train, self.rows.validation
        counts = (words, train, validation, (train + validation) * self.row_length)
        data = "{} words: {} training and {} validation rows, {} tokens"
        if self.seconds:
            lines = {"data": f"about {data.format(*map(_roughly, counts))}"}
            lines["preparing"] = f"about {duration(self.seconds)}"
        else:
            lines = {"data": data.format(*(f"{count:,}" for count in counts)), "preparing": "is finished"}
        if self.downloads:
            lines["preparing"] += ", and the download comes on top"
        if self.words_to_parse:
            lines["parsing"] = (
                f"about {duration(self.parsing_core_seconds / self.parsing_cores)} of that, for "
                f"{_roughly(self.words_to_parse)} words on {self.parsing_cores} core(s): "
                f"{_roughly(self.parsing_core_seconds / 3600)} core-hours"
            )
        return lines


def estimate_of_prepared(name: str) -> Estimate:
    """Of a folder, or of a data set on the Hub, whose rows are not fetched."""
    if (folder := Path(name).expanduser()).exists():
        return _exact(read_record(folder), folder / TOKENIZER_FILE)
    with tempfile.TemporaryDirectory() as scratch:

        def fetch(file: str) -> Path:
            with fetching(name):
                cached = try_to_load_from_cache(name, file, repo_type="dataset")
                if isinstance(cached, str):
                    return Path(cached)
                return Path(hf_hub_download(name, file, repo_type="dataset", cache_dir=scratch))

        path = fetch(PREPARED_RECORD)
        record = PreparedRecord.read(path)
        exact = _exact(record, fetch(TOKENIZER_FILE))
    size = row_bytes(record.rows, record.sample, record.row_length, exact.vocab_size, bool(record.chunks))
    size += tree_bytes(exact.tree_rows, record.row_length)
    missing = size - size_of(path.parent)
    return replace(exact, disk={Path(constants.HF_HUB_CACHE): missing}, downloads=True) if missing > 0 else exact


def estimate(
    args: DataArguments, to_parse: str, output_dir: Path | None = None, with_trees: bool = False, warns: bool = False
) -> Estimate:
    """For `prepare` with the same arguments. What the cache holds counts as done.

    Args:
        warns: Give the warnings that `prepare` would, for a dry run.
    """
    check_request(args, output_dir)
    if warns:
        warn_of_unused_flags(args)
    _, processes = join_processes()
    with tempfile.TemporaryDirectory() as scratch, _muted(not warns):  # `datasets` makes a lock to look a name up
        sources = find_sources(args.train_file, args.hub_names, args, args.cache_path, args.streaming, scratch)
        given = load_tokenizer(args.tokenizer_name) if args.tokenizer_name else None
        corpus = stored_corpus(sources, args.cache_path, args.validation_split_percentage / 100, args.max_words)
        text = survey_of_read(corpus) if corpus else survey(sources, args.max_words)
        downloads = Counter[Path]() if corpus else _downloads(sources, Path(scratch))
    parsing = ParsingPlan.make(args, sources, to_parse, with_trees)
    if not text.words:
        raise empty_corpus(sources)
    if warns:
        warn_of_odd_text(text.documents, parsing, given)

    unfinished = parts_folder(sources, args.cache_path, args.max_words)
    if corpus:
        fingerprint = fingerprint_of(args, corpus, parsing, given)
        folder = rows_folder(args, fingerprint, output_dir)
        if is_prepared(folder, fingerprint, output_dir):
            return _exact(read_record(folder, fingerprint), folder / TOKENIZER_FILE)
        unfinished = work_folder(args, fingerprint, folder)
    rates = measure_rates(text.documents, text.words, given, args)
    costs = Costs(args, text, rates, parsing, processes, corpus, unfinished)
    return Estimate(
        rows=costs.rows,
        sample=costs.sample,
        row_length=args.max_seq_length,
        vocab_size=rates.vocab_size,
        words=round(text.words),
        tree_rows=costs.tree_rows,
        seconds=costs.seconds,
        memory=costs.memory,
        disk=dict(Counter(costs.disk(output_dir)) + downloads),
        words_to_parse=costs.words_to_parse,
        parsing_core_seconds=costs.parsing_core_seconds,
        parsing_cores=costs.parsing_cores,
        downloads=bool(downloads),
    )


def _exact(record: PreparedRecord, tokenizer_file: Path) -> Estimate:
    with reported_as(f"the prepared data set {tokenizer_file.parent} is damaged", Exception):  # it has no narrower kind
        vocab_size = Tokenizer.from_file(str(tokenizer_file)).get_vocab_size()
    tree_rows = record.trees.rows if record.trees else None
    return Estimate(record.rows, record.sample, record.row_length, vocab_size, record.words, tree_rows)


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


def _downloads(sources: list[Source], scratch: Path) -> Counter[Path]:
    datasets = [source.place for source in sources if isinstance(source.place, HubDataset)]
    return sum((Counter(dataset.bytes_to_fetch(scratch)) for dataset in datasets), Counter())


def _roughly(number: float) -> str:
    """To three figures."""
    return f"{float(f'{number:.3g}'):,f}".rstrip("0").rstrip(".")
