# FORWARDER
"""The records of a JSON file: one on each line, in an array, or one after another over several lines each."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from base_dacbert.errors import InputError

from .broken_rows import BrokenRows
from .text import MAX_LINE_CHARS, read_blocks, read_lines

MAX_DEPTH = 200
MAX_DIGITS = 4300  # Python's own limit on a whole number
MARGIN = 64  # a fault so near the end of what has been read may be only a value that is cut short

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*")
_OPEN_AT_THE_END = tuple("{[,:")


class Record(NamedTuple):
    where: str
    value: Any
    end: int = 0  # the characters of the file up to its end, unless it is a line
    is_wrapped: bool = False  # it is one of a list inside another record


class NotJson(InputError):
    """As opposed to JSON that is past a limit."""


def starts_as_json(path: Path, encoding: str | None) -> bool:
    """JSON under any name, as WikiExtractor writes it, for one. Prose may start with a bracket too."""
    stream = _Stream(path, encoding)
    try:
        if stream.take("["):
            return stream.peek() in ("{", '"') and stream.value() is not None and _goes_on_as_array(stream)
        return stream.peek() == "{" and bool(stream.value().value)
    except NotJson:
        return False


def _goes_on_as_array(stream: "_Stream") -> bool:
    return stream.take(",") or (stream.take("]") and not stream.peek())


def _has_a_record_on_each_line(path: Path, encoding: str | None) -> bool:
    start = next((block.lstrip() for block in read_blocks(path, encoding) if not block.isspace()), "")
    first, _, rest = start.partition("\n")
    second = rest.partition("\n")[0].rstrip()
    if first.startswith("[") or second.lstrip().startswith(","):
        return False
    is_open = bool(rest) and first.rstrip().endswith(_OPEN_AT_THE_END)
    return not is_open or (first.rstrip()[-1] != "[" and second.startswith("{") and second.endswith("}"))  # cut short


def read_json_records(path: Path, encoding: str | None, broken: BrokenRows) -> Iterator[Record]:
    """Only a broken line can be skipped. After a fault in an array, nothing tells where the next record starts."""
    if _has_a_record_on_each_line(path, encoding):
        lines = enumerate(read_lines(path, encoding), start=1)
        return broken.without(_from_line, ((f"{path}, line {n}", line.strip()) for n, line in lines if line.strip()))
    return _streamed(_Stream(path, encoding))


def _from_line(place_and_line: tuple[str, str]) -> Record:
    where, line = place_and_line
    try:
        value, end = _decode(line, 0, where)
    except json.JSONDecodeError as error:
        raise NotJson(f"{where}: not JSON ({error.msg}). Write one whole object on each line") from error
    if line[end:].strip(" ,"):
        raise NotJson(f"{where}: more follows the JSON value. Write one whole object on each line")
    return Record(where, value)


def _streamed(stream: "_Stream") -> Iterator[Record]:
    has_bare_values = False
    while stream.peek():
        if has_bare_values:  # such as a list of words on each line, which would pass for a document in each word
            raise NotJson(f'{stream.where}: more follows the array. Write objects, such as {{"text": "..."}}')
        if not stream.take("["):
            yield stream.value()
        else:
            number = 0
            while not stream.take("]"):
                where, value, end, _ = stream.value()
                number, has_bare_values = number + 1, has_bare_values or not isinstance(value, dict)
                yield Record(f"{where}, item {number}", value, end)
                if not stream.take(",") and stream.peek() != "]":
                    raise NotJson(f"{stream.where}: not JSON (a comma or the array's closing bracket is due)")
        stream.take(",")


class _Stream:
    """A window on a file's text, so that an array of any length is read in little memory."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.blocks = path, read_blocks(path, encoding)
        self.text, self.at, self.before, self.line = "", 0, 0, 1

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the file's end."""
        while True:
            self._move_to(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def take(self, mark: str) -> bool:
        if is_next := self.peek() == mark:
            self.at += 1
        return is_next

    def value(self) -> Record:
        self.peek()
        while True:
            try:
                value, end = _decode(self.text, self.at, self.where)
            except json.JSONDecodeError as error:
                line = self.line + self.text.count("\n", self.at, error.pos)
                may_go_on = error.msg.startswith("Unterminated string") or error.pos > len(self.text) - MARGIN
                if not (may_go_on and self._read_more()):
                    raise NotJson(f"{self.path}, line {line}: not JSON ({error.msg})") from error
            else:
                if end < len(self.text) - MARGIN or not self._read_more():
                    where = self.where
                    self._move_to(end)
                    return Record(where, value, self.before + end)

    def _move_to(self, place: int) -> None:
        self.line, self.at = self.line + self.text.count("\n", self.at, place), place

    def _read_more(self) -> bool:
        """As much again as is held, so that a long value is decoded only a few times over."""
        held, added, size = self.text[self.at :], [], 0
        if len(held) > MAX_LINE_CHARS:
            raise InputError(f"{self.where}: a JSON record of over {MAX_LINE_CHARS:,} characters. Break it up")
        while size <= min(len(held), MAX_LINE_CHARS - len(held)) and (block := next(self.blocks, "")):
            added.append(block)
            size += len(block)
        if added:
            self.text, self.at, self.before = "".join([held, *added]), 0, self.before + self.at
        return bool(added)


def _decode(text: str, start: int, where: str) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
        if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH and _depth(value) > MAX_DEPTH:
            raise RecursionError
    except json.JSONDecodeError:
        raise
    except RecursionError as error:
        raise InputError(f"{where}: the JSON is nested more than {MAX_DEPTH} levels deep") from error
    except ValueError as error:
        raise InputError(f"{where}: a number has more than {MAX_DIGITS:,} digits. Put it in quotes") from error
    return value, end


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = list(chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level))
    return depth
