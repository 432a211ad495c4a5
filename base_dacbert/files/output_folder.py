"""Write a command's files into a folder, replacing only what the command itself wrote there and nobody has changed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from base_dacbert.errors import InputError

from .records import Record
from .storage import checksum, write_json


class OutputRecord(Record):
    """`COMMAND.json`. Its other fields say how the output was made, and are only for people to read."""

    files: dict[str, str]  # each with its checksum


class OutputFolder:
    def __init__(self, path: str | os.PathLike[str], command: str, overwrite: bool) -> None:
        self.path, self.overwrite = Path(path).expanduser(), overwrite
        self.record_path = self.path / f"{command}.json"

    def check(self, inputs: Sequence[str] = ()) -> list[Path]:
        """The files of the earlier output, which the next may replace. Call it before long work, too."""
        if not next(path for path in (self.path, *self.path.absolute().parents) if path.exists()).is_dir():
            raise InputError(f"--output_dir {self.path} is a file, or lies inside one")
        record = OutputRecord.read_if_there(self.record_path)
        recorded = {self.path / name: value for name, value in record.files.items()} if record else {}
        present = [path for path in recorded if path.is_file() and path.resolve().is_relative_to(self.path.resolve())]
        doomed = {path.resolve() for path in present}
        if lost := [name for name in inputs if Path(name).expanduser().resolve() in doomed]:
            raise InputError(
                f"the input {lost[0]} is part of the output that this would replace. Choose another --output_dir"
            )
        self._refuse([path for path in present if checksum(path) != recorded[path]])
        return present

    @contextmanager
    def writing(self, **notes: object) -> Iterator[Path]:
        """Yield a scratch folder. Its files then take the earlier output's place, with a record that lists them."""
        earlier = self.check()
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".partial-") as scratch:
            yield Path(scratch)
            files = {p.relative_to(scratch).as_posix(): p for p in sorted(Path(scratch).rglob("*")) if p.is_file()}
            self._refuse([path for name in files if (path := self.path / name).exists() and path not in earlier])
            checksums = {name: checksum(path) for name, path in files.items()}
            for path in earlier:
                path.unlink()
            write_json(self.record_path, {"format_version": OutputRecord.FORMAT, **notes, "files": checksums})
            for name, path in files.items():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(self.path / name)

    def _refuse(self, paths: list[Path]) -> None:
        if paths and not self.overwrite:
            raise InputError(
                f"{paths[0]} was changed or was not written by this command, and would be lost. "
                "Choose another --output_dir, or give --overwrite_output_dir"
            )
