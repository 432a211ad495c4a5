"""Documents from local files and from data sets on the Hub."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.storage import REPORT_RECORDS
from base_dacbert.files.tables import DELIMITED, JSON_LINES, PARQUET, Row, read_table, starts_as_json
from base_dacbert.files.text import content_suffix, read_lines
from modeling_dacbert.parsing_dacbert import cut_at_sentences
from preprocessing.hub_datasets import WHOLE, HubDataset, Piece
from preprocessing.treebanks import conllu

from .parsed_text import DOCBIN, read_parsed
from .plain_text import split_documents
from .reading_flags import ReadingFlags

logger = logging.getLogger(__name__)

MAX_DOCUMENT_CHARS = 100_000  # longer ones go on as a new document, so that part of a book can be held out
PARAGRAPH_BREAK = "\n\n"

_TEXT = ("", ".txt", ".text", ".raw", ".train", ".tokens")
_TABLES = DELIMITED + JSON_LINES + PARQUET
_PARSED = conllu.SUFFIXES + DOCBIN
_OTHER_FORMATS = (".html", ".htm", ".xml", ".rtf")  # text, but not prose
_OUR_RECORDS = ("run.json", "prepared.json", "results.json", *REPORT_RECORDS)
_FORMATS = "plain text (.txt), JSON Lines, CSV, TSV, Parquet, CoNLL-U or DocBin"


@dataclass(frozen=True)
class Source:
    place: Path | HubDataset
    flags: ReadingFlags
    named_as: str = ""  # by the user, which for a file may be its folder

    @property
    def text_column(self) -> str:
        return self.flags.text_column_name

    @property
    def encoding(self) -> str | None:
        return self.flags.encoding

    def __str__(self) -> str:
        return self.place.name if isinstance(self.place, HubDataset) else str(self.place)

    @cached_property
    def is_parsed(self) -> bool:
        if isinstance(self.place, HubDataset) or content_suffix(self.place) in _TABLES:
            return False
        return content_suffix(self.place) in DOCBIN or conllu.is_conllu(self.place, self.encoding)

    @property
    def is_table(self) -> bool:
        if isinstance(self.place, HubDataset):
            return True
        return content_suffix(self.place) in _TABLES or starts_as_json(self.place, self.encoding)

    def signature(self) -> list[object]:
        """What changes when the text does, found without reading it."""
        if isinstance(self.place, HubDataset):
            return [self.place.name, self.place.version, self.flags.reading_values()]
        stat = self.place.stat()
        version = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return [str(self.place.absolute()), *version, self.named_as, self.flags.reading_values()]

    def documents(self, piece: Piece = WHOLE) -> Iterator[str]:
        if isinstance(self.place, HubDataset):
            return from_rows(self.place.rows("train", [self.text_column], piece))
        if self.is_parsed:
            return read_parsed(self.place, MAX_DOCUMENT_CHARS, self.encoding)
        if self.is_table:
            return from_rows(read_table(self.place, [self.text_column], self.encoding))
        return from_lines(read_lines(self.place, self.encoding))


def find_sources(
    paths: Sequence[str],
    dataset_names: Sequence[str],
    flags: ReadingFlags | None = None,
    ignored: Path | None = None,
    streaming: bool = False,
    hub_cache: str | None = None,
) -> list[Source]:
    """Check that every source is there, before any is read. One that is named twice is read once."""
    flags = flags or ReadingFlags()
    files: dict[Path, Source] = {}
    for path in paths:
        for file in _files_at(Path(path).expanduser(), ignored and ignored.resolve()):
            files.setdefault(file.resolve(), Source(file, flags, path))
    on_hub = [HubDataset.find(name, streaming, hub_cache) for name in dict.fromkeys(dataset_names)]
    for dataset in on_hub:
        dataset.check_columns([flags.text_column_name])
    return [*files.values(), *(Source(dataset, flags, dataset.name) for dataset in on_hub)]


def _files_at(path: Path, ignored: Path | None) -> list[Path]:
    if not path.exists():
        raise InputError(f"--train_file {path}: no such file or folder")
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"--train_file {path} is a pipe or a device. Save the text to a file")
        if content_suffix(path) in _OTHER_FORMATS:
            raise InputError(f"{path}: cannot read {content_suffix(path)} files. Save the text as {_FORMATS}")
        return [path]

    readable: list[Path] = []
    skipped: list[Path] = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if _may_hold_text(Path(folder, name), ignored))
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            (readable if content_suffix(file) in _TEXT + _TABLES + _PARSED else skipped).append(file)
    parsed = {_without_suffixes(file) for file in readable if content_suffix(file) in _PARSED}
    for file in [file for file in readable if parsed and content_suffix(file) in _TEXT]:
        if _without_suffixes(file) in parsed or file.stem == "LICENSE":  # as in a UD release
            logger.info(f"Skipping {file}, which lies beside parsed text as its copy or its licence")
            readable.remove(file)
    if not readable:
        raise InputError(f"the folder {path} holds no {_FORMATS}")
    if skipped:
        examples = ", ".join(file.name for file in skipped[:3])
        logger.warning(f"Skipping {len(skipped)} file(s) in {path} that are not {_FORMATS}, such as {examples}")
    return readable


def _without_suffixes(file: Path) -> str:
    return str(file).lower().rpartition(content_suffix(file))[0] if content_suffix(file) else str(file).lower()


def _may_hold_text(folder: Path, ignored: Path | None) -> bool:
    """Not if it is hidden, the cache, or the output of one of our commands."""
    if folder.name.startswith(".") or folder.resolve() == ignored:
        return False
    if record := next((name for name in _OUR_RECORDS if (folder / name).exists()), None):
        logger.warning(f"Skipping {folder}, which holds a {record} and so looks like the output of a run")
    return not record


def from_lines(lines: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(map(_as_documents, split_documents(lines)))


def from_rows(rows: Iterable[Row]) -> Iterator[str]:
    """Each row is a document, and each line of its text a paragraph."""
    for where, (text,) in rows:
        if isinstance(text, str):
            yield from _as_documents(text.splitlines())
        elif text is not None:
            raise InputError(f"{where}: the text column holds {type(text).__name__}, not text")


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
