"""Labels as files hold them: one or several in a cell, and in the exports of doccano, Label Studio and fastText."""

import ast
import json
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from base_dacbert.errors import InputError, counted
from preprocessing.delimited import TableFlags, fold
from preprocessing.tables import BrokenRows, Row, is_json, read_table
from preprocessing.word_columns import first_rows

logger = logging.getLogger(__name__)

MAX_CLASSES = 1000  # beyond it, the label column is taken for a mistake
MAX_SHOWN = 10
FASTTEXT = "__label__"
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[\d.]+"""  # of an array, which has no commas


class Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str = ""  # if the file has it too


def label_text(value: Any) -> str:
    """A label as written, but `1.0`, ` 1` and a full-width `1` are all `1`."""
    written = " ".join(str("" if value is None else value).split()).removeprefix(FASTTEXT)
    form = "NFKC" if re.fullmatch("[ -~\uff01-\uff5e]*", written) else "NFC"
    return re.sub(r"^(-?\d+)\.0*$", r"\1", unicodedata.normalize(form, written))  # type: ignore[arg-type]


def unpacked(cell: Any) -> Any:
    """A CSV has a list as JSON, Python or NumPy writes it, and Label Studio has several choices in an object."""
    if isinstance(cell, str) and re.match(r"""\s*(\[\s*["'\d\]{[(]|[{(]\s*["'])""", cell):
        is_array = re.fullmatch(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\s*\]", written := cell.strip())
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(f"[{', '.join(re.findall(_ITEM, written))}]" if is_array else written)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            cell = list(value) if isinstance(value, tuple | set) else value if isinstance(value, list | dict) else cell
            break
    return cell["choices"] if isinstance(cell, dict) and "choices" in cell else cell


def as_span(item: Any) -> Span | None:
    """From `[start, end, label]`, or from an object as doccano, Label Studio and Prodigy write it."""
    text = item.get("text") if isinstance(item, dict) else None
    if isinstance(item, Span):
        return item
    if isinstance(item, dict):
        labels = item["labels"] if isinstance(item.get("labels"), list) else [item.get("label")]
        item = [item.get("start", item.get("start_offset")), item.get("end", item.get("end_offset")), *labels]
    if isinstance(item, list | tuple) and list(map(type, item)) == [int, int, str]:
        return Span(item[0], item[1], label_text(item[2]), text if isinstance(text, str) else "")
    return None


def usual_column(rows: Sequence[Row], given: str | None, usual: Sequence[str]) -> str:
    present = fold(rows[0].cells) if rows else []
    return given or next((name for name in usual if name in present), usual[0])


def first_labelled_rows(path: Path, likely: Sequence[str], flags: TableFlags) -> list[Row]:
    """A look at a file's start, to see which columns it has."""
    rows = first_rows(path, [*likely, "annotations"], flags)
    return list(BrokenRows(skip=True, is_quiet=True).without(_annotated, rows))


def labelled_rows(path: Path, columns: Sequence[str], flags: TableFlags, broken: BrokenRows) -> Iterator[Row]:
    """Label Studio nests a row's texts and its labels, and they are brought up to be its columns."""
    start = first_rows(path, [*columns, "annotations"], flags)[:1] if is_json(path, flags.encoding) else []
    if any(map(is_of_label_studio, start)):
        return broken.without(_annotated, read_table(path, ["data", "annotations"], flags, broken))
    return broken.without(_accepted, read_table(path, columns, flags, broken, without_filler=True))


def _accepted(row: Row) -> Row:
    """Prodigy also exports the labels that its annotator turned down."""
    if row.cells.get("answer") in ("reject", "ignore") and {"label", "spans"} & row.cells.keys():
        raise InputError(f"{row.where}: its annotator's answer was to {row.cells['answer']} it")
    return row


def is_of_label_studio(row: Row) -> bool:
    return isinstance(row.cells.get("data"), dict) and isinstance(row.cells.get("annotations", None), list)


def _annotated(row: Row) -> Row:
    """Each of the labelling form's fields is a column, and the only one is also called `label`."""
    if not is_of_label_studio(row):
        return row
    done = [one for one in row.cells["annotations"] if isinstance(one, dict) and not one.get("was_cancelled")]
    answers = [_fields(one.get("result")) for one in [one for one in done if one.get("ground_truth")] or done]
    if not answers:
        raise InputError(f"{row.where}: nobody has annotated it")
    if any(answer != answers[0] for answer in answers):
        raise InputError(f"{row.where}: its annotators disagree. Mark one annotation as the ground truth")
    fields = answers[0]
    only = {"label": next(iter(fields.values()), [])} if len(fields) < 2 else {}
    return Row(row.where, row.cells["data"] | only | fields)


def _fields(results: Any) -> dict[str, list[Any]]:
    fields = defaultdict[str, list[Any]](list)
    for result in results if isinstance(results, list) else []:
        if isinstance(result, dict) and isinstance(value := result.get("value"), dict):
            span, number = as_span(value), value.get("rating", value.get("number"))
            found = [span] if span else value.get("choices") or ([] if number is None else [number])
            fields[str(result.get("from_name"))] += found
    return {name: sorted(found, key=str) for name, found in fields.items() if found}


def warn_of_case(source: object, names: Iterable[str]) -> None:
    """`mW` is not `MW`, but `Good` may well be `good`."""
    spellings = defaultdict[str, list[str]](list)
    for name in names:
        spellings[name.casefold()].append(name)
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        logger.warning(f"{source} has labels that differ only in case, and each counts: {'; '.join(alike[:MAX_SHOWN])}")


def warn_of_unknown(labels: Iterable[tuple[str, str]], known: Collection[str]) -> None:
    """`labels` has each one's place, and then its name. A rare tag or role may well be missing from a training file."""
    if unknown := [(where, label) for where, label in labels if label not in known]:
        where, label = unknown[0]
        logger.warning(
            f"The training file lacks {counted(len(unknown), 'label')} of another file, and each counts as an error. "
            f"The first is {label!r:.60} at {where}"
        )
