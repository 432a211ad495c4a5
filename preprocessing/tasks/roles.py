"""Semantic roles as Universal Propositions has them for English: CoNLL-U, a column of frames, and a column of roles for
each predicate. A row's label is those columns, end to end."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from base_dacbert.errors import InputError
from base_dacbert.files.table_flags import TableFlags

from .columns import Block, ColumnFile, read_columns
from .task import Files, Split, Task, broken_rows, warn_of_unknown, word_text

logger = logging.getLogger(__name__)

FORM, FRAME = 1, 10  # columns, counted from 0
NO_ROLE, PREDICATE, ROLE_F1 = "_", "V", "role_f1"
_LAYOUT = "roles need the ten columns of CoNLL-U, and then the frame in column 11"
_ROLE = re.compile(r"_|\w[\w.:+-]*")


class Propositions(NamedTuple):
    """A sentence with its predicates given."""

    words: tuple[str, ...]
    predicates: tuple[int, ...]  # their places among the words
    comments: list[str]
    rows: list[list[str]]  # each word's cells, up to its frame


def load_roles(name: str, files: Files, flags: TableFlags) -> Task:
    (train, roles), (dev, dev_roles) = (_read_labelled(path, flags) for path in files[:2])
    names = (NO_ROLE, *sorted({role for _, role in roles}))
    warn_of_unknown(dev_roles, names)
    test = {name: _read_test(files[2], flags)} if files[2] else {}
    counts = [f"{sum(len(sentence.predicates) for sentence in split.texts):,}" for split in (train, dev)]
    logger.info(
        f"Read {len(train):,} training and {len(dev):,} dev sentences, with {' and '.join(counts)} predicates, "
        f"and {len(names) - 1} roles"
    )
    return Task(name, ROLE_F1, names, train, {name: dev}, test)


def with_roles(sentence: Propositions, roles: list[str]) -> list[list[str]]:
    """The sentence's lines, as a training file would have them."""
    lines = [[comment] for comment in sentence.comments]
    for word, cells in enumerate(sentence.rows):
        own = zip(sentence.predicates, roles[word :: len(sentence.words)], strict=True)
        lines.append([*cells, *(PREDICATE if (at, role) == (word, NO_ROLE) else role for at, role in own)])
    return lines


def _read(path: Path, flags: TableFlags) -> ColumnFile:
    file = read_columns(path, flags)
    if not file.blocks or not file.is_numbered or file.width < FRAME:
        raise InputError(f"{path}: {_LAYOUT}")
    if not any(_names_a_frame(cells) for block in file.blocks for _, cells in block.lines):
        raise InputError(f"{path} has no predicate: column 11 names no frame")
    return file


def _read_test(path: Path, flags: TableFlags) -> Split:
    return Split(str(path), list(map(read_propositions, _read(path, flags).blocks)), None)


def _names_a_frame(cells: list[str]) -> bool:
    return len(cells) > FRAME and cells[FRAME] not in (NO_ROLE, "", "-")


def read_propositions(block: Block) -> Propositions:
    for where, cells in block.checked_lines():
        if len(cells) < FRAME:
            raise InputError(f"{where}: {_LAYOUT}")
    rows = [[*cells, NO_ROLE][: FRAME + 1] for _, cells in block.lines]
    predicates = tuple(place for place, cells in enumerate(rows) if _names_a_frame(cells))
    return Propositions(tuple(word_text(cells[FORM]) for cells in rows), predicates, block.comments, rows)


def _with_labels(block: Block) -> tuple[Propositions, list[tuple[str, list[str]]]]:
    """And each word's place and roles. `V` marks the predicate, which is given, so it is no role."""
    sentence = read_propositions(block)
    rows = [(where, [NO_ROLE if r == PREDICATE else r for r in cells[FRAME + 1 :]]) for where, cells in block.lines]
    for where, roles in rows:
        _check_roles(where, roles, len(sentence.predicates))
    return sentence, rows


def _read_labelled(path: Path, flags: TableFlags) -> tuple[Split, list[tuple[str, str]]]:
    """Also gives each argument's place and role."""
    sentences, labels, arguments = [], [], []
    broken = broken_rows(flags, True, "sentence")
    for sentence, rows in broken.without(_with_labels, _read(path, flags).blocks):
        sentences.append(sentence)
        arguments += [(where, role) for where, roles in rows for role in roles if role != NO_ROLE]
        labels.append(tuple(role for column in zip(*(roles for _, roles in rows), strict=True) for role in column))
    broken.finish(path, len(sentences))
    if not arguments:
        raise InputError(f"{path} has no argument: every role is {NO_ROLE} or {PREDICATE}")
    return Split(str(path), sentences, labels), arguments


def _check_roles(where: str, roles: list[str], predicates: int) -> None:
    if len(roles) != predicates:
        raise InputError(
            f"{where}: {len(roles)} role column(s), but column 11 names {predicates} predicate(s) in this sentence"
        )
    for column, role in enumerate(roles, start=FRAME + 2):
        if not _ROLE.fullmatch(role):
            raise InputError(
                f"{where}, column {column}: {role!r:.60} is not a role, such as ARG0, nor {NO_ROLE} for none"
            )
