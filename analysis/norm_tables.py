"""What a study of norms found: the paper's Tables 1 to 3 with their controls, a run's steps, and the headline."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from preprocessing.tables import write_spreadsheet

from .trees import METRICS, with_mean_row

if TYPE_CHECKING:
    from .norm_study import NormStudy

MIN_SENTENCES = 6  # a partial correlation given two controls has n - 4 degrees of freedom
SIGNIFICANCE = 0.05

# What tables, figures and sentences call things. Data files keep the short names.
METRIC_TITLES = {"mdd": "dependency distance (MDD)", "mhd": "tree depth (MHD)"}
PREDICTOR_TITLES = {
    "length": "sentence length",
    "log_length": "log of sentence length",
    "cls": "first token's norm",
    "root": "root word's norm",
    "mean": "mean of tokens' norms",
    "norm_of_mean": "norm of tokens' mean",
    "mean_padded": "mean norm with padding",
}
STATISTIC_TITLES = {
    "r": "Pearson's r",
    "spearman": "Spearman's rho",
    "partial_r": "r with length held fixed",
    "partial_r_curved": "r with length and its log held fixed",
}
_SUMMARY_COLUMNS = {
    "r": "r",
    "spearman": "Spearman",
    "partial_r": "given length",
    "partial_r_curved": "and its logarithm",
}
_METRIC_COLUMNS = {metric.upper(): title for metric, title in METRIC_TITLES.items()}
_CORRELATION_GROUPS = {name: f"correlation with {title}" for name, title in _METRIC_COLUMNS.items()}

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


def model_titles(study: "NormStudy") -> dict[str, str]:
    """By label. A checkpoint is called by its run and step, and an untrained copy by its run or model."""
    titles = {model: model for model in study.controls}
    wholes = dict(titles)
    for run, steps in study.runs.items():
        titles |= {model: f"{run} at step {step:,}" for step, model in steps.items()}
        wholes |= dict.fromkeys(steps.values(), run)
    return titles | {control: f"{wholes[model]} (untrained)" for model, control in study.controls.items() if control}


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
    caption = "A word's mean distance to its head (MDD) and mean depth in the tree (MHD), over the sentences."
    return _with_mean("trees", caption, values, _METRIC_COLUMNS | {"r with length": "correlation with length"})


def last_layer_table(study: "NormStudy", model: str, name: str, given_length: bool = False) -> Table:
    """The paper's Tables 2 and 3."""
    rows = last_layer(study, [model])
    r, p = ("partial_r", "partial_p") if given_length else ("r", "p")
    treebanks, norms = rows["treebank"].unique(), list(rows["norm"].unique())

    def by_metric(column: str, **more: str) -> pd.DataFrame:
        parts = {}
        for metric, part in rows.groupby("metric"):
            extra = {label: part.groupby("treebank")[source].first() for label, source in more.items()}
            parts[metric.upper()] = part.pivot(index="treebank", columns="norm", values=column)[norms].assign(**extra)
        return pd.concat(parts, axis="columns").loc[treebanks]

    values = by_metric(r) if given_length else by_metric(r, length="length_r")
    caption = f"{model_titles(study)[model]}, last layer: {STATISTIC_TITLES[r]}."
    is_weak = by_metric(p).reindex(columns=values.columns) > SIGNIFICANCE
    weak_cells = frozenset((row, column) for row, column in np.argwhere(is_weak).tolist())
    if weak_cells:
        caption += f" Figures in italics are not significant (p above {SIGNIFICANCE})."
    return replace(_with_mean(name, caption, values, _CORRELATION_GROUPS | PREDICTOR_TITLES), weak_cells=weak_cells)


def summary_table(study: "NormStudy", models: Iterable[str]) -> Table:
    """The models side by side, each with its control."""
    rows = last_layer(study, [label for model in models for label in (model, study.controls[model]) if label])
    rows = rows.assign(name=rows["model"] + ": " + rows["norm"])
    of_norms = rows["model"].map(model_titles(study)) + ": " + rows["norm"].map(PREDICTOR_TITLES)
    row_titles = PREDICTOR_TITLES | dict(zip(rows["name"], of_norms, strict=True))
    rows = pd.concat([study.baseline.rename(columns={"baseline": "name"}), rows])
    means = rows.groupby(["metric", "name"], sort=False)[list(_SUMMARY_COLUMNS)].mean().rename(columns=_SUMMARY_COLUMNS)
    values = pd.concat({metric.upper(): means.loc[metric] for metric in METRICS}, axis="columns")
    caption = f"The last layer's norms beside length alone{_over_treebanks(study)}."
    column_titles = _CORRELATION_GROUPS | {name: STATISTIC_TITLES[key] for key, name in _SUMMARY_COLUMNS.items()}
    return Table("summary", caption, values.rename_axis("predictor"), column_titles, row_titles)


def step_table(study: "NormStudy", run: str, name: str) -> Table:
    """What length leaves of each norm's correlation, at each of a run's checkpoints."""
    steps = study.runs[run]
    control = study.controls[steps[min(steps)]]
    names = ({control: "untrained"} if control else {}) | {model: str(step) for step, model in steps.items()}
    rows = last_layer(study, names)
    means = rows.groupby(["model", "metric", "norm"])["partial_r"].mean()
    columns = pd.MultiIndex.from_product([METRICS, rows["norm"].unique()])
    values = pd.DataFrame({step: means[model].reindex(columns) for model, step in names.items()}).T
    values = values.rename(columns=str.upper, level=0).rename_axis("step")
    caption = f"{run}, last layer: {STATISTIC_TITLES['partial_r']}{_over_treebanks(study)}."
    return Table(name, caption, values, _CORRELATION_GROUPS | PREDICTOR_TITLES)


def last_layer(study: "NormStudy", models: Iterable[str]) -> pd.DataFrame:
    """The correlations at each model's own last layer."""
    parts = (study.correlations[study.correlations["model"] == model] for model in models)
    return pd.concat(rows[rows["layer"] == rows["layer"].max()] for rows in parts)


def _with_mean(name: str, caption: str, values: pd.DataFrame, column_titles: dict[str, str]) -> Table:
    rows = with_mean_row(values).rename_axis("treebank")
    return Table(name, caption, rows, column_titles, summary_rows=len(rows) - len(values))


def _over_treebanks(study: "NormStudy") -> str:
    count = study.sentences["treebank"].nunique()
    return f", as means over {count} treebanks" if count > 1 else ""


def length_correlations(study: "NormStudy") -> pd.Series:
    """By metric, as means over the treebanks."""
    return study.baseline.query("baseline == 'length'").groupby("metric")["r"].mean()


def findings(study: "NormStudy") -> str:
    """The headline. Correlations are means over the treebanks, and a run speaks through its last checkpoint."""
    length, mean = length_correlations(study), study.sentences[["n_words", *METRICS]].mean()
    of_trees = " and ".join(f"a {METRIC_TITLES[metric]} of {mean[metric]:.2f}" for metric in METRICS)
    averages = f"The average sentence has {mean['n_words']:.1f} words, {of_trees}."
    if length.isna().any():
        reason = f"a treebank needs {MIN_SENTENCES} sentences or more, which differ in length and in both metrics"
        return f"{averages} Some correlations are undefined: {reason}."
    of_length = " and ".join(f"{length[metric]:z.2f} with {METRIC_TITLES[metric]}" for metric in METRICS)
    of_length += _over_treebanks(study)
    if not study.controls:
        return f"{averages} Sentence length alone has a correlation of {of_length}."

    sizes = study.correlations.groupby(["model", "metric", "norm", "layer"])[["r", "partial_r_curved"]].mean().abs()
    latest = dict(list(sizes["r"].loc[study.latest_models].dropna().groupby("metric")))
    if len(latest) < len(METRICS):
        return f"Sentence length has a correlation of {of_length}. No norm has one that is defined."
    verdict = "Sentence length follows the trees more closely than any norm of any layer does after training"
    if beaten := [metric.upper() for metric in METRICS if latest[metric].max() >= abs(length[metric])]:
        verdict = f"A norm follows {' and '.join(beaten)} more closely than sentence length does"
    of_norms = " and ".join(_greatest(study, latest[metric]) for metric in METRICS)
    first = f"{verdict}: length has a correlation of {of_length}. In size, the strongest norms reach {of_norms}."
    return f"{first} {_left_after_length(study, sizes['partial_r_curved'].dropna())}".strip()


def _greatest(study: "NormStudy", sizes: pd.Series) -> str:
    model, metric, norm, layer = sizes.idxmax()
    where = f"{model_titles(study)[model]}, {PREDICTOR_TITLES[norm]} at layer {layer}"
    return f"{sizes.max():.2f} with {metric.upper()} ({where})"


def _left_after_length(study: "NormStudy", sizes: pd.Series) -> str:
    """The greatest of many correlations is above zero by chance, so it is set beside the controls' own greatest."""
    of_latest, by_model = (
        sizes[sizes.index.isin(study.latest_models, level="model")],
        dict(list(sizes.groupby("model"))),
    )
    if of_latest.empty:
        return ""
    model = of_latest.idxmax()[0]
    rivals = [*(steps[min(steps)] for steps in study.runs.values() if model in steps.values()), study.controls[model]]
    others = " and ".join(_greatest(study, by_model[rival]) for rival in rivals if rival in by_model)
    sentence = (
        f"With length and its logarithm held fixed, the most that any norm keeps is {_greatest(study, of_latest)}"
    )
    return f"{sentence}, against {others}." if others else f"{sentence}."
