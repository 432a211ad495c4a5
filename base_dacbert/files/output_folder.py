"""Write a command's files into a folder, replacing only what the command itself wrote there and nobody has changed."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError

from .storage import checksum, read_versioned_json, write_json

RECORD_FORMAT = 1


def check_folder(folder: Path, record_name: str, overwrite: bool, inputs: Sequence[str] = ()) -> list[str]:
    """The files of the earlier output, which the next may replace. Call it before long work, too."""
    if not next(path for path in (folder, *folder.absolute().parents) if path.exists()).is_dir():
        raise InputError(f"--output_dir {folder} is a file, or lies inside one")
    if not (folder / record_name).exists():
        return []
    recorded = read_versioned_json(folder / record_name, RECORD_FORMAT).get("files", {})
    present = [name for name in recorded if (folder / name).is_file() and _lies_in(folder, name)]
    doomed = {(folder / name).resolve() for name in present}
    if lost := [name for name in inputs if Path(name).expanduser().resolve() in doomed]:
        raise InputError(
            f"the input {lost[0]} is part of the output that this would replace. Choose another --output_dir"
        )
    _refuse([folder / name for name in present if checksum(folder / name) != recorded[name]], overwrite)
    return present


@contextmanager
def writing_into(folder: Path, record_name: str, record: dict[str, Any], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. Its files then take the earlier output's place, with a record that lists them."""
    earlier = check_folder(folder, record_name, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        yield Path(scratch)
        files = {p.relative_to(scratch).as_posix(): p for p in sorted(Path(scratch).rglob("*")) if p.is_file()}
        _refuse([folder / name for name in files if name not in earlier and (folder / name).exists()], overwrite)
        checksums = {name: checksum(path) for name, path in files.items()}
        for name in earlier:
            (folder / name).unlink()
        write_json(folder / record_name, {"format_version": RECORD_FORMAT, **record, "files": checksums})
        for name, path in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(folder / name)


def _refuse(paths: list[Path], overwrite: bool) -> None:
    if paths and not overwrite:
        raise InputError(
            f"{paths[0]} was changed or was not written by this command, and would be lost. "
            "Choose another --output_dir, or give --overwrite_output_dir"
        )


def _lies_in(folder: Path, name: str) -> bool:
    return (folder / name).resolve().is_relative_to(folder.resolve())
