"""Find the documents and paragraphs in the lines of a plain text file."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise

SAMPLE_LINES = 2000
WRAP_WIDTHS = range(38, 133)  # from a narrow column to a wide terminal
FULL_LINE = 0.85  # of the width; people who wrap by hand break a little early


def split_documents(lines: Iterable[str]) -> Iterator[Iterable[str]]:
    """Yield each document's paragraphs. A line is a paragraph, unless hard-wrapped; a blank line ends a document."""
    stripped = (line.rstrip() for line in lines)
    sample = list(islice(stripped, SAMPLE_LINES))
    width = _wrap_width(sample)
    for block in (group for has_text, group in groupby(chain(sample, stripped), key=bool) if has_text):
        yield _unwrapped(block, width) if width else block


def _wrap_width(lines: list[str]) -> int | None:
    """The width that the lines were wrapped to, if most stop in mid-sentence just where the next word would not fit."""
    breaks = [(line, following) for line, following in pairwise(lines) if line and following]
    if len(breaks) < 3:
        return None
    width = sorted(len(line) for line, _ in breaks)[int(len(breaks) * 0.95)]  # a few long addresses do not count
    wrapped = sum(_is_full(line, following, width) and line[-1] not in ".!?\"'\u201d" for line, following in breaks)
    return width if width in WRAP_WIDTHS and wrapped > len(breaks) / 2 else None


def _is_full(line: str, following: str, width: int) -> bool:
    return len(line) + 1 + len(following.split()[0]) > FULL_LINE * width


def _unwrapped(lines: Iterable[str], width: int) -> Iterator[str]:
    paragraph: list[str] = []
    for line in lines:
        if paragraph and not _is_full(paragraph[-1], line, width):
            yield " ".join(paragraph)
            paragraph = []
        paragraph.append(line)
    yield " ".join(paragraph)
