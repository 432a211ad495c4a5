"""Which files a user's folders hold, whether folders can take what is to be written, and why a write failed."""

import errno
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from base_dacbert.errors import InputError, as_size, counted, first_line

HOW_TO_MOVE = "move the output with --output_dir, the cache with --cache_dir, or downloads with HF_HOME"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# safetensors, tokenizers and Arrow pass on only the system's words, and torch.save has its own.
_OF_TORCH = r"PytorchStreamWriter failed|unexpected pos \d"
_NO_ROOM_IN_WORDS = re.compile("|".join([*map(os.strerror, _NO_ROOM), _OF_TORCH]))


class _Disk(NamedTuple):
    mount: Path
    folders: str
    needed: int
    free: int


def files_under(root: Path, enters: Callable[[Path], bool], logger: logging.Logger) -> list[Path]:
    """In order of their names, at any depth. Hidden files and folders are passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read the folder {error.filename}: {error.strerror}") from error

    def is_new(folder: Path) -> bool:
        if was_seen := (real := folder.resolve()) in seen:
            logger.warning(f"Skipping {folder}, which leads to {real} a second time")
        seen.add(real)
        return not was_seen

    seen = {root.resolve(), *root.resolve().parents}
    files = []
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        below = (Path(folder, name) for name in sorted(subfolders) if not name.startswith(".") and name != "lost+found")
        subfolders[:] = [path.name for path in below if enters(path) and is_new(path)]
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if path.is_file():
                files.append(path)
            else:
                logger.warning(f"Skipping {path}, which is a broken link, a pipe or a device")
    return files


def each_once(files: Iterable[Path], logger: logging.Logger) -> list[Path]:
    """Of the names that a file has through symbolic or hard links, the first."""
    first: dict[Hashable, Path] = {}
    repeats = []
    for file in files:
        stat = file.stat()
        kept = first.setdefault((stat.st_dev, stat.st_ino) if stat.st_nlink > 1 else file.resolve(), file)
        if kept.absolute() != file.absolute():
            repeats.append(f"{file} is {kept}")
    if repeats:
        logger.warning(f"Skipping {counted(len(repeats), 'link')} to what is read anyway: {repeats[0]}")
    return list(first.values())


def check_writable(folder: Path) -> None:
    nearest = _nearest(folder)
    if not nearest.is_dir():
        raise InputError(f"cannot write to {folder}: {nearest} is {'a file' if nearest.exists() else 'a broken link'}")
    if not os.access(nearest, os.W_OK | os.X_OK):  # which a read-only mount fails too, even for root
        is_read_only = hasattr(os, "statvfs") and os.statvfs(nearest).f_flag & os.ST_RDONLY
        cause = "is on a read-only file system" if is_read_only else "gives you no permission to write"
        raise InputError(f"cannot write to {folder}: {nearest} {cause}. Choose another folder")
    try:  # permissions do not show a full disk, a quota, or a network file system that distrusts root
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"-")
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {nearest} takes no new file ({error.strerror}). Choose another folder"
        ) from error


def lack_of_room(error: BaseException | None) -> str | None:
    """The line for an error that comes from a full disk, whichever library has wrapped it."""
    while error:
        if getattr(error, "errno", None) in _NO_ROOM or _NO_ROOM_IN_WORDS.search(str(error)):
            return f"there is no room to write ({first_line(error)}). Make room, or {HOW_TO_MOVE}"
        error = error.__cause__ or error.__context__
    return None


def size_of(*paths: Path) -> int:
    """The bytes in files and folders. What is missing, or is deleted meanwhile, counts as empty."""
    size = 0
    for path in paths:
        for file in [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]:
            with suppress(OSError):
                size += 0 if file.is_dir() else file.stat().st_size
    return size


def describe_room(needs: Mapping[Path, int]) -> list[str]:
    return [f"{as_size(disk.needed)} for {disk.folders}, of {as_size(disk.free)} free" for disk in _disks(needs)]


def check_room(needs: Mapping[Path, int]) -> None:
    """Refuse folders that cannot be written, or that together would overfill their file system."""
    for folder, size in needs.items():
        if size:
            check_writable(folder)
    for disk in _disks(needs):
        if disk.needed > disk.free:
            raise InputError(
                f"about {as_size(disk.needed)} will be written to {disk.folders}, but the file system at {disk.mount} "
                f"has {as_size(disk.free)} free. Make room, or {HOW_TO_MOVE}"
            )


def _disks(needs: Mapping[Path, int]) -> list[_Disk]:
    by_device: dict[int, list[Path]] = {}
    for folder in needs:
        by_device.setdefault(_existing(folder).stat().st_dev, []).append(folder)
    disks = []
    for folders in by_device.values():
        place = _existing(folders[0])
        mount = next(path for path in (place, *place.parents) if os.path.ismount(path))
        names = " and ".join(map(_short, folders))
        disks.append(_Disk(mount, names, sum(needs[folder] for folder in folders), shutil.disk_usage(place).free))
    return disks


def _nearest(folder: Path) -> Path:
    """The folder itself, or the first thing above it that is there."""
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))


def _existing(folder: Path) -> Path:
    return _nearest(folder.resolve()).resolve()


def _short(folder: Path) -> str:
    home = Path(os.environ.get("HOME", os.sep))
    return str("~" / folder.relative_to(home) if folder.is_relative_to(home) and home.name else folder)
