"""Find the documents and paragraphs in the lines of a plain text file."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, pairwise
from pathlib import Path

from .markup import structure_in

SAMPLE_LINES, SAMPLE_CHARS = 2000, 1_000_000
WRAP_WIDTHS = range(38, 133)  # from a narrow column to a wide terminal
FULL_LINE = 0.85  # of the width; people who wrap by hand break a little early
MAX_SENTENCE_CHARS = 400  # on average, in prose; a list of headlines or titles has next to no full stops
CAPITAL_SHARE = 0.8  # of the lines of verse or headlines start with one, and of wrapped prose far fewer

Say = Callable[[str, str], None]  # takes the kind of guess or doubt, and the words that follow the file's name

_ABOUT_THE_DATA = re.compile(
    r"((read_?me|licen[cs]e)([-_.].*)?|copying|copyright|citation|change(s|log)|contributing|authors|notice|manifest"
    r"|makefile|requirements|metadata|checksums?|(md5|sha\d+)(sums?)?)(\.te?xt)?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(\w{3}|[ )\"\u201d])[.!?\u0964\u06d4\u061f][\"'\u201d\u2019\u00bb)]?(\s|$)|\u3002")
_ARTICLE_BORDER = re.compile(r"\s*(</doc>|(</doc>)?<doc( .*)?>)")
_LINK = re.compile(r'<a href="[^"<>]*">|</a>')


def is_about_the_data(file: Path) -> bool:
    """A README, a licence or the like, which lies among a data set's texts."""
    return bool(_ABOUT_THE_DATA.fullmatch(file.name))


def split_documents(
    lines: Iterable[str], say: Say, hard_wrapped: bool | None = None, is_plain: bool = False
) -> Iterator[Iterable[str]]:
    """Yield each document's paragraphs. A line is a paragraph, unless hard-wrapped; a blank line ends a document.

    Args:
        is_plain: Look for no markup.
    """
    stripped = (line.rstrip() for line in lines)
    sample = _first_lines(stripped)
    borders = sum(1 for line in sample if _ARTICLE_BORDER.fullmatch(line))  # a file that was split starts in an article
    if not is_plain and (borders > 1 or _ARTICLE_BORDER.fullmatch(next(filter(None, sample), ""))):
        say("articles", "is read as WikiExtractor's output, with a document in each <doc>")
        warn_of_structure([line for article in _articles(sample) for line in article], say)
        yield from _articles(chain(sample, stripped))
        return
    is_prose = is_plain or not warn_of_structure(sample, say)
    width = (
        _wrap_width(sample) if hard_wrapped or (hard_wrapped is None and is_prose and _is_wrapped(sample, say)) else 0
    )
    for block in (group for has_text, group in groupby(chain(sample, stripped), key=bool) if has_text):
        yield _unwrapped(block, width) if width else block


def warn_of_structure(lines: list[str], say: Say) -> bool:
    if structure := structure_in(lines):
        say(structure, f"looks like {structure} and not prose, but all of it is read as text. Take its text out first")
    return bool(structure)


def _first_lines(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        size += len(line)
        if len(sample) >= SAMPLE_LINES or size >= SAMPLE_CHARS:
            break
    return sample


def _articles(lines: Iterable[str]) -> Iterator[Iterable[str]]:
    """The extractor escapes `<`, `>` and `&`, and may have been told to keep links."""
    for is_border, article in groupby(lines, key=lambda line: bool(_ARTICLE_BORDER.fullmatch(line))):
        if not is_border:
            unescaped = (line.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&") for line in article)
            yield (_LINK.sub("", line) for line in unescaped)


def _breaks(lines: list[str]) -> list[tuple[str, str]]:
    return [(line, following) for line, following in pairwise(lines) if line and following]


def _wrap_width(lines: list[str]) -> int:
    lengths = sorted(len(line) for line, _ in _breaks(lines)) or [1]
    return lengths[int(len(lengths) * 0.95)]  # a few long addresses do not count


def _is_wrapped(lines: list[str], say: Say) -> bool:
    """If most lines stop in mid-sentence just where the next word would not fit, and sentences run on across them."""
    breaks, width = _breaks(lines), _wrap_width(lines)
    full = [after for line, after in breaks if _is_full(line, after, width) and line[-1] not in ".!?\"'\u201d"]
    if len(breaks) < 3 or width not in WRAP_WIDTHS or len(full) <= len(breaks) / 2:
        return False
    text = "\n".join(lines)
    capitals = sum(1 for line in full if line.lstrip()[0].isupper() and not line.isupper())
    if len(_SENTENCE_END.findall(text)) * MAX_SENTENCE_CHARS < len(text) or capitals > CAPITAL_SHARE * len(full):
        say("even", "has lines of even length that do not read as running prose. --hard_wrapped true would join them")
        return False
    say("wrapped", f"looks hard-wrapped at {width} columns, so its lines are joined. --hard_wrapped false stops that")
    return True


def _is_full(line: str, following: str, width: int) -> bool:
    return len(line) + 1 + len(following.split(maxsplit=1)[0]) > FULL_LINE * width


def _unwrapped(lines: Iterable[str], width: int) -> Iterator[str]:
    paragraph: list[str] = []
    for line in lines:
        if paragraph and not _is_full(paragraph[-1], line, width):
            yield " ".join(paragraph)
            paragraph = []
        paragraph.append(line)
    yield " ".join(paragraph)
