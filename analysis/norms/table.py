"""One table of figures, as the page, the terminal, spreadsheets and LaTeX show it."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from base_dacbert.files.spreadsheets import write_spreadsheet

UNDEFINED = "n/a"
HEADER_WIDTH = 11  # characters in a line of a column's header, in the terminal and in LaTeX
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {c: f"\\{c}" for c in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    """
    Args:
        values: It has two levels of columns, with the short names that the CSV file keeps.
        column_titles: What people read in place of a short name, at either level.
        row_titles: The same for the rows.
        weak_cells: The row and column numbers of the correlations that are not significant.
    """

    name: str
    caption: str
    values: pd.DataFrame
    column_titles: Mapping[str, str]
    row_titles: Mapping[str, str] = field(default_factory=dict)
    weak_cells: frozenset[tuple[int, int]] = frozenset()
    summary_rows: int = 0

    @property
    def groups(self) -> dict[str, list[str]]:
        """The columns' titles, by the title above them."""
        titled = self.values.rename(columns=self.column_titles)
        return {group: list(titled[group]) for group in titled.columns.unique(level=0)}

    def rows(self) -> list[tuple[str, list[str]]]:
        """Each row's title, and its cells as text."""
        cells = self.values.map(lambda value: UNDEFINED if pd.isna(value) else f"{value:z.2f}").astype(object)
        for column in [column for column in cells if column[1] == "sentences"]:
            cells[column] = ["" if pd.isna(count) else f"{count:,.0f}" for count in self.values[column]]
        return [(self.row_titles.get(label, label), list(row)) for label, row in cells.iterrows()]

    def __str__(self) -> str:
        width, headers = HEADER_WIDTH + 1, self._wrapped_headers()
        height = max(map(len, headers))
        header_lines = zip(*([""] * (height - len(lines)) + lines for lines in headers), strict=True)
        rows = [("", [group.center(width * len(names) - 1, "-") for group, names in self.groups.items()])]
        rows += [("", list(cells)) for cells in header_lines] + self.rows()
        margin = max(len(title) for title, _ in rows)
        lines = [" ".join([title.ljust(margin), *(cell.rjust(HEADER_WIDTH) for cell in row)]) for title, row in rows]
        return "\n".join([self.caption, *lines])

    def save(self, folder: Path, convention: str) -> None:
        flat = self.values.set_axis([" ".join(column).strip() for column in self.values], axis="columns")
        write_spreadsheet(flat.reset_index().assign(convention=convention), folder / f"{self.name}.csv")
        (folder / f"{self.name}.tex").write_text(self._latex(convention), encoding="utf-8", errors="replace")

    def _wrapped_headers(self) -> list[list[str]]:
        return [textwrap.wrap(name, HEADER_WIDTH) for names in self.groups.values() for name in names]

    def _latex(self, convention: str) -> str:
        spans = [rf"\multicolumn{{{len(names)}}}{{c}}{{{_as_latex_text(g)}}}" for g, names in self.groups.items()]
        headers = [r"\shortstack[r]{" + r"\\".join(map(_as_latex_text, h)) + "}" for h in self._wrapped_headers()]
        body = []
        for row, (title, cells) in enumerate(self.rows()):
            cells = [rf"\textit{{{c}}}" if (row, column) in self.weak_cells else c for column, c in enumerate(cells)]
            body.append(" & ".join([_as_latex_text(title), *cells]) + r" \\")
        if self.summary_rows:
            body.insert(-self.summary_rows, r"\midrule")
        lines = [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table*}\centering\small",
            rf"\begin{{tabular}}{{l{'r' * self.values.shape[1]}}}\toprule",
            " & ".join(["", *spans]) + r" \\",
            " & ".join([str(self.values.index.name), *headers]) + r" \\ \midrule",
            *body,
            r"\bottomrule\end{tabular}",
            rf"\caption{{{_as_latex_text(f'{self.caption} Convention: {convention}.')}}}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"


def _as_latex_text(text: str) -> str:
    return re.sub(r"\s+|.", lambda match: " " if match[0].isspace() else _LATEX.get(match[0], match[0]), text)
