"""The paper's Figure 3, its heat maps (Figures 4 to 7) with their controls, and curves by layer and by step."""

import textwrap
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from .tables import last_layer
from .titles import METRIC_TITLES, PREDICTOR_TITLES, STATISTIC_TITLES, model_titles
from .tree_metrics import METRICS, find_convention

if TYPE_CHECKING:
    from .study import NormStudy

COLOURS = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.72")
LENGTH_LINE: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "-."}
LEGEND_WIDTH = 36  # characters in a line; with that many the legend is narrower than its three inches


def distributions(study: "NormStudy") -> Figure:
    figure = _figure(study, 10, 3.2)
    for axes, metric in zip(figure.subplots(1, 2), METRICS, strict=True):
        values = study.sentences[metric]
        axes.hist(values, bins=int(np.clip(np.sqrt(len(values)), 5, 50)), color="#4c78a8")
        skew = "" if np.isnan(values.skew()) else f", skew {values.skew():.2f}"
        axes.set(title=f"median {values.median():.2f}{skew}", xlabel=METRIC_TITLES[metric], ylabel="sentences")
    return figure


def by_layer(study: "NormStudy") -> Figure:
    """Each model, and each run's last checkpoint."""
    titles, rows, curves = model_titles(study), study.correlations, {}
    for model in study.latest_models:
        curves[titles[model]] = rows[rows["model"] == model], rows[rows["model"] == study.controls[model]]
    return _curves(study, curves, "layer", "Each norm's correlation with the trees, by layer")


def by_step(study: "NormStudy") -> Figure:
    """Each run's last layer. Its untrained copy is a level line, since that is not the run's own starting point."""
    curves = {}
    for run, steps in study.runs.items():
        step_of = {label: step for step, model in steps.items() for label in (model, study.controls[model]) if label}
        rows = last_layer(study, step_of)
        rows, is_trained = rows.assign(step=rows["model"].map(step_of)), rows["model"].isin(steps.values())
        curves[run] = rows[is_trained], rows[~is_trained]
    return _curves(study, curves, "step", "The last layer's correlation with the trees, over training")


def _curves(study: "NormStudy", curves: dict[str, tuple[pd.DataFrame, pd.DataFrame]], x: str, title: str) -> Figure:
    """A column for each norm, a row for each metric, and a colour for each pair of trained and untrained rows."""
    norms = study.correlations["norm"].unique()
    length = study.baseline.query("baseline == 'length'").groupby("metric")["r"].mean()
    styles: dict[str, dict[str, Any]] = {
        STATISTIC_TITLES["r"]: {"marker": "."},
        STATISTIC_TITLES["partial_r"]: {"marker": ".", "linestyle": "--"},
    }
    if any(study.controls.values()):
        styles["r of the untrained copy"] = {"linestyle": ":"}
    legend = [(name, Line2D([], [], color=f"C{number}", linewidth=6)) for number, name in enumerate(curves)]
    legend += [(name, Line2D([], [], color="0.4", **style)) for name, style in styles.items()]
    legend.append(("r of sentence length alone", Line2D([], [], **LENGTH_LINE)))
    # Matplotlib leaves out a label that starts with an underscore.
    labels = [textwrap.fill(name, LEGEND_WIDTH, initial_indent=" ", subsequent_indent=" ") for name, _ in legend]
    height = max(5.6, 1 + 0.25 * sum(len(label.splitlines()) for label in labels))
    figure = _figure(study, 2.2 * len(norms) + 3, height)
    grid = figure.subplots(len(METRICS), len(norms), sharex=True, sharey=True)
    for row, metric in zip(grid, METRICS, strict=True):
        row[0].set(ylabel=f"correlation with\n{METRIC_TITLES[metric]}", ylim=(-1, 1))
        for axes, norm in zip(row, norms, strict=True):
            axes.axhline(0, color="0.8", linewidth=0.8)
            axes.axhline(length[metric], **LENGTH_LINE)
            for number, pair in enumerate(curves.values()):
                trained, untrained = (rows[(rows["norm"] == norm) & (rows["metric"] == metric)] for rows in pair)
                lines = [(trained, "r"), (trained, "partial_r"), (untrained, "r")]
                for (rows, column), style in zip(lines, styles.values(), strict=False):
                    axes.plot(rows.groupby(x)[column].mean(), color=f"C{number}", **style)
            axes.xaxis.set(
                major_locator=MaxNLocator(4, integer=True, min_n_ticks=1), major_formatter=EngFormatter(sep="")
            )
    for top, bottom, norm in zip(grid[0], grid[-1], norms, strict=True):
        top.set_title(PREDICTOR_TITLES[norm], fontsize="medium")
        bottom.set_xlabel(x)
    figure.legend([line for _, line in legend], labels, loc="outside right center", frameon=False)
    figure.suptitle(title)
    return figure


def heat_maps(study: "NormStudy", model: str, metric: str) -> Figure:
    """Treebank by layer, for each norm: the correlation, what length leaves of it, and the untrained copy's."""
    rows = study.correlations[study.correlations["metric"] == metric]
    treebanks, norms, control = rows["treebank"].unique(), rows["norm"].unique(), study.controls[model]
    panels = [(STATISTIC_TITLES[column], model, column) for column in ("r", "partial_r")]
    if control:
        panels.append(("r of the untrained copy", control, "r"))
    figure = _figure(study, 2.2 * len(norms) + 1.8, len(panels) * (0.13 * len(treebanks) + 0.85) + 0.9)
    grid = figure.subplots(len(panels), len(norms), sharex=True, sharey=True)
    for row, (title, source, column) in zip(grid, panels, strict=True):
        for axes, norm in zip(row, norms, strict=True):
            part = rows[(rows["model"] == source) & (rows["norm"] == norm)]
            cells = part.pivot(index="treebank", columns="layer", values=column).loc[treebanks]
            image = axes.imshow(cells, cmap=COLOURS, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
            axes.set_title(f"{PREDICTOR_TITLES[norm]}:\n{title}", fontsize="medium")
            axes.set_yticks(range(len(treebanks)), treebanks, fontsize="x-small")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    for axes in grid[-1]:
        axes.set_xlabel("layer")
    figure.colorbar(image, ax=grid, fraction=0.02, pad=0.01, aspect=40, label="r; grey is undefined")
    figure.suptitle(f"{model_titles(study)[model]}: correlation with {METRIC_TITLES[metric]}")
    return figure


def _figure(study: "NormStudy", width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.supxlabel(f"Convention: {find_convention(study.convention).description}.", fontsize="x-small", color="0.4")
    return figure
