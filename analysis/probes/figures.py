"""A treebank's scores against the layer and the tokens seen: a panel for each probe, a colour for each model."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from .study import BASELINE, ProbeStudy
from .subjects import untrained


def by_layer(study: ProbeStudy, treebank: str) -> Figure:
    figure = _curves(study.last[study.last["treebank"] == treebank], "layer", "layer", study.models)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    return figure


def by_tokens(study: ProbeStudy, treebank: str) -> Figure | None:
    """Each checkpoint at its best layer. None if no model has several."""
    if not study.checkpoints["model"].duplicated().any():
        return None
    scores = study.scores[study.scores["treebank"] == treebank]
    best = scores.groupby(["model", "step", "probe"], sort=False, dropna=False)["score"].max().reset_index()
    points = best.merge(study.checkpoints, how="left")
    points.loc[points["step"].fillna(0) == 0, "tokens"] = None  # drawn as a level
    figure = _curves(points, "tokens", "tokens seen", study.models)
    for axes in figure.axes:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)
    return figure


def _curves(scores: pd.DataFrame, column: str, title: str, models: list[str]) -> Figure:
    """A model that has no value in `column` is a level line."""
    styles = {BASELINE: ("black", "--")}
    for number, model in enumerate(models):
        styles |= {model: (f"C{number}", "-"), untrained(model): (f"C{number}", ":")}
    figure, lines = Figure(figsize=(10, 3.6 + 0.15 * len(models)), layout="constrained"), {}
    panels = scores.groupby("probe", sort=False)
    for axes, (probe, panel) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for model, points in panel.groupby("model", sort=False):
            colour, style = styles[model]
            if points[column].isna().all():
                lines[model] = axes.axhline(points["score"].iloc[0], color=colour, linestyle=style)
            else:
                (lines[model],) = axes.plot(points[column], points["score"], color=colour, linestyle=style, marker=".")
        axes.set(title=probe.upper(), xlabel=title)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(color="0.92")
    # Matplotlib leaves out a label that starts with an underscore.
    figure.legend(lines.values(), [f" {model}" for model in lines], loc="outside lower center", ncols=3, frameon=False)
    return figure
