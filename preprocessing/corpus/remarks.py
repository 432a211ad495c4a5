"""What the readers say of their guesses, without a line for each of a thousand files."""

import logging
from collections import Counter
from dataclasses import dataclass, field

MAX_FILES_NAMED = 3  # for each kind of remark


@dataclass
class Remarks:
    logger: logging.Logger
    counts: Counter[str] = field(default_factory=Counter)

    def say(self, source: object, kind: str, remark: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= MAX_FILES_NAMED:
            more = " Further such files are not named." if self.counts[kind] == MAX_FILES_NAMED else ""
            self.logger.warning(f"{source} {remark}.{more}")
