"""The paper's Figure 3, its heat maps (Figures 4 to 7) with their controls, and all models by layer."""

from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .tree_metrics import METRICS, find_convention

if TYPE_CHECKING:
    from .study import NormStudy

COLOURS = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.72")


def distributions(study: "NormStudy") -> Figure:
    figure = _figure(study, 10, 3.2)
    for axes, metric in zip(figure.subplots(1, 2), METRICS, strict=True):
        values = study.sentences[metric]
        axes.hist(values, bins=int(np.clip(np.sqrt(len(values)), 5, 50)), color="#4c78a8")
        skew = "" if np.isnan(values.skew()) else f", skew {values.skew():.2f}"
        axes.set(title=f"median {values.median():.2f}{skew}", xlabel=metric.upper(), ylabel="sentences")
    return figure


def by_layer(study: "NormStudy") -> Figure:
    """A column for each norm, a row for each metric, and a colour for each model."""
    rows, norms = study.correlations, study.correlations["norm"].unique()
    means = rows.groupby(["model", "norm", "metric", "layer"])[["r", "partial_r"]].mean()
    length = study.baseline.query("baseline == 'length'").groupby("metric")["r"].mean()
    figure = _figure(study, 2.4 * len(norms) + 0.6, 5.2 + 0.2 * len(study.controls))
    grid = figure.subplots(len(METRICS), len(norms), sharex=True, sharey=True)
    for row, metric in zip(grid, METRICS, strict=True):
        row[0].set(ylabel=f"r with {metric.upper()}", ylim=(-1, 1))
        for axes, norm in zip(row, norms, strict=True):
            axes.axhline(0, color="0.8", linewidth=0.8)
            lines = {"length alone": axes.axhline(length[metric], color="black", linewidth=1)}
            for number, (model, control) in enumerate(study.controls.items()):
                curves = {model: (model, "r", "-"), f"{model}, given length": (model, "partial_r", "--")}
                curves |= {control: (control, "r", ":")} if control else {}
                for label, (source, column, style) in curves.items():
                    (lines[label],) = axes.plot(means.loc[source, norm, metric][column], style, color=f"C{number}")
            axes.set(**{"title": norm} if metric == METRICS[0] else {"xlabel": "layer"})
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    # Matplotlib leaves out a label that starts with an underscore.
    figure.legend(lines.values(), [f" {label}" for label in lines], loc="outside upper center", ncols=2, frameon=False)
    return figure


def heat_maps(study: "NormStudy", model: str, metric: str) -> Figure:
    """Treebank by layer, for each norm: the correlation, what length leaves of it, and the untrained copy's."""
    rows = study.correlations[study.correlations["metric"] == metric]
    treebanks, norms, control = rows["treebank"].unique(), rows["norm"].unique(), study.controls[model]
    panels = [("r", model, "r"), ("given length", model, "partial_r")]
    if control:
        panels.append(("untrained copy", control, "r"))
    figure = _figure(study, 2.2 * len(norms) + 1.8, len(panels) * (0.13 * len(treebanks) + 0.7) + 0.9)
    grid = figure.subplots(len(panels), len(norms), sharex=True, sharey=True)
    for row, (title, source, column) in zip(grid, panels, strict=True):
        for axes, norm in zip(row, norms, strict=True):
            part = rows[(rows["model"] == source) & (rows["norm"] == norm)]
            cells = part.pivot(index="treebank", columns="layer", values=column).loc[treebanks]
            image = axes.imshow(cells, cmap=COLOURS, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
            axes.set_title(f"{norm}: {title}", fontsize="medium")
            axes.set_yticks(range(len(treebanks)), treebanks, fontsize="x-small")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    for axes in grid[-1]:
        axes.set_xlabel("layer")
    figure.colorbar(image, ax=grid, fraction=0.02, pad=0.01, aspect=40, label="correlation; grey is undefined")
    figure.suptitle(f"{model}: correlation with {metric.upper()}")
    return figure


def _figure(study: "NormStudy", width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.supxlabel(f"Convention: {find_convention(study.convention).description}.", fontsize="x-small", color="0.4")
    return figure
