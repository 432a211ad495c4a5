"""Write a command's files into a folder, replacing only what the command itself wrote there and nobody has changed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from base_dacbert.errors import InputError

from .disk import check_writable
from .saved_files import FileList, checksums_below
from .storage import checksum, write_json


class OutputRecord(FileList):
    """`COMMAND.json`. Its other fields say how the output was made, and are only for people to read."""


class OutputFolder:
    def __init__(self, path: str | os.PathLike[str], command: str, overwrite: bool) -> None:
        self.path, self.overwrite = Path(path).expanduser(), overwrite
        self.record_path = self.path / f"{command}.json"

    def check(self, inputs: Sequence[str] = ()) -> list[Path]:
        """The files of the earlier output, which the next may replace. Call it before long work, too."""
        check_writable(self.path)
        record = OutputRecord.read_if_there(self.record_path)
        present = record.present(self.path) if record else {}
        doomed = {path.resolve() for path in present}
        if lost := [name for name in inputs if Path(name).expanduser().resolve() in doomed]:
            raise InputError(
                f"the input {lost[0]} is part of the output that this would replace. Choose another --output_dir"
            )
        self._refuse([path for path in present if checksum(path) != present[path]])
        return list(present)

    @contextmanager
    def writing(self, **notes: object) -> Iterator[Path]:
        """Yield a scratch folder. Its files then take the earlier output's place, with a record that lists them."""
        earlier = self.check()
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".partial-") as scratch:
            yield Path(scratch)
            files = checksums_below(Path(scratch))
            self._refuse([path for name in files if (path := self.path / name).exists() and path not in earlier])
            record = Path(scratch, self.record_path.name)  # on a full disk, this fails before anything is deleted
            write_json(record, {"format_version": OutputRecord.FORMAT, **notes, "files": files})
            for path in earlier:
                path.unlink()
            for name in (record.name, *files):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).replace(self.path / name)

    def _refuse(self, paths: list[Path]) -> None:
        if paths and not self.overwrite:
            raise InputError(
                f"{paths[0]} was changed or was not written by this command, and would be lost. "
                "Choose another --output_dir, or give --overwrite_output_dir"
            )
