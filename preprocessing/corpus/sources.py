"""Which files and data sets hold a corpus's text, and the documents that each gives."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from base_dacbert.errors import InputError, counted
from base_dacbert.files.disk import each_once, files_under
from base_dacbert.files.output_folder import REPORTS
from modeling_dacbert.parsing_dacbert import cut_at_sentences
from preprocessing.arguments import DataArguments, ReadingFlags
from preprocessing.json_records import read_json, starts_as_json
from preprocessing.tables import TABLES, WHOLE, BrokenRows, HubDataset, Row, find_columns, lacks_columns, read_table
from preprocessing.text import content_suffix, read_lines
from preprocessing.treebanks import conllu

from .documents import (
    DOCBIN,
    STRUCTURE_CHARS,
    Say,
    first_texts,
    is_about_the_data,
    join_sentences,
    read_sentences,
    remark,
    split_documents,
    warn_of_structure,
)

logger = logging.getLogger(__name__)

MAX_DOCUMENT_CHARS = 100_000  # longer ones go on as a new document, so that part of a book can be held out
PARAGRAPH_BREAK = "\n\n"
MAX_NAMED = 5  # files in one message
MAX_NOTES = 10
RECORD_START_BYTES = 100
SMALL_JSON_FILES, SMALL_JSON_BYTES = 20, 1_000_000  # the ones that are looked into among JSON that is the corpus

_TEXT = ("", ".txt", ".text", ".raw", ".train", ".tokens")
_PARSED = conllu.SUFFIXES + DOCBIN
_OTHER_FORMATS = (".html", ".htm", ".xml", ".rtf")  # text, but not prose
_OUR_RECORDS = ("run.json", "prepared.json", "results.json", *(f"{name}.json" for name in REPORTS))
_FORMATS = "plain text (.txt), JSON, CSV, TSV, Parquet, CoNLL-U or DocBin"
_METADATA = re.compile(  # at the end of the name, but for its suffixes
    r"(?<![a-z])(meta(data)?|infos?|config|state|stats|index|manifest|schema|datapackage|dataset_dict|labels|classes)"
    r"[^a-z.]*(\.|$)"
)
_FOR_SCORING = re.compile(r"(?<![a-z])(dev(el(opment)?)?|test[ab]?|valid(ation)?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    place: Path | HubDataset
    flags: ReadingFlags
    named_as: str  # by the user, which for a file may be its folder
    say: Say = field(compare=False)

    def __str__(self) -> str:
        return self.place.name if isinstance(self.place, HubDataset) else str(self.place)

    @cached_property
    def is_parsed(self) -> bool:
        if isinstance(self.place, HubDataset) or self.is_table:
            return False
        if content_suffix(self.place) in DOCBIN + conllu.SUFFIXES:
            return True
        return not self.flags.as_plain_text and conllu.is_conllu(self.place, self.flags.encoding)

    @cached_property
    def is_table(self) -> bool:
        if isinstance(self.place, HubDataset) or content_suffix(self.place) in TABLES:
            return True
        may_be_json = not self.flags.as_plain_text and content_suffix(self.place) not in DOCBIN
        return may_be_json and starts_as_json(self.place, self.flags.encoding)

    def signature(self) -> list[object]:
        """What changes when the text does, found without reading it."""
        if isinstance(self.place, HubDataset):
            return [self.place.name, self.place.version, self.flags.reading_values()]
        stat = self.place.stat()
        version = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return [str(self.place.absolute()), *version, self.named_as, self.flags.reading_values()]

    def documents(self, piece: tuple[int, int] = WHOLE) -> Iterator[str]:
        place, flags, columns = self.place, self.flags, [self.flags.text_column_name]
        if isinstance(place, HubDataset):
            return self._from_cells(map(self._text_of, place.read("train", columns, piece)))
        if (self.is_parsed or self.is_table) and content_suffix(place) not in TABLES + _PARSED:
            kind = "CoNLL-U" if self.is_parsed else "JSON"
            self.say(kind, f"starts as {kind}, and is read as that. --as_plain_text stops that")
        if self.is_parsed:
            return join_sentences(read_sentences(place, flags), MAX_DOCUMENT_CHARS)
        if self.is_table:
            broken = BrokenRows(flags.skip_broken)
            rows = read_table(place, columns, flags, broken, without_filler=True, other_columns=False)
            return self._from_cells(broken.counted(place, broken.without(self._text_of, rows)))
        found = split_documents(read_lines(place, flags.encoding), self.say, flags.hard_wrapped, flags.as_plain_text)
        return chain.from_iterable(map(_as_documents, found))

    def _from_cells(self, cells: Iterable[str]) -> Iterator[str]:
        """Each row is a document, and each line of its text a paragraph."""
        texts = filter(None, cells)
        first = first_texts(texts, STRUCTURE_CHARS)
        if not self.flags.as_plain_text:
            warn_of_structure([line for text in first for line in text.splitlines()], self.say)
        for text in chain(first, texts):
            yield from _as_documents(text.splitlines())

    def _text_of(self, row: Row) -> str:
        (text,) = row.values([self.flags.text_column_name])
        if text is None or text != text:  # NaN is how pandas has an empty cell
            return ""
        if not isinstance(text, str):
            raise InputError(f"{row.where}: the text column holds {type(text).__name__}, not text")
        return text


def _as_documents(paragraphs: Iterable[str]) -> Iterator[str]:
    """Join tidied paragraphs into one document, or into several where it would be too long."""
    kept: list[str] = []
    size = 0
    for paragraph in paragraphs:
        paragraph = " ".join(unicodedata.normalize("NFC", paragraph).split())
        for start, end in cut_at_sentences(paragraph, MAX_DOCUMENT_CHARS) if paragraph else ():
            if size + end - start > MAX_DOCUMENT_CHARS:
                yield PARAGRAPH_BREAK.join(kept)
                kept, size = [], 0
            kept.append(paragraph[start:end].strip())
            size += end - start + len(PARAGRAPH_BREAK)
    if kept:
        yield PARAGRAPH_BREAK.join(kept)


def sources_of(args: DataArguments) -> tuple[list[Source], list[Source]]:
    """Those for training, and those that are named for validation. No file is in both."""
    held_out = find_sources(args.validation_file, [], args, args.cache_path, flag="validation_file")
    taken = {source.place.resolve() for source in held_out if isinstance(source.place, Path)}
    sources = find_sources(args.train_file, args.hub_names, args, args.cache_path, args.streaming, taken=taken)
    if not sources:
        besides = ", besides --validation_file" if held_out else ""
        raise InputError(f"no text to read: give --train_file or --dataset_name{besides}")
    return sources, held_out


def find_sources(
    paths: Sequence[str],
    dataset_names: Sequence[str],
    flags: ReadingFlags | None = None,
    ignored: Path | None = None,
    streaming: bool = False,
    flag: str = "train_file",
    taken: Collection[Path] = (),
) -> list[Source]:
    """Check that every source is there, before any is read. One that is named twice is read once.

    Args:
        ignored: The cache, which may lie among the text.
        taken: Files to leave out.
    """
    flags, say = flags or ReadingFlags(), partial(remark, Counter())
    places = {name: Path(name).expanduser() for name in paths}
    named = {*taken, *(path.resolve() for path in places.values())}
    named_as: dict[Path, str] = {}
    for name, path in places.items():
        if not path.exists():
            raise InputError(f"--{flag} {path}: no such file or folder")
        if not path.is_dir() and not path.is_file():
            raise InputError(f"--{flag} {path} is a pipe or a device. Save the text to a file")
        if path.is_file() and content_suffix(path) in _OTHER_FORMATS:
            raise InputError(f"{path}: cannot read {content_suffix(path)} files. Save the text as {_FORMATS}")
        for file in [path] if path.is_file() else _files_in(path, flags, ignored, named, flag == "train_file"):
            if file.resolve() not in taken:
                named_as.setdefault(file, name)
    sources = [Source(file, flags, named_as[file], partial(say, file)) for file in each_once(named_as, logger)]
    for name in dict.fromkeys(dataset_names):
        dataset = HubDataset.find(name, streaming)
        find_columns([flags.text_column_name], list(dataset.builder.info.features or [flags.text_column_name]), name)
        sources.append(Source(dataset, flags, name, partial(say, name)))
    return sources


def _files_in(path: Path, flags: ReadingFlags, ignored: Path | None, named: set[Path], is_training: bool) -> list[Path]:
    """Those of a folder that hold text, and do not only describe it."""

    def skip(unwanted: list[Path], reason: str) -> list[Path]:
        if unwanted:
            names = ", ".join(str(file.relative_to(path)) for file in unwanted[:MAX_NAMED])
            more = ", ..." if len(unwanted) > MAX_NAMED else ""
            logger.warning(f"Skipping {counted(len(unwanted), 'file')} in {path} as {reason}: {names}{more}")
        dropped = set(unwanted)
        return [file for file in files if file not in dropped]

    files = files_under(path, lambda folder: _may_hold_text(folder, ignored), logger)
    files = skip([f for f in files if content_suffix(f) not in _TEXT + TABLES + _PARSED], f"other than {_FORMATS}")
    texts = [file for file in files if content_suffix(file) in _TEXT]
    parsed = {_without_suffixes(file) for file in files if content_suffix(file) in _PARSED}
    files = skip([file for file in texts if _without_suffixes(file) in parsed], "a copy of parsed text")
    present = set(files)
    twins = [file for file in files if file.suffix.lower() != content_suffix(file) and file.with_suffix("") in present]
    files = skip(twins, "a compressed copy")
    texts = [file for file in files if content_suffix(file) in _TEXT]
    notes = list(filter(is_about_the_data, texts))
    if len(notes) <= max(MAX_NOTES, len(files) / 2):  # or else it is a corpus of them
        files = skip(notes, "about the data. Such a file is read only if it is named")
    files = skip(_metadata(files, flags), f"metadata, with no column {flags.text_column_name!r}")
    if not files:
        raise InputError(f"the folder {path} holds no {_FORMATS}")
    if is_training:
        trees = [file for file in files if content_suffix(file) in _PARSED or "-ud-" in file.name]
        trees = [file for file in trees if file.resolve() not in named]
        for_scoring = [file for file in trees if _FOR_SCORING.search(str(file.relative_to(path)))]
        files = skip(for_scoring, "a treebank's dev or test data. Such a file is trained on only if it is named")
    if not files:
        raise InputError(f"the folder {path} holds only a treebank's dev or test files. To train on one, name it")
    return files


def _metadata(files: list[Path], flags: ReadingFlags) -> list[Path]:
    """Tables without text that are named as metadata is, or are a small part of the folder. Any other table without
    text is more likely a corpus whose column has another name, and is refused when it is read."""
    sizes = {file: file.stat().st_size for file in files}
    tables = [file for file in files if content_suffix(file) in TABLES]
    named = {file for file in tables if _METADATA.search(file.name.lower())}
    formats: Counter[str] = Counter()
    for file in sizes.keys() - named:
        formats[content_suffix(file)] += sizes[file]
    small_json = [file for file in tables if content_suffix(file) == ".json" and sizes[file] < SMALL_JSON_BYTES]
    suspects = {file for file in tables if formats[content_suffix(file)] < max(formats.values(), default=0)}
    suspects |= named | set(sorted(small_json, key=sizes.__getitem__)[:SMALL_JSON_FILES])
    lacking = [file for file in tables if file in suspects and _lacks_text(file, flags, file in named)]
    are_few = 2 * sum(sizes[file] for file in lacking if file not in named) < formats.total()
    return [file for file in lacking if are_few or file in named] if len(lacking) < len(files) else []


def _lacks_text(file: Path, flags: ReadingFlags, is_named: bool) -> bool:
    if not is_named:
        return lacks_columns(file, [flags.text_column_name], flags)
    with suppress(InputError):  # metadata need not even be readable
        if content_suffix(file) == ".json":  # a bare list of names would pass for one of texts
            _, first = next(read_json(file, set(), flags.encoding, BrokenRows().add), ("", None))
            if not isinstance(first, dict):
                return True
        return next(read_table(file, [flags.text_column_name], flags, BrokenRows(is_quiet=True)), None) is None
    return True


def _without_suffixes(file: Path) -> str:
    return str(file).lower().rpartition(content_suffix(file))[0] if content_suffix(file) else str(file).lower()


def _is_a_record(file: Path) -> bool:
    """Ours begin with their version."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return b'"format_version"' in opened.read(RECORD_START_BYTES)


def _may_hold_text(folder: Path, ignored: Path | None) -> bool:
    """Not if it is the cache, or the output of one of our commands."""
    if ignored and folder.resolve() == ignored.resolve():
        return False
    if record := next((name for name in _OUR_RECORDS if _is_a_record(folder / name)), None):
        logger.warning(f"Skipping {folder}, which holds a {record} and so looks like the output of a run")
    return not record
