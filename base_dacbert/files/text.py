"""Read a text file's lines, however it was compressed and encoded."""

import codecs
import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import BinaryIO

import chardet
from xopen import xopen

from base_dacbert.errors import InputError, reported_as

ENCODING_HELP = "The text files' encoding, such as cp1251. By default UTF-8, UTF-16, UTF-32 or Windows-1252."
MAX_LINE_CHARS = 50_000_000  # fifteen times War and Peace
BLOCK_BYTES, MAX_ASCII_BLOCKS = 80_000, 1000  # chardet looks at up to 200,000 bytes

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
    with reported_as(f"cannot read {path}", Exception):  # each compression format and codec raises its own
        encoding = codecs.lookup(encoding or _detect_encoding(path)).name
        with _unpacked(path) as raw, io.TextIOWrapper(raw, encoding, "surrogateescape", newline="") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), start=1):
                if len(line) > MAX_LINE_CHARS:
                    raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARS:,} characters. Break it up")
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: holds a zero byte, so it is not text in {encoding}")
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"{path}, line {number}: not {encoding}. {_MENDING}")
                yield line, line if "utf" in encoding else line.encode(encoding).decode("utf-8", "surrogateescape")


@contextmanager
def _unpacked(path: Path) -> Iterator[BinaryIO]:
    """xopen gets no name, so that it goes by the content: a browser unpacks a file and leaves `.gz` on it."""
    with os.fdopen(os.open(path, os.O_RDONLY), "rb") as nameless, xopen(nameless, "rb", threads=0) as file:
        yield file


def _detect_encoding(path: Path) -> str:
    """From the file's start and the first blocks that are not plain ASCII, which fits any encoding."""
    with _unpacked(path) as file:
        start, blocks = file.read(BLOCK_BYTES), islice(iter(partial(file.read, BLOCK_BYTES), b""), MAX_ASCII_BLOCKS)
        sample = b"".join([start, *islice(dropwhile(bytes.isascii, blocks) if start.isascii() else blocks, 2)])
    found = chardet.detect(sample, include_encodings=["ascii", *_DETECTED], no_match_encoding=None, compat_names=False)
    if found["encoding"] is None and found["mime_type"] != "application/octet-stream":
        raise InputError(f"{path} is {found['mime_type']}, not text. Unpack it, or save it as plain text")
    if found["encoding"] == "cp1252":
        _warn_once(f"{path} is not Unicode, so it is read as Windows-1252. If that is wrong, give --encoding.")
    return (found["encoding"] or "utf-8").replace("ascii", "utf-8")
