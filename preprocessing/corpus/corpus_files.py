"""Which files of a folder hold a corpus's text, and which only describe it."""

import logging
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.folders import files_under
from base_dacbert.files.json_records import read_json_records
from base_dacbert.files.storage import REPORT_RECORDS
from base_dacbert.files.tables import DELIMITED, JSON, PARQUET, lacks_columns, read_table
from base_dacbert.files.text import content_suffix
from preprocessing.treebanks import conllu

from .parsed_text import DOCBIN
from .plain_text import is_about_the_data
from .reading_flags import ReadingFlags

TABLES = DELIMITED + JSON + PARQUET
MAX_NAMED = 5  # files in one message
MAX_NOTES = 10
RECORD_START_BYTES = 100
SMALL_JSON_FILES, SMALL_JSON_BYTES = 20, 1_000_000  # the ones that are looked into among JSON that is the corpus

_TEXT = ("", ".txt", ".text", ".raw", ".train", ".tokens")
_PARSED = conllu.SUFFIXES + DOCBIN
_OTHER_FORMATS = (".html", ".htm", ".xml", ".rtf")  # text, but not prose
_OUR_RECORDS = ("run.json", "prepared.json", "results.json", *REPORT_RECORDS)
_FORMATS = "plain text (.txt), JSON, CSV, TSV, Parquet, CoNLL-U or DocBin"
_METADATA = re.compile(  # at the end of the name, but for its suffixes
    r"(?<![a-z])(meta(data)?|infos?|config|state|stats|index|manifest|schema|datapackage|dataset_dict|labels|classes)"
    r"[^a-z.]*(\.|$)"
)


def files_at(path: Path, flags: ReadingFlags, ignored: Path | None, logger: logging.Logger) -> list[Path]:
    """A file that is named is always read."""
    if not path.exists():
        raise InputError(f"--train_file {path}: no such file or folder")
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"--train_file {path} is a pipe or a device. Save the text to a file")
        if content_suffix(path) in _OTHER_FORMATS:
            raise InputError(f"{path}: cannot read {content_suffix(path)} files. Save the text as {_FORMATS}")
        return [path]

    def skip(unwanted: list[Path], reason: str) -> list[Path]:
        if unwanted:
            names = ", ".join(str(file.relative_to(path)) for file in unwanted[:MAX_NAMED])
            more = ", ..." if len(unwanted) > MAX_NAMED else ""
            logger.warning(f"Skipping {len(unwanted):,} file(s) in {path} that {reason}: {names}{more}")
        dropped = set(unwanted)
        return [file for file in files if file not in dropped]

    files = files_under(path, lambda folder: _may_hold_text(folder, ignored, logger), logger)
    files = skip([f for f in files if content_suffix(f) not in _TEXT + TABLES + _PARSED], f"are not {_FORMATS}")
    texts = [file for file in files if content_suffix(file) in _TEXT]
    parsed = {_without_suffixes(file) for file in files if content_suffix(file) in _PARSED}
    files = skip([file for file in texts if _without_suffixes(file) in parsed], "are copies of parsed text")
    present = set(files)
    twins = [file for file in files if file.suffix.lower() != content_suffix(file) and file.with_suffix("") in present]
    files = skip(twins, "are compressed copies of others")
    texts = [file for file in files if content_suffix(file) in _TEXT]
    notes = list(filter(is_about_the_data, texts))
    if len(notes) <= max(MAX_NOTES, len(files) / 2):  # or else it is a corpus of them
        files = skip(notes, "describe the data, and are read only if they are named")
    files = skip(_metadata(files, flags), f"have no column {flags.text_column_name!r}, and so count as metadata")
    if not files:
        raise InputError(f"the folder {path} holds no {_FORMATS}")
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
            first = next(read_json_records(file, flags.encoding, BrokenRows()), None)
            if not (first and isinstance(first.value, dict)):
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


def _may_hold_text(folder: Path, ignored: Path | None, logger: logging.Logger) -> bool:
    """Not if it is the cache, or the output of one of our commands."""
    if folder.resolve() == ignored:
        return False
    if record := next((name for name in _OUR_RECORDS if _is_a_record(folder / name)), None):
        logger.warning(f"Skipping {folder}, which holds a {record} and so looks like the output of a run")
    return not record
