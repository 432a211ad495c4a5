"""What preparing the data will give and cost: each step is timed on a sample, and multiplied. No work is kept."""

import gc
import logging
import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import datasets
import fsspec
import numpy as np
import pyarrow.parquet as pq
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, ParsedSample, PreparedRecord, RowCounts
from base_dacbert.errors import InputError, counted, duration, reported_as
from base_dacbert.files.disk import size_of
from base_dacbert.launcher import join_processes
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from preprocessing.arguments import DataArguments
from preprocessing.corpus import shards
from preprocessing.corpus.documents import DOCBIN, first_texts
from preprocessing.corpus.shards import Corpus, Shard, empty_corpus, evenly_spread, stored_corpus
from preprocessing.corpus.sources import PARAGRAPH_BREAK, Source
from preprocessing.json_records import NotJson
from preprocessing.tables import PARQUET, HubDataset
from preprocessing.text import COMPRESSED, content_suffix, start_of
from preprocessing.words import count_words

from .packing import encode, id_column
from .parsing import ParseCache, ParsingPlan
from .prepare import Preparation, check_request, warn_of_doubts
from .prepared import fetching, read_record
from .vocabulary import MAX_SAMPLE_WORDS, as_dacbert_tokenizer, wordpiece_of

TOKENIZER_FILE = "tokenizer.json"
SAMPLE_CHARS, FILES_SAMPLED = 400_000, 8  # of each format, and of each data set
MAX_COUNTED_CHARS = 50_000_000
PARSED_PIECES, PARSED_CHARS = 16, (3_000, 40_000)  # the parser's trial has a character for every ten words to parse
PACKED_TO_TEXT = {**dict.fromkeys(COMPRESSED, 3.0), ".parquet": 1.7}  # for a data set whose card gives no size
TEXT_BYTES_PER_CHAR = 0.4  # as the cache compresses it
CHUNK_BYTES_PER_WORD, TREE_BYTES_PER_WORD = 3.7, 32  # three numbers for each chunk; those and two labels for each word
TREE_BYTES_PER_TOKEN = 8  # its id and three 16-bit numbers
TOKENIZER_BYTES_PER_PIECE = 22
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
                f"{_roughly(self.words_to_parse)} words on {counted(self.parsing_cores, 'core')}: "
                f"{_roughly(self.parsing_core_seconds / 3600)} core-hours"
            )
        return lines

    def row_bytes(self, has_chunks: bool) -> int:
        """Of the prepared folder. Chunks are in the sample alone, if there is one."""
        every, sampled, with_trees = (
            counts.train + counts.validation if counts else 0
            for counts in (self.rows, self.sample.rows if self.sample else None, self.tree_rows)
        )
        per_place = (every + sampled) * (2 if self.vocab_size <= 2**16 else 4) + with_trees * TREE_BYTES_PER_TOKEN
        per_place += (sampled or every) * len(AGREEMENT_TYPES) if has_chunks else 0
        return per_place * self.row_length + self.vocab_size * TOKENIZER_BYTES_PER_PIECE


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
    missing = exact.row_bytes(bool(record.chunks)) - size_of(path.parent)
    return replace(exact, disk={Path(constants.HF_HUB_CACHE): missing}, downloads=True) if missing > 0 else exact


def estimate(
    args: DataArguments, to_parse: str, output_dir: Path | None = None, with_trees: bool = False, warns: bool = False
) -> Estimate:
    """For `prepare` with the same arguments. What the cache holds counts as done.

    Args:
        warns: Give the warnings that `prepare` would, for a dry run.
    """
    with _trial("tables", "delimited", *([] if warns else ["corpus.sources", "corpus.documents"])):
        parsing, given = check_request(args, to_parse, output_dir, with_trees)
        train, named = (_Text.of(sources, args) for sources in (parsing.sources, parsing.held_out))
    if warns:
        warn_of_doubts(train.documents, parsing, given)
    packed = 0
    if train.is_read and named.is_read:
        corpus = train.corpus.validated_on(named.corpus) if parsing.held_out else train.corpus
        job = Preparation(args, corpus, parsing, given, output_dir)
        if job.is_done():
            return _exact(read_record(job.folder, job.fingerprint), job.folder / TOKENIZER_FILE)
        packed = size_of(job.work_folder)

    with _trial():
        plan = _forecast(train, named, parsing, given)
    rows, disk = plan.row_bytes(to_parse != "nothing"), Counter(plan.disk)
    disk[args.cache_path] += max(0, rows - packed)  # the peak is when the packed shards are joined
    disk[output_dir or args.cache_path] += rows
    downloads = sum((_download(source.place) for source in parsing.sources if not train.is_read), Counter[Path]())
    return replace(plan, disk=dict(disk + downloads), downloads=bool(downloads))


@dataclass(frozen=True)
class _Text:
    corpus: Corpus  # until the text is read, its shards are made up
    documents: list[str]  # a sample
    seconds: float = 0  # to read it, with the workers that its files can occupy
    is_read: bool = True

    @classmethod
    def of(cls, sources: Sequence[Source], args: DataArguments) -> "_Text":
        """Files of one format are taken to hold as many words in a byte as those that are sampled."""
        if not sources:
            return cls(Corpus([], 0, frozenset()), [])
        if corpus := stored_corpus(sources, args.cache_path, args.validation_split_percentage / 100, args.max_words):
            return cls(corpus, first_texts(iter(corpus.spread(1)[0].documents()), SAMPLE_CHARS))
        documents: list[str] = []
        made_up: list[Shard] = []
        taken, seconds = Counter[str](), 0.0
        for _, alike in groupby(sorted(sources, key=_format), _format):
            group, start, before = list(alike), time.perf_counter(), taken.total()
            sizes = np.array([one.place.stat().st_size if isinstance(one.place, Path) else 1 for one in group])
            places = evenly_spread(sizes, FILES_SAMPLED)
            samples = [_sample(group[at], SAMPLE_CHARS // len(places)) for at in places]
            per_byte = sum(words for _, words in samples) / max(1, sizes[places].sum())
            for source, size in zip(group, sizes, strict=True):
                taken[source.named_as] = round(
                    min(taken[source.named_as] + per_byte * size, args.max_words or math.inf)
                )
            texts, words = [text for sample, _ in samples for text in sample], taken.total() - before
            growth = words / max(1, _words_in(texts))
            chars = growth * sum(map(len, texts))
            # A long file ends its shard, and short ones share theirs.
            count = math.ceil(max(chars / shards.SHARD_CHARS, min(len(group), chars / shards.MIN_SHARD_CHARS)))
            made_up += [Shard(Path(f"{group[0]}-{n}"), (words + n) // count, group[0].is_parsed) for n in range(count)]
            if isinstance(group[0].place, Path):  # a data set's sample takes the network's time
                seconds += (time.perf_counter() - start) * growth / min(args.workers, len(group))
            documents += texts
        if not made_up:
            raise empty_corpus(sources)
        return cls(Corpus(made_up, 0, frozenset()), documents, seconds, is_read=False)


def _format(source: Source) -> str:
    return f"{content_suffix(source.place)} {source.place.suffix}" if isinstance(source.place, Path) else str(source)


def _sample(source: Source, chars: int) -> tuple[list[str], float]:
    """The first documents, and the words in all."""
    place, column, by_start = source.place, source.flags.text_column_name, 0.0
    if isinstance(place, HubDataset):
        source = replace(source, place=replace(place, is_streamed=not place.is_downloaded))
    elif content_suffix(place) not in PARQUET + DOCBIN:
        start, share = start_of(place, source.flags.encoding, chars)
        if share < 1 and (documents := _documents_of_start(source, place.name, start)):
            return documents, _words_in(documents) / share
        by_start = count_words(start) / share
    documents = first_texts(rest := source.documents(), chars)
    words, size = _words_in(documents), sum(len(text.encode()) for text in documents)
    if size + len(documents) < chars:
        return documents, words
    if isinstance(place, HubDataset):
        return documents, words * max(1, _text_bytes(place) / size)
    if content_suffix(place) in PARQUET:
        about = pq.read_metadata(place)
        chunks = (
            about.row_group(group).column(at) for group, at in np.ndindex(about.num_row_groups, about.num_columns)
        )
        whole = sum(one.total_uncompressed_size for one in chunks if one.path_in_schema.casefold() == column.casefold())
        # By bytes, since the first rows may be the longest, unless repeated texts were stored once.
        return documents, words * (whole / size if whole > size else max(1, about.num_rows / len(documents)))
    # The file is loaded whole anyway, or else its first record is very long, and so is nearly all text.
    words += _words_in(first_texts(rest, MAX_COUNTED_CHARS) if by_start else rest)
    return documents, words if next(rest, None) is None else by_start


def _words_in(texts: Iterable[str]) -> int:
    return sum(map(count_words, texts))


def _documents_of_start(source: Source, name: str, start: str) -> list[str]:
    """They are read from a copy, whose last row or sentence may be cut. Any other fault gives none."""
    documents: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_text(start, encoding="utf-8", errors="surrogateescape")
        flags = replace(source.flags, encoding="utf-8", skip_broken=True)
        try:
            with suppress(NotJson):
                documents.extend(replace(source, place=Path(scratch, name), flags=flags).documents())
        except InputError:
            return []
    return documents


def _file_sizes(dataset: HubDataset, *splits: str) -> dict[str, int]:
    files = dataset.builder.config.data_files or {}
    with reported_as(f"cannot open the data set {dataset.name}", Exception):  # the Hub's client raises many kinds
        places = {name: fsspec.url_to_fs(name) for split in splits or files for name in files[split]}
        return {name: system.size(path) for name, (system, path) in places.items()}


def _text_bytes(dataset: HubDataset) -> float:
    """Of its training split, whose other columns count too."""
    if size := getattr((dataset.builder.info.splits or {}).get("train"), "num_bytes", 0):
        return size
    return sum(size * PACKED_TO_TEXT.get(Path(name).suffix, 1) for name, size in _file_sizes(dataset, "train").items())


def _download(dataset: Path | HubDataset) -> Counter[Path]:
    """What `datasets` has still to write, by folder: the files, and their copy in Arrow's format."""
    if isinstance(dataset, Path) or dataset.is_streamed or dataset.is_downloaded:
        return Counter()
    hub, repository = Path(constants.HF_HUB_CACHE), dataset.name.partition(":")[0].replace("/", "--")
    remote = sum(size for name, size in _file_sizes(dataset).items() if "://" in name)
    copy = dataset.builder.info.dataset_size or round(_text_bytes(dataset))
    fetched = size_of(hub / f"datasets--{repository}" / "blobs")
    return +Counter({Path(datasets.config.HF_DATASETS_CACHE): copy, hub: remote - fetched})


def _forecast(train: _Text, named: _Text, parsing: ParsingPlan, given: Any) -> Estimate:
    """Its disk is that of the text and the parses alone."""
    args, parses, documents = parsing.args, parsing.cache, train.documents
    sampled, words = _words_in(documents), train.corpus.words + named.corpus.words
    chars = words * sum(map(len, documents)) / sampled
    start = time.perf_counter()
    tokenizer = given or wordpiece_of(lambda: iter(documents), args)
    training = time.perf_counter() - start
    tokenizer, start = as_dacbert_tokenizer(tokenizer), time.process_time()
    _, tokens = id_column(tokenizer, encode(tokenizer, documents), args.max_seq_length)
    packing = (time.process_time() - start) / sampled

    # Counting words takes as long as encoding them. Merging goes by the distinct words, which grow as the square root.
    growth = max(1, min(words, MAX_SAMPLE_WORDS) / sampled)
    vocabulary = 0 if given else packing * sampled * (growth - 1) + training * math.sqrt(growth)
    most_held_out = shards.MAX_VALIDATION_DOCUMENTS * sampled / len(documents)
    held_out = named.corpus.words or min(words * args.validation_split_percentage / 100, most_held_out)

    def rows(of_words: int) -> RowCounts:
        per_word = tokens / sampled / (args.max_seq_length - 1)
        kept = of_words if parsing.held_out else of_words * (1 - held_out / words)
        return RowCounts(train=max(1, int(kept * per_word)), validation=max(1, int(held_out * per_word)))

    chunked, with_trees = parsing.foreseen(train.corpus)
    chunked_words, tree_words = (sum(shard.words for shard in part) for part in (chunked, with_trees))
    wanted = {*chunked, *with_trees, *named.corpus.shards} if chunked or parsing.parses_trees else set()
    missing = [shard for shard in wanted if parses and not parses.has(shard)]
    to_parse, cores = sum(shard.words for shard in missing), args.workers * join_processes()[1]
    parsing_seconds = _parsing_seconds(parses, documents, to_parse) if parses and to_parse else 0
    parsing_cores, workers = max(1, min(cores, len(missing))), min(args.workers, len(train.corpus.shards))
    packing *= (words + chunked_words + tree_words) / min(cores, len(train.corpus.shards))
    of_worker = WORKER_BYTES_PER_CHAR * min(shards.SHARD_CHARS, chars) + (PARSER_BYTES if to_parse else 0)
    of_vocabulary = 0 if given else VOCABULARY_BYTES_PER_ROOT_WORD * math.sqrt(min(words, MAX_SAMPLE_WORDS))
    of_parses = to_parse * (CHUNK_BYTES_PER_WORD + (TREE_BYTES_PER_WORD if parsing.parses_trees else 0))
    return Estimate(
        rows=rows(train.corpus.words),
        sample=ParsedSample(words=chunked_words, rows=rows(chunked_words)) if parsing.chunks == "sample" else None,
        row_length=args.max_seq_length,
        vocab_size=len(tokenizer) if given else min(args.vocab_size, round(len(tokenizer) * math.sqrt(growth))),
        words=words,
        tree_rows=rows(tree_words) if parsing.with_trees else None,
        seconds=train.seconds + named.seconds + parsing_seconds / parsing_cores + vocabulary + packing,
        memory=round(max(workers * of_worker, of_vocabulary)),
        disk={args.cache_path: round(of_parses + (0 if train.is_read else chars * TEXT_BYTES_PER_CHAR))},
        words_to_parse=to_parse,
        parsing_core_seconds=parsing_seconds,
        parsing_cores=parsing_cores,
    )


def _parsing_seconds(parses: ParseCache, documents: Sequence[str], words: int) -> float:
    """To parse so many words on one core. The first call is not timed, since it builds what later ones reuse."""
    text = PARAGRAPH_BREAK.join(documents)
    step = math.ceil(len(text) / PARSED_PIECES)
    chars = min(step, int(np.clip(words / 10, *PARSED_CHARS)) // PARSED_PIECES)
    pieces = [text[start : start + chars] for start in range(0, len(text), step)]
    parses.parse([pieces[0][:300]])
    start = time.perf_counter()
    parses.parse(pieces)
    return (time.perf_counter() - start) * words / max(1, _words_in(pieces))


def _exact(record: PreparedRecord, tokenizer_file: Path) -> Estimate:
    with reported_as(f"the prepared data set {tokenizer_file.parent} is damaged", Exception):  # it has no narrower kind
        vocab_size = Tokenizer.from_file(str(tokenizer_file)).get_vocab_size()
    tree_rows = record.trees.rows if record.trees else None
    return Estimate(record.rows, record.sample, record.row_length, vocab_size, record.words, tree_rows)


@contextmanager
def _trial(*muted: str) -> Iterator[None]:
    """Keep back what these modules say, which `prepare` will say again. Keep the garbage collector back too: one
    pass over torch's objects would take longer than the step that it fell in."""
    with ExitStack() as undo:
        for logger in (logging.getLogger(f"preprocessing.{name}") for name in muted):
            undo.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        if gc.isenabled():
            undo.callback(gc.enable)
            gc.disable()
        yield


def _roughly(number: float) -> str:
    """To three figures."""
    return f"{float(f'{number:.3g}'):,f}".rstrip("0").rstrip(".")
