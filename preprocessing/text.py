"""A text file's lines, however it was compressed and encoded."""

import codecs
import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import BinaryIO

import chardet
from xopen import xopen

from base_dacbert.errors import InputError, reported_as

ENCODING_HELP = "The text files' encoding, such as cp1251. By default UTF-8, UTF-16, UTF-32 or Windows-1252."
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
MAX_LINE_CHARS = 50_000_000  # fifteen times War and Peace
MAX_EXPANSION = 200  # prose expands 3 to 5 times, and CoNLL-U up to 20
FREE_BYTES = 32_000_000  # so little may expand by any factor
BLOCK_BYTES, MAX_ASCII_BLOCKS = 80_000, 1000  # chardet looks at up to 200,000 bytes
BLOCK_CHARS = 2**16
MEASURED_CHARS = 8_000_000  # show how well a file is compressed, though its decompressor reads ahead

_DETECTED = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
_UNDECODED = re.compile("[\udc80-\udcff]")  # how the "surrogateescape" handler marks a byte that does not fit
_MENDING = "Give the right --encoding, or drop the stray bytes with `iconv -c`"
_warn_once = cache(logging.getLogger(__name__).warning)


def content_suffix(path: Path) -> str:
    """The suffix that names the format: `.txt` for `book.TXT.gz`."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


def read_lines(path: Path, encoding: str | None = None, keep_ends: bool = False) -> Iterator[str]:
    """Yield lines without byte-order marks."""
    lines = (line.replace("\ufeff", "") for line, _ in read_lines_as_saved(path, encoding))
    return lines if keep_ends else (line.rstrip("\r\n") for line in lines)


def read_lines_as_saved(path: Path, encoding: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield each line, and a copy whose UTF-8 with "surrogateescape" is its bytes. UTF-16 and UTF-32 become UTF-8."""
    for number, line, codec in _pieces(path, encoding, MAX_LINE_CHARS + 1, newline=""):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARS:,} characters. Break it up")
        yield line, line if "utf" in codec else line.encode(codec).decode("utf-8", "surrogateescape")


def read_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines, with `\\n` for each ending, and those of any length in pieces."""
    return (piece.replace("\ufeff", "") for _, piece, _ in _pieces(path, encoding, BLOCK_CHARS, newline=None))


def start_of(path: Path, encoding: str | None, chars: int) -> tuple[str, float]:
    """The lines in so many characters, or the start of one, and about what share of the file they are."""
    with _opened(path, encoding, newline=None) as file:
        text = file.read(MEASURED_CHARS)
        read = os.lseek(file.fileno(), 0, os.SEEK_CUR) / path.stat().st_size if len(text) == MEASURED_CHARS else 1
    start = text if len(text) <= chars else text[: text.rfind("\n", chars // 8, chars) + 1 or chars]
    return start, read * len(start) / len(text) if text else 1


def require_modest_expansion(name: object, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES and unpacked > MAX_EXPANSION * packed:
        raise InputError(
            f"{name} expands more than {MAX_EXPANSION} times, which text does not. If it is sound, save it uncompressed"
        )


@contextmanager
def _unpacked(path: Path) -> Iterator[BinaryIO]:
    """xopen gets no name, so that it goes by the content: a browser unpacks a file and leaves `.gz` on it."""
    with (
        reported_as(f"cannot read {path}", Exception),  # each compression format and codec raises its own
        path.open("rb") as named,
        open(named.fileno(), "rb", closefd=False) as nameless,
        xopen(nameless, "rb", threads=0) as file,
    ):
        yield file


@contextmanager
def _opened(path: Path, encoding: str | None, newline: str | None) -> Iterator[io.TextIOWrapper]:
    with _unpacked(path) as raw:
        codec = codecs.lookup(encoding or _detect_encoding(path, path.stat().st_size, path.stat().st_ctime_ns)).name
        yield io.TextIOWrapper(raw, codec, "surrogateescape", newline)


def _pieces(path: Path, encoding: str | None, most_chars: int, newline: str | None) -> Iterator[tuple[int, str, str]]:
    """Each with its line's number and the codec."""
    with _opened(path, encoding, newline) as file:
        size, codec, number, chars = path.stat().st_size, file.encoding, 1, 0
        for piece in iter(partial(file.readline, most_chars), ""):
            require_modest_expansion(path, size, chars := chars + len(piece))
            if "\0" in piece:
                raise InputError(f"{path}, line {number}: holds a zero byte, so it is not text in {codec}")
            if not piece.isascii() and _UNDECODED.search(piece):
                raise InputError(f"{path}, line {number}: not {codec}. {_MENDING}")
            yield number, piece, codec
            number += piece[-1] in "\r\n"


@lru_cache  # a reader opens its file several times to tell its shape
def _detect_encoding(path: Path, *version: int) -> str:
    """From the file's start and the first blocks that are not plain ASCII, which fits any encoding."""
    with _unpacked(path) as file:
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
