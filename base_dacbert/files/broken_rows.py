# FORWARDER
"""What becomes of a file's rows or sentences that cannot be read."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from base_dacbert.errors import InputError

logger = logging.getLogger(__name__)

MAX_LISTED = 50  # of one file

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class BrokenRows:
    """Of one file. The first stops the command, unless they are skipped: then they are listed.

    Args:
        skip: `--skip_broken`, or None where that flag does not apply.
    """

    skip: bool | None = None
    unit: str = "row"
    is_quiet: bool = False
    count: int = 0
    first: str = ""

    def add(self, fault: str) -> None:
        """`fault` starts with the file and the line."""
        if not self.skip:
            raise InputError(fault if self.skip is None else f"{fault}. --skip_broken leaves out such {self.unit}s")
        self.count, self.first = self.count + 1, self.first or fault
        if self.count <= MAX_LISTED and not self.is_quiet:
            logger.warning(f"Leaving out the {self.unit} at {fault}")

    def without(self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Each item as `read` gives it. One for which that raises an `InputError` is broken."""
        for item in items:
            try:
                result = read(item)
            except InputError as error:
                self.add(str(error))
            else:
                yield result

    def counted(self, source: object, rows: Iterable[Item]) -> Iterator[Item]:
        """The rows that were kept, with `finish` after the last."""
        kept = 0
        for row in rows:
            kept += 1
            yield row
        self.finish(source, kept)

    def finish(self, source: object, kept: int) -> None:
        """Where most rows are broken, the file has been misread, and what is left of it means nothing."""
        if self.count > kept:
            raise InputError(f"{self.first}. Too many to skip: {self.count:,} of {self.count + kept:,} {self.unit}s")
        if self.count and not self.is_quiet:
            listed = f" The first {MAX_LISTED} are listed." if self.count > MAX_LISTED else ""
            logger.warning(f"{source}: left out {self.count:,} broken {self.unit}(s), and kept {kept:,}.{listed}")
