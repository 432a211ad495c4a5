"""Tell text that is mostly markup or columns from prose."""

import re
from collections import Counter
from collections.abc import Sequence

SAMPLE_CHARS = 20_000
MIN_LINES = 5  # to show columns
TAG_SHARE, SYMBOL_SHARE, KEY_SHARE, COLUMN_SHARE = 0.2, 0.4, 0.1, 0.8  # prose has about 0, 0.05, 0 and 0
FEW_VALUES = 0.25  # a column of tags has fewer different ones than this share of its rows

_PROLOGUE = re.compile(r"<(\?xml|!doctype|html)\b", re.IGNORECASE)
_TAG = re.compile(r"</?(?!unk>)[a-zA-Z][^<>]{0,1000}>")
_KEY = re.compile(r"""(?:^|[{,]) ?["'][\w -]{1,40}["'] ?:""", re.MULTILINE)
_SYMBOL = re.compile(r"[!-@\[-`{-~]")  # ASCII's digits and punctuation
_UNSPACED_PROSE = re.compile("[\u0e00-\u0eff\u3001\u3002\u3040-\u9fff]{6}")  # Thai, Lao, Japanese or Chinese
_DELIMITERS = [re.compile(pattern) for pattern in ("\t", r",(?! )", r";(?! )", r"\|")]


def structure_in(lines: Sequence[str]) -> str | None:
    """What the lines look like, unless that is prose."""
    text = "\n".join(filter(None, (line[:SAMPLE_CHARS].strip() for line in lines)))[:SAMPLE_CHARS]
    bare_tags = [bool(_TAG.fullmatch(line)) for line in text.split("\n")]
    if _PROLOGUE.match(text) or _share(_TAG, text) > TAG_SHARE or sum(bare_tags) > TAG_SHARE * len(bare_tags):
        return "HTML or XML"
    if _share(_KEY, text) > KEY_SHARE or text.startswith(('{"', "{'", '[{"', "[{'")):
        return "JSON"
    if _are_columns([line for line in text.split("\n") if not line.startswith("#")]):
        return "columns"
    return "markup or numbers" if _share(_SYMBOL, "".join(text.split())) > SYMBOL_SHARE else None


def _share(pattern: re.Pattern[str], text: str) -> float:
    return sum(map(len, pattern.findall(text))) / max(1, len(text))


def _are_columns(lines: list[str]) -> bool:
    """Most have a delimiter. Spaces count if the lines have equally many, and end in one of a few tags."""
    if len(lines) < MIN_LINES:
        return False
    if any(sum(1 for line in lines if mark.search(line)) > COLUMN_SHARE * len(lines) for mark in _DELIMITERS):
        return True
    if any(map(_UNSPACED_PROSE.search, lines)):
        return False
    rows = [line.split() for line in lines]
    ((width, count),) = Counter(map(len, rows)).most_common(1)
    tags = {row[-1] for row in rows if len(row) == width}
    are_tags = len(tags) < FEW_VALUES * count + MIN_LINES and all(tag == tag.upper() or "-" in tag for tag in tags)
    return count > COLUMN_SHARE * len(lines) and (width == 1 or (are_tags and not tags <= set(".!?")))
