# FORWARDER
"""Read a text file's lines, however it was compressed and encoded."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import dropwhile, islice
from pathlib import Path

import chardet

from base_dacbert.errors import InputError, reported_as

from .unpacking import open_unpacked

ENCODING_HELP = "The text files' encoding, such as cp1251. By default UTF-8, UTF-16, UTF-32 or Windows-1252."
MAX_LINE_CHARS = 50_000_000  # fifteen times War and Peace
BLOCK_BYTES, MAX_ASCII_BLOCKS = 80_000, 1000  # chardet looks at up to 200,000 bytes
BLOCK_CHARS = 2**16

_DETECTED = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
_UNDECODED = re.compile("[\udc80-\udcff]")  # how the "surrogateescape" handler marks a byte that does not fit
_MENDING = "Give the right --encoding, or drop the stray bytes with `iconv -c`"
_warn_once = cache(logging.getLogger(__name__).warning)


def content_suffix(path: Path) -> str:
    """The suffix that names the format: `.txt` for `book.TXT.gz`."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in (".gz", ".bz2", ".xz", ".zst") else name).suffix


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield lines without their endings or byte-order marks."""
    return (line.rstrip("\r\n").replace("\ufeff", "") for line, _ in read_lines_as_saved(path, encoding))


def read_lines_as_saved(path: Path, encoding: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield each line, and a copy whose UTF-8 with "surrogateescape" is its bytes. UTF-16 and UTF-32 become UTF-8."""
    with _opened(path, encoding, newline="") as file:
        encoding = file.encoding
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), start=1):
            if len(line) > MAX_LINE_CHARS:
                raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARS:,} characters. Break it up")
            _require_text(path, number, line, encoding)
            yield line, line if "utf" in encoding else line.encode(encoding).decode("utf-8", "surrogateescape")


def read_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The text in pieces, however long its lines are, with `\\n` for each line ending and no byte-order mark."""
    with _opened(path, encoding, newline=None) as file:
        number = 1
        for block in iter(partial(file.read, BLOCK_CHARS), ""):
            _require_text(path, number, block, file.encoding)
            number += block.count("\n")
            yield block.replace("\ufeff", "") or " "


@contextmanager
def _opened(path: Path, encoding: str | None, newline: str | None) -> Iterator[io.TextIOWrapper]:
    with reported_as(f"cannot read {path}", Exception):  # each compression format and codec raises its own
        stat = path.stat()
        encoding = codecs.lookup(encoding or _detect_encoding(path, stat.st_size, stat.st_ctime_ns)).name
        with open_unpacked(path) as raw, io.TextIOWrapper(raw, encoding, "surrogateescape", newline) as file:
            yield file


def _require_text(path: Path, first_line: int, text: str, encoding: str) -> None:
    if "\0" in text:
        number = first_line + text.count("\n", 0, text.index("\0"))
        raise InputError(f"{path}, line {number}: holds a zero byte, so it is not text in {encoding}")
    if not text.isascii() and (stray := _UNDECODED.search(text)):
        number = first_line + text.count("\n", 0, stray.start())
        raise InputError(f"{path}, line {number}: not {encoding}. {_MENDING}")


@lru_cache  # a reader opens its file several times to tell its shape
def _detect_encoding(path: Path, *version: int) -> str:
    """From the file's start and the first blocks that are not plain ASCII, which fits any encoding."""
    with open_unpacked(path) as file:
        start, blocks = file.read(BLOCK_BYTES), islice(iter(partial(file.read, BLOCK_BYTES), b""), MAX_ASCII_BLOCKS)
        sample = b"".join([start, *islice(dropwhile(bytes.isascii, blocks) if start.isascii() else blocks, 2)])
    found = chardet.detect(sample, include_encodings=["ascii", *_DETECTED], no_match_encoding=None, compat_names=False)
    if found["encoding"] is None and found["mime_type"] != "application/octet-stream":
        raise InputError(f"{path} is {found['mime_type']}, not text. Unpack it, or save it as plain text")
    if found["encoding"] == "cp1252":
        if sample.isascii():  # with a terminal's colour codes, say
            return "utf-8"
        _warn_once(f"{path} is not Unicode, so it is read as Windows-1252. If that is wrong, give --encoding.")
    return (found["encoding"] or "utf-8").replace("ascii", "utf-8")
