"""CSV and TSV: where the header is, which delimiter it has, and the rows below it."""

import csv
import logging
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError, counted

from .text import ENCODING_HELP, MAX_LINE_CHARS, content_suffix, read_lines

logger = logging.getLogger(__name__)

DELIMITED = (".csv", ".tsv")
DELIMITERS = "\t,;|"
SEARCH_LINES = 20  # a title or notes may stand above the header
SEARCH_CHARS = 1_000_000  # of each line
MAX_HEADER_LINE = 1_000_000
MAX_NAME_WORDS = 5
MAX_NAMES_SHOWN, MAX_NAME_CHARS_SHOWN = 20, 40
MAX_READINGS, FREE_LINES = 10, 10_000  # of each line on average, as the lines after an open quote are read again

_NUMBER = re.compile(r"[-+]?[0-9][0-9.,:/-]*")
_CSV_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)+|)"')  # in quotes, with doubled quotes or nothing inside

csv.field_size_limit(MAX_LINE_CHARS)  # a cell may hold a book


class NoSuchColumn(InputError):
    """As opposed to a table that is damaged."""


class OtherWidth(InputError):
    """The rows have more or fewer cells than `--column_names` names."""


@dataclass
class TableFlags:
    encoding: str | None = HfArg(default=None, help=ENCODING_HELP)
    column_names: list[str] = HfArg(
        default_factory=list, help="For CSV and TSV files without a header: a name for each column, in order."
    )
    header_line: int | None = HfArg(
        default=None, help="The line that holds the header of CSV and TSV files; by default it is searched for."
    )
    skip_broken: bool = HfArg(default=False, help="Leave out and list broken rows, which otherwise stop the command.")

    def __post_init__(self) -> None:
        self.column_names = [name.strip() for names in self.column_names for name in names.split(",")]
        if self.header_line is not None and not 1 <= self.header_line <= MAX_HEADER_LINE:
            raise InputError(f"--header_line must be from 1 to {MAX_HEADER_LINE:,}, not {self.header_line}")


def fold(names: Iterable[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def find_columns(wanted: Sequence[str], present: Sequence[str], where: object, hint: str = "") -> list[str]:
    """Each name as the table spells it."""
    folded = fold(present)
    for name in wanted:
        if name not in present and name.casefold() not in folded:
            raise NoSuchColumn(
                f"{where} has no column {name!r}, only {_shown(present)}. --help has flags that name the columns{hint}"
            )
        if (present.count(name) or folded.count(name.casefold())) > 1:
            raise InputError(f"{where} has two columns named {name!r}")
    return [name if name in present else present[folded.index(name.casefold())] for name in wanted]


def _shown(names: Sequence[str]) -> str:
    """For a message, though what was taken for names may be a row of long texts."""
    more = " and more" if len(names) > MAX_NAMES_SHOWN else ""
    return f"{[name[:MAX_NAME_CHARS_SHOWN] for name in names[:MAX_NAMES_SHOWN]]}{more}"


class _Header(NamedTuple):
    line: int  # 0 in a file that has none
    delimiter: str
    names: list[str]
    text: str = ""

    @property
    def has_only_names(self) -> bool:
        return not any(_NUMBER.fullmatch(cell) or len(cell.split()) > MAX_NAME_WORDS for cell in fold(self.names))


def read_delimited(
    path: Path,
    columns: Sequence[str],
    likely: Sequence[str],
    flags: TableFlags,
    on_fault: Callable[[str], None],
    is_quiet: bool,
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and cells. `on_fault` hears of each broken one."""
    lines = _first_lines(path, flags)
    header = (_as_named if flags.column_names else _search)(path, lines, fold([*columns, *likely]), flags)
    find_columns(columns, header.names, path, "" if flags.column_names else ", or --column_names if it has no header")
    above = [line for line in lines if line.line < header.line and not line.text.startswith("sep=")]
    if above and not is_quiet:
        logger.warning(f"{path}: line {header.line} is taken for the header, below a title. See --header_line.")
    seen, names = Counter[str](), []
    for name in header.names:  # a spreadsheet's columns may share a name, or have none
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}.{seen[name] - 1}")
    width = len(names)
    for first, last, cells in _split_rows(path, header, flags.encoding, on_fault):
        if not any(map(str.strip, cells)):
            cells += [""] * width
        if len(cells) < width or any(map(str.strip, cells[width:])):  # empty cells beyond the last column do no harm
            place = f"line {first}" if first == last else f"line {first} to line {last}"
            on_fault(
                f"{path}, {place}: {counted(len(cells), 'cell')} where the table has {counted(width, 'column')}. "
                "A cell that holds the delimiter or a line break needs quotes"
            )
        else:
            yield f"{path}, line {first}", dict(zip(names, cells, strict=False))


def _first_lines(path: Path, flags: TableFlags) -> list[_Header]:
    """Each one that is not blank, as each delimiter would part it. The usual one comes first, and so wins a tie."""
    usual, skip = "," if content_suffix(path) == ".csv" else "\t", (flags.header_line or 1) - 1
    texts = (text[:SEARCH_CHARS] for text in islice(read_lines(path, flags.encoding), skip, skip + SEARCH_LINES))
    lines = []
    for number, text in enumerate(texts, start=skip + 1):
        for delimiter in dict.fromkeys(usual + DELIMITERS) if text.strip(f' "{DELIMITERS}') else ():
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
            lines.append(_Header(number, delimiter, _trimmed(cells), text))
    if not lines:
        raise InputError(f"{path} is empty" + (f" from line {flags.header_line} on" if skip else ""))
    return lines


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)]


def _search(path: Path, lines: list[_Header], wanted: Sequence[str], flags: TableFlags) -> _Header:
    """The first line that has most of the wanted names, unless `--header_line` says which it is."""
    names = set(wanted)
    candidates = [line for line in lines if line.line == (flags.header_line or line.line)]
    if not candidates:
        raise InputError(f"{path}, line {flags.header_line} is blank. Check --header_line")
    best = max(
        candidates, key=lambda line: (len(names & set(fold(line.names))), -line.line, line.delimiter in line.text)
    )
    found = names & set(fold(best.names))
    if len(found) == 1 and not flags.header_line:
        _require_no_doubt(path, best, found.pop(), [line for line in lines if line.delimiter == best.delimiter])
        return best
    return best if found else _start_of_table(candidates)


def _start_of_table(lines: list[_Header]) -> _Header:
    """The first line of the shape that most have."""
    shapes = Counter((line.delimiter, len(line.names)) for line in lines if len(line.names) > 1)
    line = max(lines, key=lambda line: shapes[line.delimiter, len(line.names)])
    return line if 2 * shapes[line.delimiter, len(line.names)] >= len({line.line for line in lines}) else lines[0]


def _require_no_doubt(path: Path, header: _Header, name: str, lines: list[_Header]) -> None:
    """A cell may hold a column's name as its value, as a column `type` may hold `text`."""
    above = [line for line in lines if line.line < header.line]
    rivals = [line for line in above if len(line.names) >= len(header.names) and not re.match("#|sep=", line.text)]
    fix = f"If the header is line {header.line}, give --header_line {header.line}; if there is none, --column_names"
    if rivals and not (header.has_only_names and above[-1].line < header.line - 1):  # a title stands apart
        raise NoSuchColumn(
            f"{path} has no column {name!r}, only {_shown(rivals[0].names)}. --help has flags that name them. {fix}"
        )
    at = fold(header.names).index(name)
    recurs = any(fold(line.names[at : at + 1]) == [name] and line.names != header.names for line in lines)
    has_sentence = any(len(cell.split()) > MAX_NAME_WORDS and cell.endswith((".", "!")) for cell in fold(header.names))
    if has_sentence or (recurs and not header.has_only_names):
        raise InputError(f"{path}, line {header.line} may be a row and not the header. {fix}")


def _as_named(path: Path, lines: list[_Header], wanted: Sequence[str], flags: TableFlags) -> _Header:
    """A first line that has just those names is a header all the same."""
    names = flags.column_names
    for line in lines:
        if line.line == lines[0].line and sorted(fold(line.names)) == sorted(fold(names)):
            return line
    texts = list({line.line: f"{line.text}\n" for line in lines}.values())
    fits = {  # by whole rows, since a quoted cell may span lines
        mark: sum(len(names) in (len(row), len(_trimmed(row))) for row in csv.reader(texts, delimiter=mark))
        for mark in dict.fromkeys(line.delimiter for line in lines)
    }
    delimiter = lines[0].delimiter if len(names) == 1 else max(fits, key=fits.__getitem__)
    skipped = flags.header_line or (1 if lines[0].text.startswith("sep=") else 0)
    if content_suffix(path) not in DELIMITED and len(names) > 1 and fold(names)[-1] in ("text", *wanted[:1]):
        spaced = sum(" " in text.partition(delimiter)[0].strip() for text in texts)
        is_table = fits["\t"] or (fits[delimiter] == len(texts) and not texts[0].startswith("__label__"))
        if 2 * spaced > len(texts) and not is_table:
            return _Header(skipped, " ", names)  # as fastText and TREC have it: the label, a space, and the text
    if not any(fits.values()):
        width = counted(len(_start_of_table(lines).names), "column")
        raise OtherWidth(f"{path} has {width}, but --column_names gives {len(names)}: {_shown(names)}")
    first = next(line for line in lines if line.delimiter == delimiter)
    if not flags.header_line and len(names) > 1 and set(enumerate(fold(names))) & set(enumerate(fold(first.names))):
        logger.warning(f"{path}, line {first.line} is read as a row. If it is a header, add --header_line {first.line}")
    is_quoted = all(cell.startswith('"') and cell.endswith('"') for cell in first.text.split(delimiter))
    return _Header(skipped, delimiter, names, first.text if is_quoted else "")


def _split_rows(
    path: Path, header: _Header, encoding: str | None, on_fault: Callable[[str], None]
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells.

    Commas and semicolons come with CSV's quoting. Tabs mostly do not: in GLUE a quote is just a character. But pandas
    and spreadsheets quote a cell that holds a tab or a line break, so there quotes count if only then the row fits.
    """
    mark, width = header.delimiter, len(header.names)
    is_csv = mark not in "\t " or '"' in header.text
    unread, again = islice(read_lines(path, encoding, keep_ends=True), header.line, None), deque[str]()

    def following(taken: list[str]) -> Iterator[str]:
        while (line := again.popleft() if again else next(unread, None)) is not None:
            taken.append(line)
            yield line

    def unquoted(line: str) -> list[str]:
        cells = line.strip().split(maxsplit=width - 1) if mark == " " else line.rstrip("\r\n").split(mark)
        return [found[1].replace('""', '"') if (found := _CSV_QUOTED.fullmatch(cell)) else cell for cell in cells]

    def fits(cells: list[str]) -> bool:
        return len(_trimmed(cells)) <= width <= len(cells)

    number, repeated, taken = header.line + 1, 0, list[str]()
    while (line := next(following(taken := []), None)) is not None:
        cells, used = None if is_csv else unquoted(line), 1
        may_read_on = repeated <= FREE_LINES + MAX_READINGS * (number + len(again))
        if is_csv or (mark == "\t" and '"' in line and may_read_on):
            lines = chain([line], following(taken))
            try:
                quoted = next(csv.reader(lines, delimiter=mark, skipinitialspace=mark != "\t", strict=True))
            except csv.Error as error:
                fault = f"{path}, line {number}: a quote is not closed where its cell ends ({error})"
                if is_csv:
                    on_fault(f'{fault}. Write a quote in a cell as ""')
                if not may_read_on:
                    raise InputError(f"{fault}. Too many lines have such quotes for --skip_broken") from error
            else:
                if is_csv or (fits(quoted) and (len(taken) > width == 1 or not all(map(fits, map(unquoted, taken))))):
                    cells, used = quoted, len(taken)
        if cells is not None and (line.strip() or (mark == "\t" and mark in line)):
            yield number, number + used - 1, cells
        # A quote that is left open swallows the lines after it. Those are read again, so that only its own is lost.
        again.extendleft(reversed(taken[used:]))
        number, repeated = number + used, repeated + len(taken) - used
