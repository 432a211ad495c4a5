"""Checked trees from what the `conllu` package parses, with their line numbers, and their lines as saved."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

from conllu import Token
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_line

from base_dacbert.errors import InputError, counted
from base_dacbert.files.storage import atomically
from preprocessing.text import content_suffix, read_lines, read_lines_as_saved

SUFFIXES = (".conllu", ".conll", ".conllx", ".conllup", ".cupt")
BLANK = "_"
MAX_ROWS = 10_000  # in a sentence
MAX_SENTENCE_LINES = 100_000  # beyond them a file is not read on
_PARSERS = {name: DEFAULT_FIELD_PARSERS[name] for name in ("id", "head", "misc")}  # the rest would only cost time
_PADDING = re.compile(r"(?<![^\t])0{1,9}(?=[0-9])")  # the zeros of a number such as 01, which conllu refuses
_ID = re.compile(r"([0-9]{1,9})([-.])?")
_SENT_ID = re.compile(r"#\s*sent_id(?:\s*+=\s*+|\s++(?!=))(\S.*)")  # before UD 2 it had no "=", which conllu needs
_NEWDOC = re.compile(r"#\s*newdoc")
_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.+)")
_SIGN_OF_CONLLU = re.compile(r"1(\t[^\t]+){5}\t([0-9]+|_)(\t[^\t]++){3}\s*|#\s*global\.columns\s*=.*")


class Word(NamedTuple):
    form: str
    head: int | None  # counted from 1, with 0 for the root; None in text that is not parsed
    label: str = BLANK
    is_punctuation: bool = False
    space_after: bool = True
    upos: str = BLANK


class MultiwordToken(NamedTuple):
    first: int  # its words, counted from 0
    last: int
    form: str


@dataclass(frozen=True)
class Sentence:
    sent_id: str
    where: str  # file and line
    words: tuple[Word, ...]
    multiword_tokens: tuple[MultiwordToken, ...] = ()
    block: str = ""  # its lines in a CoNLL-U file, as saved
    starts_document: bool = False
    columns: tuple[str, ...] = DEFAULT_FIELDS  # of the block; CoNLL-U Plus has its own
    lines: tuple[tuple[int, str], ...] = ()  # the block's, decoded, each with its number in the file

    @property
    def is_parsed(self) -> bool:
        return self.words[0].head is not None

    def rows(self) -> list[tuple[int, dict[str, str]]]:
        """Each word's line number, and its cells by their columns."""
        lines = ((number, line.split("\t")) for number, line in self.lines if not line.startswith("#"))
        rows = ((number, dict(zip(self.columns, cells, strict=True))) for number, cells in lines)
        return [(number, row) for number, row in rows if row.get("id", "1").strip().isdigit()]

    def changed(self, changes: Sequence[Mapping[str, str]]) -> str:
        """Its block and a blank line, with new cells for each word. A column that CoNLL-U Plus lacks is added."""
        if not self.lines:  # it never was in CoNLL-U
            return replace(self, lines=tuple(enumerate(new_block(self, with_upos=True).splitlines()))).changed(changes)
        columns = list(dict.fromkeys([*self.columns, *(name for change in changes for name in change)]))
        new = {number: change for (number, _), change in zip(self.rows(), changes, strict=True)}
        lines = [f"# global.columns = {' '.join(columns).upper()}"] * (tuple(columns) != DEFAULT_FIELDS)
        for number, line in self.lines:
            if not line.startswith("#"):
                cells = {**dict(zip(self.columns, line.split("\t"), strict=True)), **new.get(number, {})}
                line = "\t".join(cells.get(name, BLANK) for name in columns)
            if not _COLUMNS.fullmatch(line):
                lines.append(line)
        return "\n".join(lines) + "\n\n"

    def tokens(self, as_written: bool = False) -> tuple[list[str], list[int]]:
        """The words' forms, and each word's place among them. A multiword token stands for its words if they have no
        forms of their own, or if `as_written`."""
        forms: list[str | None] = [word.form for word in self.words]
        for first, last, form in self.multiword_tokens:
            if as_written or BLANK in forms[first : last + 1]:
                forms[first : last + 1] = [form, *[None] * (last - first)]
        counts = accumulate(0 if form is None else 1 for form in forms)
        return [form for form in forms if form is not None], [count - 1 for count in counts]

    @property
    def text(self) -> str:
        tokens, places = self.tokens(as_written=True)
        spaces = {place: " " if word.space_after else "" for place, word in zip(places, self.words, strict=True)}
        return "".join(token + spaces[place] for place, token in enumerate(tokens)).rstrip(" ")


@dataclass(frozen=True)
class BrokenSentence:
    sent_id: str
    where: str
    fault: str
    block: str
    columns: tuple[str, ...]


class _Line(NamedTuple):
    number: int
    text: str
    saved: str


class _Fault(Exception):
    """With the line, and what is wrong there."""


def is_conllu(path: Path, encoding: str | None) -> bool:
    """By its suffix or, whatever its name, by a word's row or a list of columns among its first lines."""
    first_lines = islice(read_lines(path, encoding), 40)
    return content_suffix(path) in SUFFIXES or any(map(_SIGN_OF_CONLLU.fullmatch, first_lines))


def read_conllu(
    path: Path, id_prefix: str = "", encoding: str | None = None, with_heads: bool = True
) -> Iterator[Sentence | BrokenSentence]:
    """A sentence without a `sent_id` gets its number in the file, after `id_prefix`."""
    return _sentences(read_lines_as_saved(path, encoding), path, id_prefix, with_heads)


def sentence_of(block: str, where: str) -> Sentence:
    """One that a parser wrote."""
    (sentence,) = _sentences(((line, f"{line}\n") for line in block.rstrip("\n").split("\n")), where)
    if isinstance(sentence, BrokenSentence):
        raise InputError(f"{where}: {sentence.fault}")
    return replace(sentence, where=where)


def _sentences(
    saved: Iterable[tuple[str, str]], path: object, id_prefix: str = "", with_heads: bool = True
) -> Iterator[Sentence | BrokenSentence]:
    for number, (lines, columns) in enumerate(_blocks(saved, path), start=1):
        sent_id, block = _sent_id(lines) or f"{id_prefix}{number}", "".join(line.saved for line in lines)
        rows = [line for line in lines if not line.text.startswith("#")]
        try:
            if not rows:
                raise _Fault(lines[0], "the sentence has comments but no rows")
            if len(rows) > MAX_ROWS:
                raise _Fault(rows[0], f"the sentence has more than {MAX_ROWS:,} rows")
            words, multiword_tokens = _read_rows(rows, columns, with_heads)
        except _Fault as fault:
            yield BrokenSentence(sent_id, f"{path}, line {fault.args[0].number}", fault.args[1], block, columns)
        else:
            is_first = any(_NEWDOC.match(line.text) for line in lines)
            where, decoded = f"{path}, line {rows[0].number}", tuple(line[:2] for line in lines)
            yield Sentence(sent_id, where, words, multiword_tokens, block, is_first, columns, decoded)


def write_conllu(path: Path, sentences: Iterable[Sentence | BrokenSentence]) -> None:
    """Each block as it was saved, then a blank line. A sentence that never was in CoNLL-U gets a new block."""
    columns: tuple[str, ...] = DEFAULT_FIELDS
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        for sentence in sentences:
            block = sentence.block if isinstance(sentence, BrokenSentence) else sentence.block or new_block(sentence)
            ending = match[0] if (match := re.search(r"\r\n|\r|\n", block)) else "\n"
            if sentence.columns != columns and "global.columns" not in block:
                file.write(f"# global.columns = {' '.join(sentence.columns).upper()}{ending}")
            columns = sentence.columns
            file.write(block + ending * (1 if block.endswith(("\n", "\r")) else 2))


def new_block(sentence: Sentence, with_upos: bool = False) -> str:
    lines = ["# newdoc"] if sentence.starts_document else []
    lines += [f"# sent_id = {sentence.sent_id}", f"# text = {sentence.text}"]
    for number, word in enumerate(sentence.words, start=1):
        head, misc = BLANK if word.head is None else word.head, BLANK if word.space_after else "SpaceAfter=No"
        upos = word.upos if with_upos else BLANK
        lines.append(f"{number}\t{word.form}\t_\t{upos}\t_\t_\t{head}\t{word.label}\t_\t{misc}")
    return "\n".join(lines) + "\n"


def words_of(sentence: Any, is_parsed: bool) -> tuple[Word, ...]:
    """From a spaCy span."""
    words = []
    for token in sentence:
        head, label = (token.head.i - sentence.start + 1, token.dep_) if is_parsed else (None, BLANK)
        if is_parsed and (token.head == token or not sentence.start <= token.head.i < sentence.end):
            head, label = 0, "root"
        is_punctuation = label == "punct" if is_parsed else token.is_punct
        space_after = bool(token.whitespace_) or token.i == len(token.doc) - 1
        words.append(Word(token.text, head, label, is_punctuation, space_after, token.pos_ or BLANK))
    return tuple(words)


def _blocks(as_saved: Iterable[tuple[str, str]], path: object) -> Iterator[tuple[list[_Line], tuple[str, ...]]]:
    """Each sentence's lines and columns. IDs say where one starts, so a blank line too many or too few does no harm."""
    block: list[_Line] = []
    comments: list[_Line] = []
    last_word, after_gap, columns = 0, False, tuple(DEFAULT_FIELDS)
    for number, (text, saved) in enumerate(as_saved, start=1):
        if len(block) + len(comments) > MAX_SENTENCE_LINES:
            raise InputError(
                f"{path}, line {number}: a sentence of more than {MAX_SENTENCE_LINES:,} lines. Break it up"
            )
        line = _Line(number, text.lstrip("\ufeff").strip(" \t\r\n"), saved.lstrip("\ufeff") if number == 1 else saved)
        if not line.text.strip():
            if block and not (after_gap or _sent_id(comments)):  # comments under the last row
                block += comments
                comments = []
            after_gap = True
        elif line.text.startswith("#"):
            if declared := _COLUMNS.fullmatch(line.text):  # files that were joined may each have their own
                yield from [(block, columns)] if block else ()
                block, last_word, columns = [], 0, tuple(declared[1].lower().split())
                if "form" not in columns:
                    raise InputError(f"{path}, line {number}: the file has no words, since global.columns has no FORM")
            if _sent_id([line]) and _sent_id(comments):
                yield from ((lines, columns) for lines in (block, comments) if lines)
                block, comments, last_word = [], [], 0
            comments.append(line)
        else:
            row_id = _ID.match(_id_of(line, columns, 1 if after_gap else last_word + 1))
            word = row_id and int(row_id[1]) + (1 if row_id[2] == "." else 0)  # the one that it is or comes before
            if block and (_sent_id(comments) or (word != last_word + 1 and (after_gap or word == 1))):
                yield block, columns
                block, last_word = [], 0
            block += [*comments, line]
            comments, after_gap = [], False
            if row_id and not row_id[2]:
                last_word = int(row_id[1])
    last = (block, comments) if _sent_id(comments) else (block and block + comments,)
    yield from ((lines, columns) for lines in last if lines)


def _id_of(line: _Line, columns: tuple[str, ...], due: int) -> str:
    """CoNLL-U Plus may have it in any column, or in none."""
    return line.text.split("\t")[: columns.index("id") + 1][-1].strip() if "id" in columns else str(due)


def _sent_id(lines: list[_Line]) -> str | None:
    return next((match[1].strip() for line in lines if (match := _SENT_ID.fullmatch(line.text))), None)


def _parse_row(line: _Line, columns: tuple[str, ...], due: int) -> Token:
    """conllu accepts a short row, and takes two spaces for a tab, though a FORM may hold them."""
    cells = line.text.split("\t")
    if len(cells) != len(columns):
        raise _Fault(
            line, f"the row has {counted(len(cells), 'column')} between tabs, where it should have {len(columns)}"
        )
    try:
        parsers = _PARSERS if _id_of(line, columns, due).isdigit() else _PARSERS | {"head": lambda *_: None}  # no word
        row = parse_line(_PADDING.sub("", line.text.replace(" ", "")), columns, parsers)
    except (ParseException, ValueError) as error:
        name = "head" if "'head'" in str(error) else "id"
        raise _Fault(line, f"{name.upper()} {cells[columns.index(name)][:20]!r} is not a word's number") from error
    row["form"] = cells[columns.index("form")]
    row.setdefault("id", due)
    return row


def _read_rows(
    rows: list[_Line], columns: tuple[str, ...], with_heads: bool
) -> tuple[tuple[Word, ...], tuple[MultiwordToken, ...]]:
    words: list[Word] = []
    ranges: dict[_Line, MultiwordToken] = {}
    word_lines, joined, range_end = [], set(), 0
    for line in rows:
        row = _parse_row(line, columns, len(words) + 1)
        first, mark, last = row["id"] if isinstance(row["id"], tuple) else (row["id"], "", row["id"])
        if mark == ".":  # an empty node, which the basic tree does not have
            continue
        if first != len(words) + 1:
            raise _Fault(line, f"ID {first or BLANK} stands where {len(words) + 1} is due")
        if (row.get("misc") or {}).get("SpaceAfter") == "No":
            joined.add(last)
        if mark == "-":
            if first <= range_end:
                raise _Fault(line, f"the range {first}-{last} overlaps the one before")
            ranges[line], range_end = MultiwordToken(first - 1, last - 1, row["form"]), last
        else:
            label, upos = row.get("deprel", BLANK), row.get("upos", BLANK)
            is_punctuation = upos == "PUNCT" or label.lower() == "punct"
            head = row.get("head") if with_heads else None
            words.append(Word(row["form"], head, label, is_punctuation, first not in joined, upos))
            word_lines.append(line)

    if not words:
        raise _Fault(rows[0], "the sentence has no word")
    if range_end > len(words):
        raise _Fault(max(ranges), f"the range ends at word {range_end}, but the sentence has {len(words)}")
    if any(word.head is not None for word in words):
        _check_tree([word.head for word in words], word_lines)
    return tuple(words), tuple(ranges.values())


def _check_tree(heads: list[int | None], lines: list[_Line]) -> None:
    for head, line in zip(heads, lines, strict=True):
        if head is None:
            raise _Fault(line, "the word has no HEAD, though others in its sentence do")
        if not 0 <= head <= len(heads):
            raise _Fault(line, f"HEAD {head} is out of range: the sentence has {counted(len(heads), 'word')}")
    roots = [line for head, line in zip(heads, lines, strict=True) if head == 0]
    if not roots:
        raise _Fault(lines[0], "the tree has no root, so its heads form a cycle")
    if len(roots) > 1:
        raise _Fault(roots[1], f"a second root; the first is on line {roots[0].number}")
    reaches_root = {0}
    for start in range(1, len(heads) + 1):
        word, path = start, set()
        while word not in reaches_root:
            if word in path:
                raise _Fault(lines[word - 1], f"word {word} is in a cycle: following its heads leads back to it")
            path.add(word)
            word = heads[word - 1] or 0
        reaches_root |= path
