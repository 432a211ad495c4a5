"""A file in the cache has its checksum beside it. One that does not match counts as absent, and so is made anew."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .storage import atomically, checksum, remembered_checksum


def checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def keep_checksum(path: Path) -> None:
    with atomically(checksum_path(path)) as scratch:
        scratch.write_bytes(checksum(path).encode())


@contextmanager
def new_entry(path: Path) -> Iterator[Path]:
    """Yield the scratch name to write it under."""
    with atomically(path) as scratch:
        yield scratch
    keep_checksum(path)


def is_whole(path: Path) -> bool:
    try:
        return checksum_path(path).read_bytes() == remembered_checksum(path).encode()
    except OSError:
        return False
