"""Read CoNLL-U into checked trees, and write sentences back as they were saved.

The `conllu` package accepts cycles and short rows, splits a FORM at two spaces, and drops comments when it writes.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from base_dacbert.errors import InputError
from base_dacbert.files.storage import atomically
from base_dacbert.files.text import content_suffix, read_lines, read_lines_as_saved

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
SUFFIXES = (".conllu", ".conll", ".conllx", ".conllup")
BLANK = "_"
MAX_ROWS = 10_000  # in a sentence
_ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")
_FIRST_ROW = re.compile(r"(1|1-[0-9]+|0\.1)(\s|$)")
_SENT_ID = re.compile(r"#\s*sent_id(?:\s*=\s*|\s+(?!\s*=))(\S.*?)\s*")
_WORD_ROW = re.compile(r"1(\t[^\t]+){5}\t([0-9]+|_)(\t[^\t]+){3}\s*")
_BOM = "\ufeff"


class Word(NamedTuple):
    form: str
    head: int | None  # counted from 1, with 0 for the root; None in text that is not parsed
    label: str = BLANK
    is_punctuation: bool = False
    space_after: bool = True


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

    @property
    def is_parsed(self) -> bool:
        return self.words[0].head is not None

    def tokens(self, as_written: bool = False) -> tuple[list[str], list[int]]:
        """The words' forms, and each word's place among them. A multiword token stands for its words if they have no
        forms of their own, or if `as_written`."""
        forms: list[str | None] = [word.form for word in self.words]
        for first, last, form in self.multiword_tokens:
            if as_written or BLANK in forms[first : last + 1]:
                forms[first : last + 1] = [form, *[None] * (last - first)]
        tokens, places = [], []
        for form_or_none in forms:
            if form_or_none is not None:
                tokens.append(form_or_none)
            places.append(len(tokens) - 1)
        return tokens, places

    @property
    def text(self) -> str:
        tokens, places = self.tokens(as_written=True)
        spaces = {place: " " * word.space_after for place, word in zip(places, self.words, strict=True)}
        return "".join(token + spaces[place] for place, token in enumerate(tokens)).rstrip(" ")


@dataclass(frozen=True)
class BrokenSentence:
    sent_id: str
    where: str
    fault: str
    block: str


class _Line(NamedTuple):
    number: int
    text: str
    saved: str


class _Fault(Exception):
    """With the line, and what is wrong there."""


def is_conllu(path: Path) -> bool:
    """By its suffix or, whatever its name, by a word's row among its first lines."""
    return content_suffix(path) in SUFFIXES or any(map(_WORD_ROW.fullmatch, islice(read_lines(path), 40)))


def read_conllu(path: Path, id_prefix: str = "") -> Iterator[Sentence | BrokenSentence]:
    """A sentence without a `sent_id` gets its number in the file, after `id_prefix`."""
    for number, lines in enumerate(_blocks(path), start=1):
        named = (_SENT_ID.fullmatch(line.text) for line in lines)
        sent_id = next((match[1] for match in named if match), f"{id_prefix}{number}")
        block = "".join(line.saved for line in lines)
        rows = [line for line in lines if not line.text.startswith("#")]
        try:
            if not rows:
                raise _Fault(lines[0], "the sentence has comments but no rows")
            if len(rows) > MAX_ROWS:
                raise _Fault(rows[0], f"the sentence has more than {MAX_ROWS:,} rows")
            words, multiword_tokens = _read_rows(rows)
        except _Fault as fault:
            yield BrokenSentence(sent_id, f"{path}, line {fault.args[0].number}", fault.args[1], block)
        else:
            is_first = any(re.match(r"#\s*newdoc", line.text) for line in lines)
            yield Sentence(sent_id, f"{path}, line {rows[0].number}", words, multiword_tokens, block, is_first)


def write_conllu(path: Path, sentences: Iterable[Sentence | BrokenSentence]) -> None:
    """Each block as it was saved, then a blank line. A sentence that never was in CoNLL-U gets a new block."""
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        for sentence in sentences:
            block = sentence.block if isinstance(sentence, BrokenSentence) else sentence.block or _new_block(sentence)
            ending = match[0] if (match := re.search(r"\r\n|\r|\n", block)) else "\n"
            file.write(block + ending * (1 if block.endswith(("\n", "\r")) else 2))


def _new_block(sentence: Sentence) -> str:
    lines = [f"# sent_id = {sentence.sent_id}", f"# text = {sentence.text}"]
    for number, word in enumerate(sentence.words, start=1):
        head, misc = BLANK if word.head is None else word.head, BLANK if word.space_after else "SpaceAfter=No"
        lines.append(f"{number}\t{word.form}\t_\t_\t_\t_\t{head}\t{word.label}\t_\t{misc}")
    return "\n".join(lines) + "\n"


def _blocks(path: Path) -> Iterator[list[_Line]]:
    """Each sentence's lines. The IDs say where one starts, so that a blank line too many or too few does no harm."""
    block: list[_Line] = []
    comments: list[_Line] = []
    last_word, after_gap = 0, False
    for number, (text, saved) in enumerate(read_lines_as_saved(path), start=1):
        line = _Line(number, text.lstrip(_BOM).strip(" \t"), saved.removeprefix(_BOM) if number == 1 else saved)
        if not line.text.strip():
            if block and not (after_gap or _has_id(comments)):  # comments under the last row
                block, comments = block + comments, []
            after_gap = True
        elif line.text.startswith("#"):
            _check_columns(line, path)
            if _has_id([line]) and _has_id(comments):
                yield from filter(None, (block, comments))
                block, comments, last_word = [], [], 0
            comments.append(line)
        else:
            row_id = _ID.match(line.text)
            goes_on = row_id and int(row_id[1]) + (row_id[2] == ".") == last_word + 1
            is_first_row = _FIRST_ROW.match(line.text) and last_word > 0
            if block and (is_first_row or _has_id(comments) or (after_gap and not goes_on)):
                yield block
                block, last_word = [], 0
            block += [*comments, line]
            comments, after_gap = [], False
            if row_id and not row_id[2]:
                last_word = int(row_id[1])
    yield from filter(None, (block, comments) if _has_id(comments) else (block and block + comments,))


def _has_id(comments: list[_Line]) -> bool:
    return any(_SENT_ID.fullmatch(line.text) for line in comments)


def _check_columns(comment: _Line, path: Path) -> None:
    declared = re.match(r"#\s*global\.columns\s*=(.*)", comment.text)
    if declared and tuple(declared[1].split()) != COLUMNS:
        raise InputError(f"{path}, line {comment.number}: CoNLL-U Plus is read only with the ten standard columns")


def _read_rows(rows: list[_Line]) -> tuple[tuple[Word, ...], tuple[MultiwordToken, ...]]:
    words: list[Word] = []
    multiword_tokens: list[tuple[_Line, MultiwordToken]] = []
    word_lines, joined = [], set()
    for line in rows:
        cells = line.text.split("\t")
        if len(cells) != len(COLUMNS):
            raise _Fault(line, f"the row has {len(cells)} column(s) between tabs, where CoNLL-U has {len(COLUMNS)}")
        row = dict(zip(COLUMNS, cells, strict=True))
        if not (row_id := _ID.fullmatch(row["ID"].strip())):
            raise _Fault(line, f"{row['ID'][:20]!r} is not an ID")
        if row_id[2] == ".":  # an empty node, which the basic tree does not have
            continue
        if int(row_id[1]) != len(words) + 1:
            raise _Fault(line, f"ID {row['ID']} stands where {len(words) + 1} is due")
        if "SpaceAfter=No" in row["MISC"].split("|"):
            joined.add(int(row_id[3] or row_id[1]))
        if row_id[2]:
            if int(row_id[3]) <= len(words) or (multiword_tokens and multiword_tokens[-1][1].last >= len(words)):
                raise _Fault(line, f"the range {row['ID']} is empty, or overlaps the one before")
            multiword_tokens.append((line, MultiwordToken(len(words), int(row_id[3]) - 1, row["FORM"])))
            continue
        if not re.fullmatch(r"[0-9]{1,9}|_", head := row["HEAD"].strip()):
            raise _Fault(line, f"HEAD {head[:20]!r} is not a word's number")
        is_punctuation = row["UPOS"] == "PUNCT" or row["DEPREL"].lower() == "punct"
        head_number = None if head == BLANK else int(head)
        words.append(Word(row["FORM"], head_number, row["DEPREL"], is_punctuation, len(words) + 1 not in joined))
        word_lines.append(line)

    if not words:
        raise _Fault(rows[0], "the sentence has no word")
    for line, token in multiword_tokens:
        if token.last >= len(words):
            raise _Fault(line, f"the range ends at word {token.last + 1}, but the sentence has {len(words)}")
    if any(word.head is not None for word in words):
        _check_tree([word.head for word in words], word_lines)
    return tuple(words), tuple(token for _, token in multiword_tokens)


def _check_tree(heads: list[int | None], lines: list[_Line]) -> None:
    for head, line in zip(heads, lines, strict=True):
        if head is None:
            raise _Fault(line, "the word has no HEAD, though others in its sentence do")
        if head > len(heads):
            raise _Fault(line, f"HEAD {head} is out of range: the sentence has {len(heads)} word(s)")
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
