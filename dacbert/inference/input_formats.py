"""Which kind of file an input is."""

import logging
import re
from itertools import islice
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.table_header import fold
from base_dacbert.files.tables import DELIMITED, PARQUET, is_json
from base_dacbert.files.text import content_suffix, read_lines
from preprocessing.corpus.parsed_text import DOCBIN
from preprocessing.corpus.plain_text import warn_of_structure
from preprocessing.tasks.columns import SAMPLE_LINES, SUFFIXES, has_a_word_on_each_line
from preprocessing.treebanks.conllu import is_conllu

from .arguments import InferenceArguments
from .examples import Needs

logger = logging.getLogger(__name__)

_TAG = re.compile(r"[A-Z][A-Z$]*|[BIESLUM]-\S+")
_DESCRIPTIONS = {"conll": "a word on each line", "table": "a table"}


def format_of(path: Path, args: InferenceArguments, needs: Needs) -> str:
    """One of `--input_format`'s choices, or `docbin`."""
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "is a pipe or a device" if path.exists() else "does not exist"
        raise InputError(f"--input_file takes one file, but {path} {cause}")
    suffix = content_suffix(path)
    if args.input_format:
        return args.input_format
    if suffix in DOCBIN:
        return "docbin"
    if suffix in SUFFIXES:
        return "conll"
    if suffix in PARQUET or is_json(path, args.encoding):
        return "table"
    if suffix in DELIMITED:
        return "conll" if needs.has_words and has_a_word_on_each_line(path, args.encoding) else "table"
    if (found := _by_content(path, args, needs)) != "lines":
        logger.info(f"Reading {path} as {_DESCRIPTIONS[found]}. --input_format overrides this.")
    return found


def _by_content(path: Path, args: InferenceArguments, needs: Needs) -> str:
    """Short sentences can fall into even columns too, so it takes tabs or tags to show a word on each line."""
    sample = list(islice(read_lines(path, args.encoding), SAMPLE_LINES))
    lines = [line.strip() for line in sample if line.strip()]
    if not lines:
        return "lines"
    tagged = sum(1 for line in lines if "\t" in line or _TAG.fullmatch(line.rsplit(maxsplit=1)[-1]))
    may_be_tagged = 2 * tagged > len(lines) or (needs.has_words and all(len(line.split()) == 2 for line in lines))
    if is_conllu(path, args.encoding) or (may_be_tagged and has_a_word_on_each_line(path, args.encoding)):
        return "conll"
    if needs.has_words and len(sample) > len(lines) > 1 and not any(" " in line or "\t" in line for line in lines):
        return "conll"
    header = set(fold(lines[0].split("\t"))) if "\t" in lines[0] else set()
    has_header = any(header >= set(fold(columns)) for columns in needs.usual_columns({}))
    if has_header or args.text_column_names or args.column_names or args.header_line:
        return "table"
    warn_of_structure(sample, lambda _, remark: logger.warning(f"{path} {remark}."))
    return "lines"
