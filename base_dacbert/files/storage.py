"""Writes that an interruption cannot leave half done, entries of the cache, and JSON records with a version."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from huggingface_hub.constants import HF_HOME
from pydantic import BaseModel, ValidationError

from base_dacbert.errors import InputError, first_line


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
            with suppress(PermissionError), scratch.open("rb+") as file:  # it may have been given a read-only mode
                os.fsync(file.fileno())
        else:
            follow_umask(scratch)
        scratch.replace(path)
    finally:
        remove(scratch)


def copy_into(folder: Path, files: dict[Path, Path]) -> None:
    """`files` has each source by its path in the folder."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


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


def checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def keep_checksum(path: Path) -> None:
    with atomically(checksum_path(path)) as scratch:
        scratch.write_bytes(checksum(path).encode())


@contextmanager
def new_entry(path: Path) -> Iterator[Path]:
    """Yield the scratch name under which to write a file of the cache."""
    with atomically(path) as scratch:
        yield scratch
    keep_checksum(path)


def is_whole(path: Path) -> bool:
    """A file in the cache has its checksum beside it. One that does not match counts as absent, and is made anew."""
    try:
        return checksum_path(path).read_bytes() == remembered_checksum(path).encode()
    except OSError:
        return False


class Record(BaseModel):
    """A JSON file with a format version, whose fields are checked where it is read."""

    FORMAT: ClassVar[int] = 1  # the newest version, which is the one written

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            is_newer = stored["format_version"] > cls.FORMAT
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is damaged, or was not written by dacbert ({type(error).__name__}: {first_line(error)})"
            ) from error
        if is_newer:
            raise InputError(
                f"{path} has format {stored['format_version']}, but this dacbert reads up to {cls.FORMAT}. Upgrade it"
            )
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"]))
            where = f" at the field {field}" if field else ""  # a fault between fields names them itself
            reason = fault.get("ctx", {}).get("error", fault["msg"].lower())
            raise InputError(f"{path} is damaged{where}: {reason}") from error

    @classmethod
    def read_if_there(cls, path: Path) -> Self | None:
        return cls.read(path) if path.exists() else None

    def write(self, path: Path) -> None:
        """An optional field that was never set is left out."""
        write_json(path, {"format_version": self.FORMAT, **self.model_dump(exclude_unset=True)})
