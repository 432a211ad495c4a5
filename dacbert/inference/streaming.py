"""A source's rows go through the model in groups, so that memory does not grow with their number."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tqdm.auto import tqdm

from base_dacbert.errors import InputError
from base_dacbert.unknown_tokens import unknown_token_warnings

from .examples import Example
from .runner import Advance, Runner
from .sources import Source

logger = logging.getLogger(__name__)

GROUP_ROWS, GROUP_CHARS = 4096, 500_000  # of the rows that are tokenised and sorted together
SAMPLE_ROWS = 200  # of each group, that show whether the model knows the text's script
SECONDS_BETWEEN_LINES = 60

Result = TypeVar("Result")


class Progress:
    """A bar on a terminal or in a notebook, and a line now and then in a job's log."""

    def __init__(self, total: int) -> None:
        self.total, self.done, self.group, self.said_at = total, 0.0, 0, time.monotonic()
        self.bar = tqdm(total=total, unit=" rows", leave=False, disable=not logger.isEnabledFor(logging.INFO) or None)

    def advance(self, share_of_group: float) -> None:
        self.done += share_of_group * self.group
        self.bar.update(round(self.done) - self.bar.n)
        if self.bar.disable and time.monotonic() > self.said_at + SECONDS_BETWEEN_LINES:
            self.said_at = time.monotonic()
            logger.info(f"{round(self.done):,} of {self.total:,} rows are done.")


def stream(source: Source, runner: Runner, work: Callable[[list[Example], Advance], Result]) -> Iterator[Result]:
    """The result of `work` for each group, in order."""
    progress, count, has_warned = Progress(source.size), 0, False
    with progress.bar:
        for group in _groups(source):
            has_warned = has_warned or _warn_of_unknown_tokens(runner, source.name, group)
            progress.done, progress.group = count, len(group)
            yield work(group, progress.advance)
            count += len(group)
    if count != source.size:
        raise InputError(f"{source.name} changed while it was read, from {source.size:,} rows to {count:,}")
    if runner.truncated:
        logger.warning(
            f"{runner.truncated:,} of {count:,} row(s) were truncated to {runner.max_length:,} tokens. "
            "--max_seq_length sets that limit."
        )


def _warn_of_unknown_tokens(runner: Runner, source: str, group: list[Example]) -> bool:
    sample = group[:: 1 + len(group) // SAMPLE_ROWS]
    warnings = unknown_token_warnings(runner.tokenizer, runner.name, source, sample, lambda e: " ".join(e.texts))
    for warning in warnings:
        logger.warning(warning)
    return bool(warnings)


def _groups(source: Source) -> Iterator[list[Example]]:
    group, size = [], 0
    for example in source:
        group.append(example)
        size += sum(map(len, example.texts))
        if len(group) == GROUP_ROWS or size >= GROUP_CHARS:
            yield group
            group, size = [], 0
    if group:
        yield group
