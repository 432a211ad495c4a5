# FORWARDER
"""`saved_files.json` lists what we saved in a folder, with checksums. No other file there is ours to delete."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from base_dacbert.errors import InputError

from .records import Record
from .storage import checksum, follow_umask, remembered_checksum, remove

logger = logging.getLogger(__name__)

SAVED_FILES = "saved_files.json"
SWEEP_FILES = "sweep_files.json"  # a list of its own, since a sweep may share its folder with a checkpoint
_SCRATCH = ".saving.partial"


class FileList(Record):
    files: dict[str, str]  # by the path below the record's folder, each with its checksum

    def present(self, folder: Path) -> dict[Path, str]:
        """Those that are still there. A name or a link that leads out of the folder is passed over."""
        paths = {folder / name: value for name, value in self.files.items()}
        inside = folder.resolve()
        return {
            path: value for path, value in paths.items() if path.is_file() and path.resolve().is_relative_to(inside)
        }


def checksums_below(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): checksum(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def read_list(folder: Path, list_name: str = SAVED_FILES) -> FileList | None:
    """None also if it is damaged, which makes no file ours."""
    with suppress(InputError):
        return FileList.read_if_there(folder / list_name)
    return None


def write_list(folder: Path, files: dict[str, str], list_name: str = SAVED_FILES) -> None:
    FileList(files=files).write(folder / list_name)


def changed_file(folder: Path, passed_over: tuple[str, ...] = ()) -> str | None:
    """The first listed file that is missing or differs, but for those with the suffixes `passed_over`."""
    if not (listed := read_list(folder)):
        return SAVED_FILES
    for name, value in listed.files.items():
        path = folder / name  # in the Hub's cache, a link that leads out of the folder
        if not name.endswith(passed_over) and not (path.is_file() and remembered_checksum(path) == value):
            return name
    return None


def foreign_names(folder: Path) -> set[str]:
    """What the folder holds at its top, beyond what is listed and what a killed save left."""
    listed = read_list(folder) or FileList(files={})
    ours = {SAVED_FILES, *(name.partition("/")[0] for name in listed.files)}
    return {path.name for path in folder.glob("*") if not path.match(".*partial")} - ours


@contextmanager
def saving_into(folder: Path, list_name: str = SAVED_FILES) -> Iterator[Path]:
    """Yield a scratch folder. Its files then move into `folder`, and join its list. The caller holds its lock."""
    scratch = folder / _SCRATCH
    remove(scratch)  # what a killed command left
    scratch.mkdir(parents=True)
    try:
        yield scratch
        follow_umask(scratch)
        new, listed = checksums_below(scratch), read_list(folder, list_name) or FileList(files={})
        for name, value in new.items():
            _make_way(folder / name, {value, listed.files.get(name)})
        write_list(folder, listed.files | new, list_name)
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(folder / name)
    finally:
        remove(scratch)


def withdraw(path: Path, folder: Path, list_name: str) -> None:
    """Delete an outdated file below `folder` if it is as we saved it, and else set it aside."""
    listed = read_list(folder, list_name) or FileList(files={})
    _make_way(path, {listed.files.get(path.relative_to(folder).as_posix())})


def remove_saved(folder: Path, list_name: str = SAVED_FILES) -> None:
    """Delete the listed files, the folders below that this leaves empty, and the list."""
    if not (listed := read_list(folder, list_name)):
        return
    for path in listed.present(folder):
        path.unlink()
        remove_empty(*(parent for parent in path.parents if folder in parent.parents))
    remove(folder / _SCRATCH)
    (folder / list_name).unlink()


def remove_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def set_aside(path: Path, reason: str = "was changed, or is not listed as dacbert's own") -> None:
    """Give what is in the way another name, and say so."""
    names = (path.with_name(f"kept-{number}-{path.name}") for number in count(1))
    kept = path.rename(next(name for name in names if not (name.exists() or name.is_symlink())))
    logger.warning(f"{path} {reason}. It is kept as {kept}")


def _make_way(path: Path, expendable: Collection[str | None]) -> None:
    if path.is_file() and checksum(path) in expendable:
        path.unlink()
    elif path.exists():
        set_aside(path)
