"""Read a text file's lines, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError, first_line

logger = logging.getLogger(__name__)

MAX_LINE_CHARS = 50_000_000  # fifteen times War and Peace

_COMPRESSED: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_NOT_TEXT = {b"PK\x03\x04": "a zip archive or an Office file", b"%PDF-": "a PDF", b"\x28\xb5\x2f\xfd": "a zstd archive"}
_BYTE_ORDER_MARKS = {  # UTF-32's start with UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")  # how the "surrogateescape" handler marks what is not UTF-8


def content_suffix(path: Path) -> str:
    """The suffix that names the format: `.txt` for `book.TXT.gz`."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in (".gz", ".bz2", ".xz") else name).suffix


def read_lines(path: Path) -> Iterator[str]:
    """Yield lines without their endings or byte-order marks. Bytes that are not UTF-8 are read as Windows-1252."""
    return (line.replace("\ufeff", "") for line, _ in read_lines_as_saved(path))


def read_lines_as_saved(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line's text, and the line as it was saved: encoding that with "surrogateescape" gives its bytes."""
    has_warned = False
    try:
        with _open_text(path) as file:
            for number, saved in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), start=1):
                if len(saved) > MAX_LINE_CHARS:
                    raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARS:,} characters. Break it up")
                if "\0" in saved:
                    raise InputError(f"{path}, line {number}: holds a zero byte, so it is not a text file")
                line = saved.rstrip("\r\n")
                if not line.isascii():
                    line, repairs = _STRAY_BYTES.subn(_as_windows_1252, line)
                    if repairs and not has_warned:
                        logger.warning(f"{path}, line {number}: not UTF-8; reading such bytes as Windows-1252")
                        has_warned = True
                yield line, saved
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot read {path}: {first_line(error)}") from error


def _open_text(path: Path) -> io.TextIOWrapper:
    with path.open("rb") as raw:
        magic = raw.read(8)
    if kind := next((kind for start, kind in _NOT_TEXT.items() if magic.startswith(start)), None):
        raise InputError(f"{path} is {kind}, not text. Unpack it, or save it as plain text")
    opener = next((opener for start, opener in _COMPRESSED.items() if magic.startswith(start)), open)
    with opener(path, "rb") as file:
        encoding = _encoding_of(file.read(1024))
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    return io.TextIOWrapper(opener(path, "rb"), encoding, errors, newline="")


def _encoding_of(start: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    for offset, encoding in enumerate(("utf-16-be", "utf-16-le")):  # in English, nearly every other byte is zero
        if start[offset::2].count(0) > len(start) * 0.4:
            return encoding
    return "utf-8"


def _as_windows_1252(match: re.Match[str]) -> str:
    return match[0].encode("utf-8", "surrogateescape").decode("cp1252", "replace")
