"""How much text the sources hold, told from their sizes and the starts of a few. Nothing here writes."""

import gc
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import BinaryIO

import fsspec
import numpy as np
import pyarrow.parquet as pq
from xopen import xopen

from base_dacbert.errors import reported_as
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.table_header import find_header
from base_dacbert.files.tables import PARQUET, Row, find_columns, is_json, read_table, unwrapped_records
from base_dacbert.files.text import content_suffix, read_lines
from base_dacbert.files.unpacking import FREE_BYTES
from preprocessing.hub_datasets import HubDataset

from .parsed_text import DOCBIN, SAMPLE_SENTENCES, ParsedDocument, count_docs, join_sentences, read_sentences
from .shards import Corpus
from .sources import MAX_DOCUMENT_CHARS, Source

SAMPLE_CHARS = 400_000  # of each format, and of each data set
FILES_SAMPLED, PARSED_FILES_SAMPLED = 8, 2  # of each format
PACKED_BYTES, UNPACKED_BYTES = 1_500_000, 20_000_000  # the most that is read to find how well a file is compressed
SMALL_TSV_BYTES = 2_000_000  # a TSV file is read whole to learn its quoting


@dataclass
class Survey:
    """Of all that will be read."""

    words: float = 0
    parsed_words: float = 0  # those that come with their trees
    seconds: float = 0  # to read them on one core
    serial_seconds: float = 0  # of the longest stretch that workers cannot share
    documents: list[str] = field(default_factory=list)  # the sample
    words_by_source: list[int] = field(default_factory=list)


def survey(sources: Sequence[Source], max_words: int | None) -> Survey:
    """Files of one format are taken to hold as many words in a byte as those that are sampled."""
    formats: defaultdict[str, list[Source]] = defaultdict(list)
    for source in sources:
        formats[_format(source)].append(source)
    found, taken = Survey(), Counter[str]()
    for group in formats.values():
        sizes = [source.place.stat().st_size if isinstance(source.place, Path) else 1 for source in group]
        picks = _spread(sizes, PARSED_FILES_SAMPLED if group[0].is_parsed else FILES_SAMPLED)
        trials = {place: _try(group[place], SAMPLE_CHARS // len(picks)) for place in picks}
        weights = {place: picks.count(place) / max(1, sizes[place]) / len(picks) for place in trials}
        per_byte = sum(weights[place] * trial.words for place, trial in trials.items())
        parsed_share = sum(weights[place] * trial.parsed_words for place, trial in trials.items()) / (per_byte or 1)
        to_open = median_low(trial.seconds_to_open for trial in trials.values())  # the first trial is also a warm-up
        per_word = median_low(trial.seconds_per_word for trial in trials.values())
        for place, (source, size) in enumerate(zip(group, sizes, strict=True)):
            room = (max_words or math.inf) - taken[source.named_as]
            if words := round(min(room, trials[place].words if place in trials else per_byte * size)):
                taken[source.named_as] += words
                found.words += words
                found.parsed_words += words * parsed_share
                found.words_by_source.append(words)
                found.seconds += to_open + per_word * words
                if max_words or isinstance(source.place, Path):
                    in_turn = taken[source.named_as] if max_words else words
                    found.serial_seconds = max(found.serial_seconds, per_word * in_turn)
        found.documents += [document for trial in trials.values() for document in trial.documents]
    return found


def survey_of_read(corpus: Corpus) -> Survey:
    """The same for text that the cache holds."""
    picks = dict.fromkeys(_spread([shard.words for shard in corpus.shards], FILES_SAMPLED))
    documents = []
    for place in picks:
        room = SAMPLE_CHARS // len(picks)
        for document in corpus.shards[place].table()["text"].to_pylist():
            documents += [document[:room]] if room > 0 else []
            room -= len(document)
    parsed = sum(shard.words for shard in corpus.shards if shard.is_parsed)
    return Survey(corpus.words, parsed, documents=documents)


def _spread(sizes: Sequence[int], count: int) -> list[int]:
    """The places of items at even steps through the sum of their sizes. A large one may come several times."""
    ends = np.cumsum(sizes)
    return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1]).tolist() if len(sizes) > 1 else [0]


def count_words(documents: Iterable[str]) -> int:
    return sum(len(document.split()) for document in documents)


@contextmanager
def without_collection() -> Iterator[None]:
    """One pass of the garbage collector over torch's objects would take longer than the trial that it fell in."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class _Trial:
    documents: list[str]
    words: float  # in the whole source
    parsed_words: float
    seconds_to_open: float
    seconds_per_word: float


def _format(source: Source) -> str:
    return f"{content_suffix(source.place)} {source.place.suffix}" if isinstance(source.place, Path) else str(source)


@without_collection()
def _try(source: Source, chars: int) -> _Trial:
    start = time.perf_counter()
    if isinstance(source.place, HubDataset):
        rows, is_whole = _first_rows(source.place.streamed().rows("train", [source.text_column]), chars)
        opened = start = time.perf_counter()  # the network's time says little of a download's
        documents = list(source.from_rows(rows))
        end = time.perf_counter()
        share = 1.0 if is_whole else _share_of_data_set(source.place, source.text_column, rows)
    elif source.is_parsed:
        remaining = read_sentences(source.place, source.flags, is_quiet=True)
        sentences = list(islice(remaining, 1))
        opened = time.perf_counter()
        sentences += islice(remaining, SAMPLE_SENTENCES)
        documents = list(join_sentences(iter(sentences), MAX_DOCUMENT_CHARS))
        end = time.perf_counter()
        share = 1.0 if len(sentences) <= SAMPLE_SENTENCES else _share_before(source.place, sentences[-1].where)
    elif source.is_table:
        rows, is_whole = _first_rows(_table_rows(source.place, source), chars)
        opened = time.perf_counter()
        documents = list(source.from_rows(rows))
        end = time.perf_counter()
        share = 1.0 if is_whole else _share_of_table(source.place, source, rows)
    else:
        lines = enumerate(read_lines(source.place, source.encoding), start=1)
        rows, is_whole = _first_rows(((f"line {number}", [line]) for number, line in lines), chars)
        opened = time.perf_counter()
        documents = list(source.from_lines(line for _, (line,) in rows))
        end = time.perf_counter()
        share = 1.0 if is_whole else _share_before(source.place, rows[-1][0])
    words = count_words(documents)
    parsed = count_words(document for document in documents if isinstance(document, ParsedDocument))
    return _Trial(documents, words / share, parsed / share, opened - start, (end - opened) / max(1, words))


def _first_rows(rows: Iterator[Row], chars: int) -> tuple[list[Row], bool]:
    """And whether they are all."""
    first: list[Row] = []
    for where, (text,) in rows:
        first.append((where, [text]))
        chars -= len(str(text or "").strip())
        if chars <= 0:
            return first, False
    return first, True


def _table_rows(path: Path, source: Source) -> Iterator[Row]:
    columns = [source.text_column]
    if content_suffix(path) == ".tsv" and path.stat().st_size > SMALL_TSV_BYTES and not is_json(path, source.encoding):
        header = find_header(path, columns, source.flags)
        if header.delimiter == "\t":
            (index,) = find_columns(columns, header.names, path)
            lines = islice(enumerate(read_lines(path, source.encoding), start=1), header.line, None)
            return ((f"line {number}", [line.split("\t", index + 1)[: index + 1][-1]]) for number, line in lines)
    return read_table(path, columns, source.flags, BrokenRows(source.flags.skip_broken, is_quiet=True))


def _share_before(path: Path, where: str) -> float:
    """Of a file, up to the line or document whose number ends `where`."""
    number = int(where.rpartition(" ")[2])
    if content_suffix(path) in DOCBIN:
        return number / count_docs(path)
    with reported_as(f"cannot read {path}", Exception), path.open("rb") as file:
        start, growth = _unpack_start(file)
    lines = start.split(b"\n" if b"\n" in start else b"\r", number)[:number]
    size = (sum(map(len, lines)) + len(lines)) * number / len(lines)
    return min(1.0, size / (growth * path.stat().st_size))


def _unpack_start(file: BinaryIO) -> tuple[bytes, float]:
    """The start of what a file holds, and the bytes that each of the file's own unpacks to."""
    start, read = bytearray(), 1
    with xopen(file, "rb", threads=0) as unpacked:
        for block in iter(partial(unpacked.read, 2**16), b""):
            if file.tell() > read and (read >= PACKED_BYTES or len(start) >= UNPACKED_BYTES):
                break  # here all that was read before is unpacked
            if len(start) >= UNPACKED_BYTES + FREE_BYTES:  # reading will refuse it
                break
            start += block
            read = file.tell()
    return bytes(start), len(start) / read


def _share_of_table(path: Path, source: Source, rows: list[Row]) -> float:
    if content_suffix(path) in PARQUET:
        with pq.ParquetFile(path) as file:
            return _share_of_parquet(file, source.text_column, rows)
    if not is_json(path, source.encoding):
        return _share_before(path, rows[-1][0])
    columns, quiet = [source.text_column], BrokenRows(skip=True, is_quiet=True)
    last = next(islice(unwrapped_records(path, columns, source.encoding, quiet), len(rows) - 1, None))
    if last.is_wrapped:  # in one object, which is read whole anyway
        return _bytes_in(rows) / _bytes_in(read_table(path, columns, source.flags, quiet))
    if not last.end:
        return _share_before(path, last.where)
    with path.open("rb") as file:
        return min(1.0, last.end / (_unpack_start(file)[1] * path.stat().st_size))


def _share_of_parquet(file: pq.ParquetFile, column: str, rows: list[Row]) -> float:
    """By bytes, since the first rows may be the longest, unless repeated texts were stored once."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    columns = [group.column(index) for group in groups for index in range(group.num_columns)]
    size = sum(one.total_uncompressed_size for one in columns if one.path_in_schema.casefold() == column.casefold())
    return _bytes_in(rows) / size if size > _bytes_in(rows) else len(rows) / file.metadata.num_rows


def _share_of_data_set(dataset: HubDataset, column: str, rows: list[Row]) -> float:
    """Its first file stands for all."""
    with reported_as(f"cannot open the data set {dataset.name}", Exception):
        sizes = dataset.file_sizes("train")
        name, size = next(iter(sizes.items()))
        with fsspec.open(name) as file:
            if content_suffix(Path(name)) in PARQUET:
                share = _share_of_parquet(pq.ParquetFile(file), column, rows)
            else:
                share = _bytes_in(rows) / (_unpack_start(file)[1] * size)
    return min(1.0, share * size / sum(sizes.values()))


def _bytes_in(rows: Iterable[Row]) -> int:
    return sum(len(text.encode()) for _, (text,) in rows if isinstance(text, str))
