"""The paper's Tables 1 to 3 and their controls, and a run's correlations by step."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .statistics import SIGNIFICANCE
from .table import Table
from .titles import METRIC_TITLES, PREDICTOR_TITLES, STATISTIC_TITLES, model_titles
from .tree_metrics import METRICS

if TYPE_CHECKING:
    from .study import NormStudy

_SUMMARY_COLUMNS = {
    "r": "r",
    "spearman": "Spearman",
    "partial_r": "given length",
    "partial_r_curved": "and its logarithm",
}
_METRIC_COLUMNS = {metric.upper(): title for metric, title in METRIC_TITLES.items()}
_CORRELATION_GROUPS = {name: f"correlation with {title}" for name, title in _METRIC_COLUMNS.items()}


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


def with_mean_row(values: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([values, values.mean().to_frame("mean").T]) if len(values) > 1 else values


def _with_mean(name: str, caption: str, values: pd.DataFrame, column_titles: dict[str, str]) -> Table:
    rows = with_mean_row(values).rename_axis("treebank")
    return Table(name, caption, rows, column_titles, summary_rows=len(rows) - len(values))


def _over_treebanks(study: "NormStudy") -> str:
    count = study.sentences["treebank"].nunique()
    return f", as means over {count} treebanks" if count > 1 else ""
