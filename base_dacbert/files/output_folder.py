"""What a command writes for its user. A list of checksums says which files are ours, and no other file is lost."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from base_dacbert.errors import InputError

from .disk import check_writable
from .storage import Record, atomically, checksum, follow_umask, remembered_checksum, remove, write_json

logger = logging.getLogger(__name__)

SAVED = "saved_files"
SWEEP = "sweep_files"  # a list of its own, since a sweep may share its folder with a checkpoint
MODEL_COPY = "copied_files"  # of a sweep's only model, at the top of its folder
REPORTS = ("norms", "rank", "blimp", "compare", "probe")
_SAVING = ".saving.partial"  # one name, so that the next save deletes what a killed one left


class FileList(Record):
    """Any other field says how the output was made, and is only for people to read."""

    files: dict[str, str]  # by the path below the list's folder, each with its checksum


class OutputFolder:
    """A folder, with the files in it that `NAME.json` lists.

    Args:
        name: `SAVED` for a model or prepared data, `SWEEP`, or the command whose report the folder holds.
        overwrite: Whether `writing` may replace files that are not as we wrote them.
    """

    def __init__(self, path: str | os.PathLike[str], name: str = SAVED, overwrite: bool = False) -> None:
        self.path, self.overwrite = Path(path).expanduser(), overwrite
        self.list_path = self.path / f"{name}.json"

    def listed(self) -> dict[str, str] | None:
        """None without a list. One that is damaged, or is a user's own file of that name, makes no file ours."""
        with suppress(InputError, OSError):
            return FileList.read(self.list_path).files
        return None

    def present(self) -> dict[Path, str]:
        """The listed files that are still there. A name or a link that leads out of the folder is passed over."""
        paths, root = {self.path / name: value for name, value in (self.listed() or {}).items()}, self.path.resolve()
        return {path: value for path, value in paths.items() if path.is_file() and path.resolve().is_relative_to(root)}

    def changed_file(self, passed_over: tuple[str, ...] = ()) -> str | None:
        """The list if there is none, or else the first listed file that is missing or differs."""
        if (listed := self.listed()) is None:
            return self.list_path.name
        for name, value in listed.items():
            path = self.path / name  # in the Hub's cache, a link that leads out of the folder
            if not name.endswith(passed_over) and not (path.is_file() and remembered_checksum(path) == value):
                return name
        return None

    def foreign_names(self) -> set[str]:
        """What the folder holds at its top, beyond what is listed and what a killed save left."""
        ours = {self.list_path.name, *(name.partition("/")[0] for name in self.listed() or {})}
        return {path.name for path in self.path.glob("*") if not path.match(".*partial")} - ours

    def check(self, inputs: Sequence[str] = ()) -> None:
        """Refuse now, before any long work, what `writing` would refuse of the earlier output."""
        check_writable(self.path)
        present = self.present()
        doomed = {path.resolve() for path in present}
        if lost := [name for name in inputs if Path(name).expanduser().resolve() in doomed]:
            raise InputError(
                f"the input {lost[0]} is part of the output that this would replace. Choose another --output_dir"
            )
        if self.list_path.exists() and not self.overwrite:
            try:
                FileList.read(self.list_path)
            except InputError as error:
                raise InputError(f"{error}. Choose another --output_dir, or give --overwrite_output_dir") from error
        self._refuse(path for path in present if checksum(path) != present[path])

    @contextmanager
    def writing(self, **notes: object) -> Iterator[Path]:
        """Yield a scratch folder. Its files then take the place of all the earlier output."""
        self.check()
        with self._scratch(f".{uuid.uuid4().hex[:8]}.partial") as scratch:
            yield scratch
            new, earlier = _checksums_below(scratch), self.present()
            self._refuse(path for name in new if (path := self.path / name).exists() and path not in earlier)
            self._move_in(scratch, new, notes | {"files": new})
            for path in earlier.keys() - {self.path / name for name in new}:
                path.unlink(missing_ok=True)

    @contextmanager
    def adding(self) -> Iterator[Path]:
        """Yield a scratch folder. Its files then join the earlier ones, and a user's file in their way is set aside.

        The caller holds a lock on the folder.
        """
        with self._scratch(_SAVING) as scratch:
            yield scratch
            new, listed = _checksums_below(scratch), self.listed() or {}
            for name, value in new.items():
                if (path := self.path / name).exists() and not _has_checksum(path, value, listed.get(name)):
                    set_aside(path)
            self._move_in(scratch, new, {"files": listed | new})

    def adopt(self, files: Iterable[Path] | None = None) -> None:
        """List these files and no others as ours. By default, all that the folder holds."""
        paths = sorted(self.path.rglob("*") if files is None else files)
        FileList(files=_checksums(self.path, (path for path in paths if path != self.list_path))).write(self.list_path)

    def withdraw(self, path: Path) -> None:
        """Delete an outdated file if it is as we wrote it, and else set it aside."""
        if _has_checksum(path, self.present().get(path)):
            path.unlink()
        elif path.exists():
            set_aside(path)

    def set_changed_aside(self) -> None:
        for path, value in self.present().items():
            if checksum(path) != value:
                set_aside(path)

    def clear(self) -> None:
        """Delete the listed files, the folders below that this leaves empty, and the list."""
        if self.listed() is not None:
            for path in self.present():
                path.unlink()
                remove_empty(*(parent for parent in path.parents if self.path in parent.parents))
            remove(self.path / _SAVING)
            self.list_path.unlink()

    @contextmanager
    def locked(self, is_writer: bool = True) -> Iterator[None]:
        """One run at a time in a folder. If the run fails before it writes anything, no folder is left behind."""
        is_new, lock = not self.path.exists(), self.path / ".lock"
        with ExitStack() as undo:
            if is_writer:
                try:
                    undo.enter_context(FileLock(lock, timeout=0))
                except Timeout:
                    raise InputError(f"another run is using {self.path}") from None
                undo.callback(remove_empty, *[self.path] * is_new)
                undo.callback(lock.unlink, missing_ok=True)
            yield

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        remove(scratch := self.path / name)
        scratch.mkdir(parents=True)
        try:
            yield scratch
        finally:
            remove(scratch)

    def _move_in(self, scratch: Path, names: Iterable[str], record: dict[str, object]) -> None:
        """The list goes first: on a full disk that fails before anything is replaced."""
        follow_umask(scratch)
        write_json(self.list_path, {"format_version": FileList.FORMAT, **record})
        for name in names:
            (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            _keep_mode(path, scratch / name)
            (scratch / name).replace(path)

    def _refuse(self, paths: Iterable[Path]) -> None:
        if not self.overwrite and (path := next(iter(paths), None)):
            raise _would_be_lost(path, "output_dir")


class OutputFile:
    """The one file of a command such as `predict`. Its checksum is in a hidden file beside it."""

    def __init__(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        self.path, self.overwrite = Path(path).expanduser(), overwrite
        self._target = self.path.resolve()  # a link stays a link
        self._mark = self._target.with_name(f".{self._target.name}.sha256")

    def check(self, inputs: Sequence[str | os.PathLike[str]] = ()) -> None:
        """Refuse now, before any long work, what `writing` would refuse. An empty file has nothing to lose."""
        check_writable(self._target.parent)
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise InputError(f"--output_file {self.path} exists, and is not a regular file")
        if any(Path(name).exists() and self.path.samefile(name) for name in inputs):
            raise InputError(f"--output_file {self.path} is the input file. Give it another name")
        ours = self._mark.read_text(errors="replace") if self._mark.is_file() else None
        if not self.overwrite and self.path.stat().st_size and not _has_checksum(self.path, ours):
            raise _would_be_lost(self.path, "output_file")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch file. It then takes the file's name, and the mode of the one that it replaces."""
        self.check()
        with atomically(self._target) as scratch:
            scratch.touch(0o600 if self._target.exists() else 0o666)
            yield scratch
            written = checksum(scratch)
            _keep_mode(self._target, scratch)
        with atomically(self._mark) as scratch:
            scratch.write_text(written)


def earlier_reports(folder: Path) -> set[Path]:
    """The files of our reports in a folder of inputs, with their lists. A user's own `rank.json` is not among them."""
    lists = {report.list_path: report.listed() for report in (OutputFolder(folder, name) for name in REPORTS)}
    return {folder / name for path, listed in lists.items() if listed is not None for name in (path.name, *listed)}


def remove_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def set_aside(path: Path, reason: str = "was changed, or is not listed as dacbert's own") -> None:
    """Give what is in the way another name, and say so."""
    names = (path.with_name(f"kept-{number}-{path.name}") for number in count(1))
    kept = path.rename(next(name for name in names if not (name.exists() or name.is_symlink())))
    logger.warning(f"{path} {reason}. It is kept as {kept}")


def _checksums(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): checksum(path) for path in paths if path.is_file()}


def _checksums_below(folder: Path) -> dict[str, str]:
    return _checksums(folder, sorted(folder.rglob("*")))


def _has_checksum(path: Path, *values: str | None) -> bool:
    return any(values) and path.is_file() and checksum(path) in values


def _keep_mode(earlier: Path, new: Path) -> None:
    with suppress(OSError):  # there may be no earlier file, and some file systems have no modes
        shutil.copymode(earlier, new)


def _would_be_lost(path: Path, flag: str) -> InputError:
    return InputError(
        f"{path} was changed or was not written by this command, and would be lost. "
        f"Choose another --{flag}, or give --overwrite_{flag}"
    )
