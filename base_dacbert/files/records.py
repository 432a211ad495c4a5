"""JSON records with a format version, whose fields are checked where they are read."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from base_dacbert.errors import InputError, first_line

from .storage import write_json


class Record(BaseModel):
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
