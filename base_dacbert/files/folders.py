"""The files in a user's folders, each of them once, however links lead to it."""

import logging
import os
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from base_dacbert.errors import InputError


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
        logger.warning(f"Skipping {len(repeats):,} link(s) to files that are read anyway: {repeats[0]}")
    return list(first.values())
