"""The input of `predict` and `embed`: files, or rows in memory, as examples that can be read more than once."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError, counted
from base_dacbert.files.output_folder import OutputFile
from base_dacbert.settings import require_at_least
from modeling_dacbert.parsing_dacbert import cut_at_sentences
from preprocessing.arguments import HARD_WRAPPED_HELP, ReadingFlags
from preprocessing.corpus.documents import DOCBIN, read_sentences, split_documents, warn_of_structure
from preprocessing.delimited import TableFlags, fold
from preprocessing.tables import DELIMITED, TABLES, BrokenRows, Row, is_json, read_table
from preprocessing.text import content_suffix, read_lines
from preprocessing.treebanks.conllu import BrokenSentence, Sentence, read_conllu
from preprocessing.word_columns import (
    SAMPLE_LINES,
    SUFFIXES,
    Block,
    Evidence,
    evidence_of_words,
    first_rows,
    open_columns,
)
from tasks_dacbert.labels import is_of_label_studio, unpacked
from tasks_dacbert.task import Example, Kind, text_columns, tidy_text

logger = logging.getLogger(__name__)

Columns = tuple[str, ...]
Reader = Callable[[BrokenRows], Iterator[Example]]

TEXT, PAIR, WORDS = ("text",), ("text", "text_pair"), ("words",)
_OF_ONE_TEXT: list[Columns] = [TEXT, ("sentence",)]
_OF_WORDS: list[Columns] = [WORDS, ("tokens",)]
_OF_PAIRS: list[Columns] = [PAIR, ("premise", "hypothesis"), ("#1 String", "#2 String"), ("sentence1", "sentence2")]
_OF_PAIRS += [("question1", "question2"), ("question", "sentence")]
MAX_PARAGRAPH_CHARS = 100_000  # so that a book on one line is parsed in little memory
_METADATA = re.compile(r"#\s*(sent_id|text)\s*=(.*)")


@dataclass
class InferenceArguments(TableFlags):
    model_name_or_path: str = HfArg(default="", help="A model's folder or Hub name, or finetune's output folder.")
    input_file: list[str] = HfArg(
        default_factory=list, help="Files with a text on each line, or CSV, TSV, JSON, Parquet, CoNLL or DocBin."
    )
    output_file: str | None = HfArg(default=None, help="Its suffix sets the format.")
    overwrite_output_file: bool = HfArg(default=False, help="Also replace a file that is not this command's output.")
    text_column_names: list[str] = HfArg(
        default_factory=list, help="The column of text or words, or the two of a pair. By default as in training."
    )
    input_format: Literal["lines", "table", "conll"] | None = HfArg(
        default=None, help="What the input files hold. By default their suffix shows it."
    )
    hard_wrapped: bool | None = HfArg(default=None, help=f"For a parser's CoNLL-U: {HARD_WRAPPED_HELP}")
    max_seq_length: int | None = HfArg(default=None, help="Longer texts are truncated. By default the model's own.")
    batch_size: int | None = HfArg(default=None, help="Rows in a batch. By default it follows their length.")
    parser: str | None = HfArg(default=None, help="The spaCy pipeline, for a model that needs one; by default its own.")
    bf16: bool = HfArg(default=False, help="Compute in bfloat16, which is faster on a recent GPU and less exact.")
    use_cpu: bool = HfArg(default=False, help="Use the CPU even where there is a GPU.")
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with another architecture.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model_name_or_path:
            raise InputError("--model_name_or_path is required")
        require_at_least(self, max_seq_length=8, batch_size=1)
        self.text_column_names = text_columns(self.text_column_names)

    def require_files(self) -> None:
        """The commands need both, where the Python functions can take and return rows."""
        for name in ("input_file", "output_file"):
            if not getattr(self, name):
                raise InputError(f"--{name} is required")

    def output(self, suffixes: Sequence[str]) -> OutputFile | None:
        """Checked before any work."""
        if not self.output_file:
            return None
        output = OutputFile(self.output_file, self.overwrite_output_file)
        output.check(self.input_file)
        if output.path.suffix.lower() not in suffixes:
            raise InputError(f"--output_file {output.path} must end in {' or '.join(suffixes)}")
        return output


@dataclass(frozen=True)
class Needs:
    """What a model needs of a row."""

    kind: type[Kind] | None = None  # None for an encoder without a head
    is_pair: bool | None = False  # None where the model does not say
    trained_on: Columns = ()
    is_test_file: bool = False  # and so most likely in the training file's format

    @property
    def has_words(self) -> bool:
        return bool(self.kind and self.kind.HAS_WORDS)

    def columns(self, given: Sequence[str], first_row: dict[str, Any]) -> Columns:
        """If the table has none of the usual ones, the likeliest are returned, and reading them names what it has."""
        if given:
            self.check_count(len(given), "--text_column_names")
            return tuple(given)
        likeliest = self.trained_on or (PAIR if self.is_pair else TEXT)
        there = (columns for columns in self.usual_columns(first_row) if set(fold(columns)) <= set(fold(first_row)))
        if (columns := next(there, likeliest)) not in (likeliest, TEXT, PAIR, WORDS):
            logger.info(f"The text is read from {' and '.join(columns)}. --text_column_names chooses other columns.")
        return columns

    def usual_columns(self, first_row: dict[str, Any]) -> list[Columns]:
        """The likeliest first. A column called `words` may also be a count of them."""
        lists = fold([name for name, value in first_row.items() if isinstance(unpacked(value), list)])
        split = [columns for columns in _OF_WORDS if self.has_words and columns[0] in lists]
        single = [*split, *_OF_ONE_TEXT, *_OF_WORDS]
        usual = {True: _OF_PAIRS, False: single, None: [PAIR, TEXT, *_OF_PAIRS, *single]}[self.is_pair]
        return [self.trained_on, *usual] if self.trained_on else usual

    def check_count(self, texts: int, source: str) -> None:
        if self.is_pair and texts == 1:
            raise InputError(
                f"the model reads pairs of texts, but {source} gives one. "
                "Give a table, and name two of its columns in --text_column_names"
            )
        if self.is_pair is False and texts == 2:
            raise InputError("the model reads one text at a time, but --text_column_names names two columns")


class Source:
    """It is read once as it is made, so that a broken row stops the command before the model's work.

    Args:
        rows: Stand in for `--input_file`.
    """

    def __init__(self, args: InferenceArguments, needs: Needs, rows: Sequence[dict[str, Any]] | None = None) -> None:
        self.name, self._needs = ", ".join(args.input_file) or "the input", needs
        self._skip_broken = args.skip_broken if needs.kind and not needs.is_test_file else None  # else rows go by place
        self._readers = [(name, _file_reader(Path(name), args, needs)) for name in args.input_file]
        if rows is not None:
            self._readers = [(self.name, _memory_reader(rows, args, needs))]
        self.size, self.columns = 0, dict[str, Any]()  # the columns of any row
        self.has_words_column = True  # whether every row's words are in a column called `words`
        empty, first_empty, first_multiline = 0, "", ""
        for name, example in self._read(is_quiet=False):
            self.size += 1
            self.columns |= example.columns
            self.has_words_column &= example.words is not None and example.columns.get("words") == example.words
            if not all(map(str.strip, example.texts)):
                empty, first_empty = empty + 1, first_empty or example.where
            if not first_multiline and "\n" in "".join(example.texts) and content_suffix(Path(name)) in DELIMITED:
                first_multiline = example.where
        if first_multiline:
            logger.warning(f"Some rows span lines. Check that a stray quote has not joined rows at {first_multiline}")
        if not self.size:
            raise InputError(f"{self.name} has no rows")
        if empty:
            logger.warning(f"Keeping {counted(empty, 'row')} with an empty text. The first is {first_empty}")

    def __iter__(self) -> Iterator[Example]:
        return (example for _, example in self._read(is_quiet=True))

    def _read(self, is_quiet: bool) -> Iterator[tuple[str, Example]]:
        for name, read in self._readers:
            broken = BrokenRows(self._skip_broken, is_quiet=is_quiet)
            for example in broken.counted(name, broken.without(self._checked, read(broken))):
                own = {"input_file": name} | example.columns
                yield name, replace(example, columns=own) if len(self._readers) > 1 else example

    def _checked(self, example: Example) -> Example:
        if self._needs.kind:
            self._needs.kind.check_example(example)
        return example


def _file_reader(path: Path, args: InferenceArguments, needs: Needs) -> Reader:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "is a pipe or a device" if path.exists() else "does not exist"
        raise InputError(f"--input_file takes files, but {path} {cause}")
    if (form := args.input_format or _format_of(path, args, needs)) == "table":
        likely = args.text_column_names or [name for columns in needs.usual_columns({}) for name in columns]
        start = first_rows(path, likely, args)[:1]
        columns = needs.columns(args.text_column_names, _flat(start[0]).cells if start else {})
        rows = partial(read_table, path, ["data"] if any(map(is_of_label_studio, start)) else columns, args)
        return lambda broken: broken.without(partial(_from_row, needs, columns), map(_flat, rows(broken)))
    needs.check_count(max(1, len(args.text_column_names)), str(path))
    finds_sentences = needs.kind and needs.kind.READS_TREEBANKS
    if form == "lines" and finds_sentences and (args.output_file or ".conllu").lower().endswith(".conllu"):
        return partial(_paragraphs, path, args)
    if form == "conll":
        file = open_columns(path, args, word_column := _word_column(path, args, needs))
        if finds_sentences and "form" in file.names and file.width == len(file.names) and not file.header_line:
            return lambda broken: broken.without(_from_sentence, read_conllu(path, "", args.encoding, with_heads=False))
        if finds_sentences and file.is_conllu:
            logger.warning(f"{path} has more than CoNLL-U's ten columns, so the output keeps only its words.")
        read = partial(_from_block, file.word_column(word_column))
        return lambda broken: broken.without(read, file.blocks())
    return lambda _: _docbin_sentences(path) if form == "docbin" else _lines(path, args.encoding)


def _memory_reader(rows: Sequence[dict[str, Any]], args: InferenceArguments, needs: Needs) -> Reader:
    example_of = partial(_from_row, needs, needs.columns(args.text_column_names, rows[0]))
    placed = [Row(f"row {number} of the input", cells) for number, cells in enumerate(rows, start=1)]
    return lambda broken: broken.without(example_of, placed)


def _format_of(path: Path, args: InferenceArguments, needs: Needs) -> str:
    """One of `--input_format`'s choices, or `docbin`. Only what cannot be prose overrules the suffix."""
    if (suffix := content_suffix(path)) in DOCBIN + SUFFIXES:
        return "docbin" if suffix in DOCBIN else "conll"
    is_table = suffix in TABLES or is_json(path, args.encoding)
    if is_table and not needs.has_words:
        return "table"
    evidence = evidence_of_words(path, args, _word_column(path, args, needs))
    enough = Evidence.POSSIBLE if needs.is_test_file else Evidence.LIKELY if is_table else Evidence.SURE
    if evidence >= (enough if needs.has_words else Evidence.SURE):
        level = logging.INFO if evidence == Evidence.SURE else logging.WARNING
        override = "" if needs.is_test_file else " --input_format overrides this."
        logger.log(level, f"Reading {path} as sentences, with a word on each line.{override}")
        return "conll"
    if is_table:
        return "table"
    sample = list(islice(read_lines(path, args.encoding), SAMPLE_LINES))
    header = fold(next(filter(str.strip, sample), "").split("\t"))
    if args.text_column_names or args.column_names or args.header_line:
        return "table"
    if len(header) > 1 and any(set(header) >= set(fold(columns)) for columns in needs.usual_columns({})):
        logger.warning(f"Reading {path} as a table, since it starts with a header. --input_format overrides this.")
        return "table"
    if evidence and needs.has_words:
        logger.warning(f"Reading each line of {path} as a text. If each is a word, give --input_format conll.")
    else:
        warn_of_structure(sample, lambda _, remark: logger.warning(f"{path} {remark}."))
    return "lines"


def _word_column(path: Path, args: InferenceArguments, needs: Needs) -> str | None:
    """The flag's, or else that of training if this file has it."""
    if args.text_column_names or not (needs.has_words and needs.trained_on):
        return next(iter(args.text_column_names), None)
    try:
        open_columns(path, args, needs.trained_on[0]).word_column(needs.trained_on[0])
    except InputError:
        return None
    return needs.trained_on[0]


def _flat(row: Row) -> Row:
    return Row(row.where, row.cells["data"] | row.cells) if is_of_label_studio(row) else row


def _from_row(needs: Needs, columns: Columns, row: Row) -> Example:
    values = row.values(columns)
    if needs.has_words and isinstance(cell := unpacked(values[0]), list) and all(isinstance(w, str) for w in cell):
        values[0] = cell
    words = values[0] if len(values) == 1 and isinstance(values[0], list) else None
    if any(isinstance(value, list | dict | bytes) for value in (values if words is None else words)):
        raise InputError(f"{row.where}: expected a text or a list of words, not {values[-1]!s:.40}")
    if words is not None:
        words = ["" if word is None else str(word).encode(errors="replace").decode() for word in words]
        values = [" ".join(words)]
    return Example(row.where, row.cells, tuple(v if isinstance(v, str) else tidy_text(v) for v in values), words)


def _lines(path: Path, encoding: str | None) -> Iterator[Example]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        yield Example(f"{path}, line {number}", {"text": line}, (line,))


def _paragraphs(path: Path, args: InferenceArguments, broken: BrokenRows) -> Iterator[Example]:
    def say(_: str, remark: str) -> None:
        if not broken.is_quiet:
            logger.warning(f"{path} {remark}.")

    is_wrapped = False if getattr(args, "sentence_per_line", False) else args.hard_wrapped
    for text in chain.from_iterable(split_documents(read_lines(path, args.encoding), say, is_wrapped, is_plain=True)):
        for start, end in cut_at_sentences(text, MAX_PARAGRAPH_CHARS):
            yield Example(str(path), {"text": text[start:end]}, (text[start:end],))


def _from_sentence(sentence: Sentence | BrokenSentence) -> Example:
    if isinstance(sentence, BrokenSentence):
        raise InputError(f"{sentence.where}: {sentence.fault}")
    own = {"sent_id": sentence.sent_id, "text": sentence.text}
    return Example(sentence.where, own, (sentence.text,), sentence=sentence)


def _docbin_sentences(path: Path) -> Iterator[Example]:
    for sentence in read_sentences(path, ReadingFlags()):
        text, words = sentence.text, [word.form for word in sentence.words]
        yield Example(sentence.where, {"text": text, "words": words}, (text,), words)


def _from_block(word_at: int, block: Block) -> Example:
    """Each of the file's columns becomes a list. Those of roles, which follow CoNLL-U's ten, are left out."""
    file = block.file
    width = len(file.names) if file.is_conllu else max(file.width, word_at + 1)
    lists = list(map(list, zip(*(cells[:width] for _, cells in block.checked_lines(width)), strict=True)))
    names = [*file.names, *(f"column_{at + 1}" for at in range(len(file.names), width))]
    own: dict[str, Any] = {found[1]: found[2].strip() for found in map(_METADATA.fullmatch, block.comments) if found}
    own |= {"text": own.get("text") or " ".join(lists[word_at]), "words": lists[word_at]}
    others = range(1 if file.is_numbered else 0, width)
    own |= {f"column_{at + 1}" if names[at] in own else names[at]: lists[at] for at in others if at != word_at}
    return Example(block.lines[0].where, own, (own["text"],), lists[word_at], block)
