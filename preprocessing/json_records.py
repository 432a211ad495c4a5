"""The records of a JSON file: on lines of their own, in an array, or in one object as pandas and others write it."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError

from .text import BLOCK_CHARS, MAX_LINE_CHARS, read_blocks

MAX_DEPTH = 200
MAX_DIGITS = 4300  # Python's own limit on a whole number
MARGIN = 64  # a fault so near the end of what has been read may be only a value that is cut short

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*")
_END_OF_RECORD = re.compile(r"[ \t,]*(\n|\{|\Z)")

Record = tuple[str, Any]  # where it is, and its value


class NotJson(InputError):
    """As opposed to JSON that is past a limit."""


def starts_as_json(path: Path, encoding: str | None) -> bool:
    """JSON under any name, as WikiExtractor writes it, for one. Prose may start with a bracket too."""
    stream = _Stream(path, encoding)
    try:
        if not stream.take("["):
            return stream.peek() == "{" and bool(stream.value())
        has_item = stream.peek() in ("{", '"') and stream.value() is not None
        return has_item and (stream.take(",") or (stream.take("]") and not stream.peek()))
    except NotJson:
        return False


def read_json(path: Path, wanted: set[str], encoding: str | None, on_fault: Callable[[str], None]) -> Iterator[Record]:
    """`wanted` has the folded names that show an object to be a row. `on_fault` hears of each broken line."""
    records = _values(_Stream(path, encoding), on_fault)
    start = list(islice(records, 2))
    if len(start) == 1 and (rows := _rows_of_frame(start[0][1], wanted)) is not None:
        yield from ((f"{start[0][0]}, item {number}", row) for number, row in enumerate(rows, start=1))
        return
    for where, value in chain(start, records):
        members = value.items() if isinstance(value, dict) and not _is_row(value, wanted) else ()
        lists = [(key, rows) for key, rows in members if isinstance(rows, list) and rows and _is_row(rows[0], wanted)]
        if len(lists) == 1:  # as in {"data": [...]}. Two, such as train and test, should not be mixed
            key, rows = lists[0]
            yield from ((f"{where}, {key[:40]!r} item {number}", row) for number, row in enumerate(rows, start=1))
        else:
            yield where, value


def _is_row(value: Any, wanted: set[str]) -> bool:
    return isinstance(value, dict) and any(name.strip().casefold() in wanted for name in value)


def _rows_of_frame(value: Any, wanted: set[str]) -> list[dict[str, Any]] | None:
    """Of a file's only object, if it holds whole columns or has one of the layouts of pandas' `to_json`."""
    if not isinstance(value, dict) or not value:
        return None
    members = list(value.values())
    if all(isinstance(member, dict) and member.keys() == members[0].keys() for member in members):
        if _is_row(value, wanted) or all(map(str.isdecimal, members[0])):  # by column and then by index: the default
            return [{name: cells[index] for name, cells in value.items()} for index in members[0]]
        return members if _is_row(members[0], wanted) else None
    if not all(isinstance(member, list) and member for member in members):
        return None
    if value.keys() - {"index"} == {"columns", "data"} and all(isinstance(row, list) for row in value["data"]):
        return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
    is_sentence = any(name.casefold() in ("words", "tokens") and isinstance(value[name][0], str) for name in value)
    if is_sentence or not _is_row(value, wanted) or len(set(map(len, members))) > 1:
        return None
    return [dict(zip(value, cells, strict=True)) for cells in zip(*members, strict=True)]


def _values(stream: "_Stream", on_fault: Callable[[str], None]) -> Iterator[Record]:
    """Only a broken line can be skipped. After a fault in an array, nothing tells where the next record starts."""
    has_bare_values = False
    while stream.peek():
        where = stream.where
        if has_bare_values:  # such as a list of words on each line, which would pass for a document in each word
            raise NotJson(f'{where}: more follows the array. Write objects, such as {{"text": "..."}}')
        if stream.take("["):
            number = 0
            while not stream.take("]"):
                where, value, number = stream.where, stream.value(), number + 1
                has_bare_values |= not isinstance(value, dict)
                yield f"{where}, item {number}", value
                if not stream.take(",") and stream.peek() != "]":
                    raise NotJson(f"{stream.where}: not JSON (a comma or the array's closing bracket is due)")
        else:
            try:
                yield where, stream.value(ends_its_line=True)
            except NotJson as error:
                if stream.skip_line().endswith(("{", "[")):  # the record is laid out over several lines
                    raise
                reason = str(error).rpartition(": not JSON ")[2]
                on_fault(f"{where}: not JSON {reason}. Write one whole object on each line")
        stream.take(",")


class _Stream:
    """A window on a file's text, so that an array of any length is read in little memory."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.blocks = path, read_blocks(path, encoding)
        self.text, self.at, self.line = "", 0, 1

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

    def skip_line(self) -> str:
        while "\n" not in self.text[self.at :] and self._read_more():
            pass
        line = self.text[self.at :].partition("\n")[0]
        self.at += len(line)
        return line.strip()

    def value(self, ends_its_line: bool = False) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode()
                if end >= len(self.text) - MARGIN and self._read_more():
                    continue
                if ends_its_line and not _END_OF_RECORD.match(self.text, end):
                    raise json.JSONDecodeError("more follows the value", self.text, end)
            except json.JSONDecodeError as error:
                line = self.line + self.text.count("\n", self.at, error.pos)
                may_go_on = error.msg.startswith("Unterminated string") or error.pos > len(self.text) - MARGIN
                if not (may_go_on and self._read_more()):
                    raise NotJson(f"{self.path}, line {line}: not JSON ({error.msg})") from error
            else:
                self._move_to(end)
                return value

    def _decode(self) -> tuple[Any, int]:
        try:
            value, end = _DECODER.raw_decode(self.text, self.at)
            brackets = self.text.count("[", self.at, end) + self.text.count("{", self.at, end)
            if brackets > MAX_DEPTH and _depth(value) > MAX_DEPTH:
                raise RecursionError
        except json.JSONDecodeError:
            raise
        except RecursionError as error:
            raise InputError(f"{self.where}: the JSON is nested more than {MAX_DEPTH} levels deep") from error
        except ValueError as error:
            raise InputError(f"{self.where}: a number has more than {MAX_DIGITS:,} digits. Put it in quotes") from error
        return value, end

    def _move_to(self, place: int) -> None:
        self.line, self.at = self.line + self.text.count("\n", self.at, place), place

    def _read_more(self) -> bool:
        """As much again as is held, so that a long value is decoded only a few times over."""
        held, added, size = self.text[self.at :], [], 0
        if len(held) > MAX_LINE_CHARS:
            raise InputError(f"{self.where}: a JSON record of over {MAX_LINE_CHARS:,} characters. Break it up")
        wanted = min(max(len(held), BLOCK_CHARS), MAX_LINE_CHARS - len(held))
        while size <= wanted and (block := next(self.blocks, None)) is not None:
            added.append(block)
            size += len(block)
        if added:
            self.text, self.at = "".join([held, *added]), 0
        return bool(added)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = list(chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level))
    return depth
