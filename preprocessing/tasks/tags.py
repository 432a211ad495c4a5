"""A tagging task from a user's files. A row's text is its words, and its label their tags."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.tables import read_table

from .columns import SAMPLE_LINES, TAG_NAMES, WORD_NAMES, Block, ColumnFile, read_columns
from .kinds import first_record
from .task import MAX_CLASSES, Files, Split, Task, broken_rows, label_text, warn_of_unknown, word_text

logger = logging.getLogger(__name__)

OUTSIDE, ENTITY_F1 = "O", "entity_f1"
MAX_LONE_WORDS = 20
_ENTITY_TAG = re.compile(r"[BIESLUM]-[^\s-](\S*[^\s,])?|[BI]")
_AS_IOB = str.maketrans("SUELM", "BBIII")
_NEVER_BLANK = ("upos", "xpos", "deprel")  # in CoNLL-U, where `_` says that a column is not filled in


class Tagged(NamedTuple):
    where: str
    word: str
    tag: str  # empty in a test file


def load_tags(
    name: str, files: Files, word_column: str | None, tag_column: str | None, metric: str | None, flags: TableFlags
) -> Task:
    broken = [broken_rows(flags, True, "sentence") for _ in files[:2]]
    train, dev = (_read(path, word_column, tag_column, True, flags, broken[n]) for n, path in enumerate(files[:2]))
    words = [word for sentence in train for word in sentence]
    if word_column is None and _are_mostly_iob(word.word for word in words):
        raise InputError(f"{files[0]} has tags where words are due. Give --text_column_names and --label_column_name")
    has_entities = _are_mostly_iob(word.tag for word in words) if metric is None else metric == "f1"
    if has_entities:
        if any(word.tag[0] in "SUELM" for word in words):
            logger.info(f"{files[0]}: S- and U- are read as B-, and M-, E- and L- as I-.")
        train, dev = list(broken[0].without(_as_iob, train)), list(broken[1].without(_as_iob, dev))
    for path, sentences, of_file in zip(files[:2], (train, dev), broken, strict=True):
        of_file.finish(path, len(sentences))
        if not sentences:
            raise InputError(f"{path} holds no sentence")
    tags = {word.tag for sentence in train for word in sentence}
    if not 1 < len(tags) <= MAX_CLASSES:
        raise InputError(f"{files[0]} has {len(tags):,} different tag(s). Check --label_column_name")
    if all(tag.isdecimal() for tag in tags):
        logger.warning(f"The tags of {files[0]} are numbers. For entity F1, write their names, such as B-PER and O.")
    if has_entities:
        tags |= {OUTSIDE, *map(continuation, tags)}
    warn_of_unknown(((word.where, word.tag) for sentence in dev for word in sentence), tags)

    names = tuple(sorted(tags, key=lambda tag: (tag != OUTSIDE, tag)))
    spellings = Counter(map(str.lower, names))
    if alike := [tag for tag in names if spellings[tag.lower()] > 1]:
        logger.warning(f"{files[0]} has tags that differ only in case, and each counts: {', '.join(alike[:10])}")
    test = {name: _read_test(files[2], files[0], word_column, flags)} if files[2] else {}
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    scored = "entity F1" if has_entities else "accuracy"
    if metric is None:
        scored += f", since {'most' if has_entities else 'few'} tags mark entities (--metric_name overrides this)"
    logger.info(f"Read {len(train):,} training and {len(dev):,} dev sentences, to score by {scored}. Tags: {shown}")
    metric = ENTITY_F1 if has_entities else "accuracy"
    return Task(name, metric, names, _split(files[0], train), {name: _split(files[1], dev)}, test)


def continuation(tag: str) -> str:
    """The IOB tag of what goes on from a piece with this one."""
    return re.sub("^B", "I", tag)


def _split(path: Path, sentences: list[list[Tagged]], is_labelled: bool = True) -> Split:
    texts = [tuple(word.word for word in sentence) for sentence in sentences]
    return Split(str(path), texts, [tuple(w.tag for w in sentence) for sentence in sentences] if is_labelled else None)


def _read(
    path: Path, words: str | None, tags: str | None, has_tags: bool, flags: TableFlags, broken: BrokenRows
) -> list[list[Tagged]]:
    def tidied(sentence: list[Tagged]) -> list[Tagged]:
        for where, word, tag in sentence:
            if not word:
                raise InputError(f"{where}: the word is empty")
            if has_tags and not label_text(tag):
                raise InputError(f"{where}: {word!r:.60} has no tag")
        return [Tagged(where, word_text(word), label_text(tag)) for where, word, tag in sentence]

    if record := first_record(path, flags):
        columns = [words or _usual(WORD_NAMES, record), *([tags or _usual(TAG_NAMES, record)] if has_tags else [])]
        sentences = broken.without(lambda row: _from_lists(row[0], *row[1]), read_table(path, columns, flags, broken))
    else:
        sentences = _from_columns(path, read_columns(path, flags), words, tags, has_tags, broken)
    return list(broken.without(tidied, sentences))


def _read_test(path: Path, train: Path, words: str | None, flags: TableFlags) -> Split:
    """Running text would pass for columns, and lose all but each line's first word."""
    if not (words or first_record(path, flags)):
        file = read_columns(path, flags)
        like_training = None if first_record(train, flags) else read_columns(train, flags, SAMPLE_LINES).width
        if not (file.names or file.is_numbered or file.width in (1, like_training, (like_training or 3) - 1)):
            raise InputError(f"{path} has {file.width} words or columns on a line. Put each word on a line of its own")
    return _split(path, _read(path, words, None, False, flags, BrokenRows()), is_labelled=False)


def _usual(names: tuple[str, ...], record: dict[str, Any]) -> str:
    lists = {key.casefold() for key, value in record.items() if isinstance(value, list)}
    return next((name for name in names if name in lists), names[0])


def _from_lists(where: str, words: Any, *tags: Any) -> list[Tagged]:
    for values in (words, *tags):
        if not (isinstance(values, list) and values) or any(isinstance(value, list | dict) for value in values):
            raise InputError(f"{where}: the words, and their tags, must be a list of strings, not {str(values)[:40]}")
        if len(values) != len(words):
            raise InputError(f"{where}: {len(words)} word(s), but {len(values)} tag(s)")
    return [
        Tagged(f"{where}, word {n + 1}", "" if word is None else str(word), label_text(tags[0][n]) if tags else "")
        for n, word in enumerate(words)
    ]


def _from_columns(
    path: Path, file: ColumnFile, words: str | None, tags: str | None, has_tags: bool, broken: BrokenRows
) -> Iterator[list[Tagged]]:
    word_at = find_word_column(path, file, words)
    tag_at = _find_column(path, file, tags, TAG_NAMES, file.width - 1) if has_tags else word_at
    tag_name = file.names[tag_at] if tag_at < len(file.names) else ""
    if has_tags and tag_at == word_at:
        raise InputError(f"{path} has no column of tags. Put a tab or a space between each word and its tag")
    if has_tags and len(file.blocks) > MAX_LONE_WORDS and all(len(block.lines) == 1 for block in file.blocks):
        raise InputError(f"{path} has a blank line after each word, so that each is a sentence. Check its line endings")
    if has_tags and tags is None and not file.names:
        _check_last_column(path, file, word_at)
    if has_tags and file.header_line > 1:
        logger.info(f"{path}: line {file.header_line} is taken for the header. --header_line overrides this.")
    if has_tags and file.width > 2:
        logger.info(f"{path}: the words are in column {word_at + 1}, and the tags in {tag_name or tag_at + 1}.")

    width = max(len(file.names), tag_at + 1) if file.is_conllu else max(file.width, word_at + 1, tag_at + 1)

    def tagged(block: Block) -> list[Tagged]:
        for where, cells in block.checked_lines():
            if len(cells) < width or (len(cells) > width and not file.is_conllu):  # role columns may follow those
                raise InputError(f"{where}: {len(cells)} column(s) where {width} are expected")
            if has_tags and tag_name in _NEVER_BLANK and cells[tag_at] == "_":
                raise InputError(f"{where}: {cells[word_at]!r:.60} has no {tag_name}. See --label_column_name")
        return [Tagged(where, cells[word_at], cells[tag_at]) for where, cells in block.lines]

    return broken.without(tagged, file.blocks)


def _check_last_column(path: Path, file: ColumnFile, word_at: int) -> None:
    """Some files have a second layer of entities, or an annotator's name, after the tags."""
    rows = [cells for block in file.blocks for _, cells in block.lines if len(cells) == file.width]
    of_entities = [at for at in range(word_at + 1, file.width) if _are_mostly_iob(row[at] for row in rows)]
    if of_entities and of_entities[-1] != file.width - 1:
        raise InputError(
            f"{path} has IOB tags in column {of_entities[0] + 1}, but not in its last. Choose with --label_column_name"
        )
    if len(of_entities) > 1:
        logger.warning(
            f"{path} has IOB tags in column {of_entities[0] + 1} too. --label_column_name would choose those."
        )


def find_word_column(path: Path, file: ColumnFile, given: str | None) -> int:
    return _find_column(path, file, given, WORD_NAMES, 1 if file.is_numbered else 0)


def _find_column(path: Path, file: ColumnFile, given: str | None, usual: tuple[str, ...], default: int) -> int:
    if given is None:
        return next((file.names.index(name) for name in usual if name in file.names), default)
    if given.lower() in file.names:
        return file.names.index(given.lower())
    if given not in map(str, range(1, file.width + 1)):
        names = f"one of {', '.join(file.names)}, or " if file.names else ""
        raise InputError(f"{path} has no column {given!r}. Give {names}a number from 1 to {file.width}")
    return int(given) - 1


def _are_mostly_iob(tags: Iterable[str]) -> bool:
    """Slips such as `b_PER` count for it, so that they are reported."""
    mended = (re.sub("^([BI])_", r"\1-", tag.upper()) for tag in tags)
    fits = Counter(bool(_ENTITY_TAG.fullmatch(tag)) for tag in mended if tag not in (OUTSIDE, "0"))
    return bool(fits[True]) and fits[True] >= fits[False]


def _as_iob(sentence: list[Tagged]) -> list[Tagged]:
    """IOBES, BILOU and IOE mark the same entities, but transformers' pipeline knows only B and I."""
    converted, has_ended = [], False
    for where, word, tag in sentence:
        if tag != OUTSIDE and not _ENTITY_TAG.fullmatch(tag):
            raise InputError(
                f"{where}: the tag {tag!r:.60} is not O, B-TYPE or I-TYPE. "
                "Mend it, or give --metric_name accuracy if the tags mark no entities"
            )
        prefix = "B" if has_ended and tag != OUTSIDE else tag[0].translate(_AS_IOB)
        converted.append(Tagged(where, word, prefix + tag[1:]))
        has_ended = tag[0] in "SUEL"
    return converted
