"""The paper's Tables 1 to 3 and their controls, for the page, the terminal, spreadsheets and LaTeX."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from base_dacbert.files.spreadsheets import write_spreadsheet

from .statistics import SIGNIFICANCE
from .tree_metrics import METRICS

if TYPE_CHECKING:
    from .study import NormStudy

UNDEFINED = "n/a"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {c: f"\\{c}" for c in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    """`values` has two levels of columns. `is_weak` marks the correlations with p above `SIGNIFICANCE`."""

    name: str
    caption: str
    values: pd.DataFrame
    is_weak: pd.DataFrame | None = None
    summary_rows: int = 0

    @property
    def groups(self) -> dict[str, list[str]]:
        return {group: list(self.values[group]) for group in self.values.columns.unique(level=0)}

    def rows(self) -> list[list[str]]:
        """Each row's label, then its cells as text."""
        cells = self.values.map(lambda value: UNDEFINED if pd.isna(value) else f"{value:z.2f}").astype(object)
        for column in [column for column in cells if column[1] == "sentences"]:
            cells[column] = ["" if pd.isna(count) else f"{count:,.0f}" for count in self.values[column]]
        rows = [[str(label), *row] for label, row in zip(cells.index, cells.to_numpy(), strict=True)]
        if self.is_weak is not None:
            for row, marks in zip(rows, self.is_weak.to_numpy(), strict=False):
                row[1:] = [f"{cell}*" if mark else cell for cell, mark in zip(row[1:], marks, strict=True)]
        return rows

    def __str__(self) -> str:
        rows = self.rows()
        text = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], self.values.columns)
        return f"{self.caption}\n{text.to_string()}"

    def save(self, folder: Path, convention: str) -> None:
        flat = self.values.set_axis([" ".join(column).strip() for column in self.values], axis="columns")
        write_spreadsheet(flat.reset_index().assign(convention=convention), folder / f"{self.name}.csv")
        (folder / f"{self.name}.tex").write_text(self._latex(convention), encoding="utf-8", errors="replace")

    def _latex(self, convention: str) -> str:
        def line(cells: list[str]) -> str:
            return " & ".join(map(_as_latex_text, cells)) + r" \\"

        spans = [rf"\multicolumn{{{len(names)}}}{{c}}{{{_as_latex_text(g)}}}" for g, names in self.groups.items()]
        body = list(map(line, self.rows()))
        if self.summary_rows:
            body.insert(-self.summary_rows, r"\midrule")
        lines = [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table*}\centering\small",
            rf"\begin{{tabular}}{{l{'r' * self.values.shape[1]}}}\toprule",
            " & ".join(["", *spans]) + r" \\",
            line([str(self.values.index.name), *self.values.columns.get_level_values(1)]) + r" \midrule",
            *body,
            r"\bottomrule\end{tabular}",
            rf"\caption{{{_as_latex_text(f'{self.caption} Convention: {convention}.')}}}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"


def tree_table(study: "NormStudy") -> Table:
    """The paper's Table 1, and how far length alone goes."""
    by_treebank, metrics = study.sentences.groupby("treebank", sort=False), list(METRICS)
    length = study.baseline.query("baseline == 'length'").pivot(index="treebank", columns="metric", values="r")
    parts = {
        "": by_treebank.size().to_frame("sentences"),
        "mean": by_treebank[["n_words", *metrics]].mean().rename(columns={"n_words": "words"}),
        "standard deviation": by_treebank[metrics].std(),
        "r with length": length,
    }
    values = pd.concat(parts, axis="columns").rename(columns=dict(zip(METRICS, map(str.upper, METRICS), strict=True)))
    caption = "Mean dependency distance (MDD) and mean hierarchical distance (MHD), and their correlation with length."
    return _with_mean("trees", caption, values)


def last_layer_table(study: "NormStudy", model: str, name: str, given_length: bool = False) -> Table:
    """The paper's Tables 2 and 3."""
    rows = _last_layer(study, model)
    r, p = ("partial_r", "partial_p") if given_length else ("r", "p")
    treebanks, norms = rows["treebank"].unique(), list(rows["norm"].unique())

    def by_metric(column: str, **more: str) -> pd.DataFrame:
        parts = {}
        for metric, part in rows.groupby("metric"):
            extra = {label: part.groupby("treebank")[source].first() for label, source in more.items()}
            parts[metric.upper()] = part.pivot(index="treebank", columns="norm", values=column)[norms].assign(**extra)
        return pd.concat(parts, axis="columns").loc[treebanks]

    values = by_metric(r) if given_length else by_metric(r, length="length_r")
    kind = "partial correlation given length" if given_length else "Pearson's r"
    caption = f"{model}, last layer: {kind}. A star marks p above {SIGNIFICANCE}."
    return _with_mean(name, caption, values, by_metric(p).reindex(columns=values.columns) > SIGNIFICANCE)


def summary_table(study: "NormStudy") -> Table:
    """All models side by side, as means over the treebanks."""
    labels = [label for pair in study.controls.items() for label in pair if label]
    rows = pd.concat(_last_layer(study, label) for label in labels)
    rows = rows.assign(name=rows["model"] + ": " + rows["norm"])
    rows = pd.concat([study.baseline.rename(columns={"baseline": "name"}), rows])
    titles = {"r": "r", "spearman": "Spearman", "partial_r": "given length", "partial_r_curved": "and its logarithm"}
    means = rows.groupby(["metric", "name"], sort=False)[list(titles)].mean().rename(columns=titles)
    values = pd.concat({metric.upper(): means.loc[metric] for metric in METRICS}, axis="columns")
    count = study.sentences["treebank"].nunique()
    over = f", as means over {count} treebanks" if count > 1 else ""
    return Table("summary", f"The last layer's norms beside length alone{over}.", values.rename_axis("predictor"))


def _last_layer(study: "NormStudy", model: str) -> pd.DataFrame:
    rows = study.correlations[study.correlations["model"] == model]
    return rows[rows["layer"] == rows["layer"].max()]


def with_mean_row(values: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([values, values.mean().to_frame("mean").T]) if len(values) > 1 else values


def _with_mean(name: str, caption: str, values: pd.DataFrame, is_weak: pd.DataFrame | None = None) -> Table:
    rows = with_mean_row(values).rename_axis("treebank")
    return Table(name, caption, rows, is_weak, summary_rows=len(rows) - len(values))


def _as_latex_text(text: str) -> str:
    return re.sub(r"\s+|.", lambda match: " " if match[0].isspace() else _LATEX.get(match[0], match[0]), text)
