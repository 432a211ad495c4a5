# FORWARDER
"""The bytes of a file that may be compressed, with a limit on how far they expand."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from base_dacbert.errors import InputError

MAX_EXPANSION = 200  # prose expands 3 to 5 times, and CoNLL-U up to 20
FREE_BYTES = 32_000_000  # so little may expand by any factor
PACKED_STEP, UNPACKED_STEP = 2**14, 2**16


def require_modest_expansion(name: object, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{name} expands more than {MAX_EXPANSION} times, which text does not. If it is sound, save it uncompressed"
        )


def require_modest_zlib(path: Path) -> None:
    """For a file that another library is about to unpack whole. If it is damaged, that library will say so."""
    unpacker, size = zlib.decompressobj(), 0
    with path.open("rb") as file, suppress(zlib.error):
        while not unpacker.eof and (block := file.read(PACKED_STEP)):
            size += len(unpacker.decompress(block))
            require_modest_expansion(path, file.tell(), size)


@contextmanager
def open_unpacked(path: Path) -> Iterator[BinaryIO]:
    """xopen gets no name, so that it goes by the content: a browser unpacks a file and leaves `.gz` on it."""
    with _InSteps(io.FileIO(os.open(path, os.O_RDONLY))) as packed, xopen(packed, "rb", threads=0) as unpacked:
        yield io.BufferedReader(_Watched(path, packed, unpacked))


class _InSteps(io.BufferedReader):
    """Its position tells how much has been unpacked, since no decompressor gets far ahead."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, PACKED_STEP))

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[:PACKED_STEP])


class _Watched(io.RawIOBase):
    """Reads ahead while the expansion is suspect, so that a file is refused before time goes into its lines."""

    def __init__(self, path: Path, packed: BinaryIO, unpacked: BinaryIO) -> None:
        self.path, self.packed, self.unpacked, self.ahead = path, packed, unpacked, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self.ahead.readinto(buffer):
            return count
        start, self.ahead = self.packed.tell(), io.BytesIO()
        while self.ahead.write(self.unpacked.read(UNPACKED_STEP)):
            if self.ahead.tell() <= MAX_EXPANSION * (self.packed.tell() - start):
                break
            require_modest_expansion(self.path, self.packed.tell() - start, self.ahead.tell())
        self.ahead.seek(0)
        return self.ahead.readinto(buffer)
