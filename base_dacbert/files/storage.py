"""Names for cached results, and writes that an interruption cannot leave half done."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

REPORT_RECORDS = (
    "norms.json",
    "rank.json",
    "blimp.json",
    "compare.json",
    "probe.json",
)  # each lists its files


def cache_root(cache_dir: str | Path | None) -> Path:
    return Path(cache_dir).expanduser() if cache_dir else Path(HF_HOME, "dacbert")


def digest(*values: Any) -> str:
    """A short name that changes whenever any of the JSON-serialisable values does."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_checksum(path: Path) -> str:
    """For a file that is checked several times. It is read again only when it has changed."""
    stat = path.stat()
    return _checksum_of_version(path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _checksum_of_version(path: Path, *_: int) -> str:
    return checksum(path)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch name for a file or folder, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if scratch.is_file():  # or a machine that is lost may leave it empty under its final name
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        else:
            follow_umask(scratch)
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomically(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def follow_umask(folder: Path) -> None:
    """Give the files below a folder that we made the mode of any new file. safetensors saves for the owner alone.

    The folder's own mode shows the umask, which cannot be read without changing it for every thread.
    """
    mode = folder.stat().st_mode & 0o666
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with suppress(OSError):  # some file systems have no modes
                path.chmod(mode)
