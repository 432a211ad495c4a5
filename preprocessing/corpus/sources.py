"""Documents from local files and from data sets on the Hub."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.folders import each_once
from base_dacbert.files.json_records import starts_as_json
from base_dacbert.files.tables import Row, read_table
from base_dacbert.files.text import content_suffix, read_lines
from modeling_dacbert.parsing_dacbert import cut_at_sentences
from preprocessing.hub_datasets import WHOLE, HubDataset, Piece
from preprocessing.treebanks import conllu

from .corpus_files import TABLES, files_at
from .markup import SAMPLE_CHARS
from .parsed_text import DOCBIN, read_parsed
from .plain_text import split_documents, warn_of_structure
from .reading_flags import ReadingFlags
from .remarks import Remarks

logger = logging.getLogger(__name__)

MAX_DOCUMENT_CHARS = 100_000  # longer ones go on as a new document, so that part of a book can be held out
PARAGRAPH_BREAK = "\n\n"


@dataclass(frozen=True)
class Source:
    place: Path | HubDataset
    flags: ReadingFlags
    named_as: str = ""  # by the user, which for a file may be its folder
    remarks: Remarks = field(default_factory=partial(Remarks, logger), compare=False)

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
        if isinstance(self.place, HubDataset) or self.is_table:
            return False
        if content_suffix(self.place) in DOCBIN + conllu.SUFFIXES:
            return True
        return not self.flags.as_plain_text and conllu.is_conllu(self.place, self.encoding)

    @cached_property
    def is_table(self) -> bool:
        if isinstance(self.place, HubDataset) or content_suffix(self.place) in TABLES:
            return True
        may_be_json = not self.flags.as_plain_text and content_suffix(self.place) not in DOCBIN
        return may_be_json and starts_as_json(self.place, self.encoding)

    def signature(self) -> list[object]:
        """What changes when the text does, found without reading it."""
        if isinstance(self.place, HubDataset):
            return [self.place.name, self.place.version, self.flags.reading_values()]
        stat = self.place.stat()
        version = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return [str(self.place.absolute()), *version, self.named_as, self.flags.reading_values()]

    def documents(self, piece: Piece = WHOLE) -> Iterator[str]:
        if isinstance(self.place, HubDataset):
            return self.from_rows(self.place.rows("train", [self.text_column], piece))
        if self.is_parsed:
            return read_parsed(self.place, MAX_DOCUMENT_CHARS, self.flags)
        if self.is_table:
            return self.from_rows(self._table_rows(self.place))
        return self.from_lines(read_lines(self.place, self.encoding))

    def from_lines(self, lines: Iterable[str]) -> Iterator[str]:
        say = partial(self.remarks.say, self)
        documents = split_documents(lines, say, self.flags.hard_wrapped, self.flags.as_plain_text)
        return chain.from_iterable(map(_as_documents, documents))

    def from_rows(self, rows: Iterable[Row]) -> Iterator[str]:
        """Each row is a document, and each line of its text a paragraph."""
        texts = (text for _, (text,) in map(_with_text, rows) if text is not None)
        first, size = [], 0
        while size < SAMPLE_CHARS and (text := next(texts, None)) is not None:
            first.append(text)
            size += len(text) + 1
        if not self.flags.as_plain_text:
            warn_of_structure([line for text in first for line in text.splitlines()], partial(self.remarks.say, self))
        for text in chain(first, texts):
            yield from _as_documents(text.splitlines())

    def _table_rows(self, path: Path) -> Iterator[Row]:
        if content_suffix(path) not in TABLES:
            self.remarks.say(self, "as JSON", "starts as JSON, and is read as that. --as_plain_text stops that")
        broken = BrokenRows(self.flags.skip_broken)
        rows = read_table(path, [self.text_column], self.flags, broken)
        return broken.counted(path, broken.without(_with_text, rows))


def find_sources(
    paths: Sequence[str],
    dataset_names: Sequence[str],
    flags: ReadingFlags | None = None,
    ignored: Path | None = None,
    streaming: bool = False,
    hub_cache: str | None = None,
) -> list[Source]:
    """Check that every source is there, before any is read. One that is named twice is read once."""
    flags, remarks = flags or ReadingFlags(), Remarks(logger)
    named_as: dict[Path, str] = {}
    for path in paths:
        for file in files_at(Path(path).expanduser(), flags, ignored and ignored.resolve(), logger):
            named_as.setdefault(file, path)
    on_hub = [HubDataset.find(name, streaming, hub_cache) for name in dict.fromkeys(dataset_names)]
    for dataset in on_hub:
        dataset.check_columns([flags.text_column_name])
    files = [Source(file, flags, named_as[file], remarks) for file in each_once(named_as, logger)]
    return files + [Source(dataset, flags, dataset.name, remarks) for dataset in on_hub]


def _with_text(row: Row) -> Row:
    """Or with None, for an empty cell."""
    where, (text,) = row
    if isinstance(text, str):
        return row
    if text is None or text != text:  # NaN is how pandas has an empty cell
        return where, [None]
    hint = ". From pandas, save with orient='records'" if isinstance(text, dict | list) else ""
    raise InputError(f"{where}: the text column holds {type(text).__name__}, not text{hint}")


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
