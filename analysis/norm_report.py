"""A study's files: its data, its tables, the paper's Figures 3 to 7 with curves by layer and step, and one page."""

import re
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from pyarrow.parquet import ParquetWriter

from base_dacbert.files.output_folder import OutputFolder
from preprocessing.tables import write_spreadsheet

from .norm_tables import (
    METRIC_TITLES,
    PREDICTOR_TITLES,
    STATISTIC_TITLES,
    Table,
    findings,
    last_layer,
    last_layer_table,
    length_correlations,
    model_titles,
    step_table,
    summary_table,
    tree_table,
)
from .pages import PLAIN_TEXT, save_figure, write_page
from .trees import CONVENTIONS, METRICS

if TYPE_CHECKING:
    from .norm_study import NormStudy

LISTED_IN_PAGE = 50  # excluded sentences
ROWS_AT_ONCE = 50_000
COLOURS = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.72")
LENGTH_LINE: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "-."}
LEGEND_WIDTH = 36  # characters in a line; with that many the legend is narrower than its three inches


def write_report(study: "NormStudy", folder: OutputFolder) -> None:
    convention = study.convention
    notes = {"convention": convention, "controls": study.controls, "runs": study.runs, "warnings": study.warnings}
    with folder.writing(**notes) as scratch, matplotlib.rc_context(PLAIN_TEXT):
        for name in ("sentences", "baseline", "excluded"):
            write_spreadsheet(getattr(study, name).assign(convention=convention), scratch / f"{name}.csv")
        if study.controls:
            write_spreadsheet(study.correlations.assign(convention=convention), scratch / "correlations.csv")
            _write_norms(study, scratch / "norms.parquet")
        parts = _write_parts(study, scratch) | {"findings": findings(study), "titles": model_titles(study)}
        rule, excluded = CONVENTIONS[convention].description, study.excluded.head(LISTED_IN_PAGE)
        write_page(scratch / "report.html", "norms.html", study=study, rule=rule, excluded=excluded, **parts)


def _write_norms(study: "NormStudy", path: Path) -> None:
    """A few rows at a time, since the file has plain text where the table has categories."""

    def rows_from(start: int) -> pa.Table:
        rows = study.norms.iloc[start : start + ROWS_AT_ONCE].assign(convention=study.convention)
        texts = dict.fromkeys(rows.select_dtypes("category"), str)
        return pa.Table.from_pandas(rows.astype(texts), preserve_index=False)

    with ParquetWriter(path, rows_from(0).schema) as writer:
        for start in range(0, len(study.norms), ROWS_AT_ONCE):
            writer.write_table(rows_from(start))


def _write_parts(study: "NormStudy", folder: Path) -> dict[str, Any]:
    """Save each table and figure as files, and return them as the page needs them."""

    def saved(table: Table) -> Table:
        table.save(folder / "tables", study.convention)
        return table

    def drawn(figure: Figure, name: str) -> str:
        return save_figure(figure, folder / "figures" / f"{name}.png", with_pdf=True)

    parts = {"trees": saved(tree_table(study)), "distributions": drawn(distributions(study), "distributions")}
    if study.controls:
        saved(summary_table(study, study.controls))  # the file has every checkpoint, and the page each run's last
        parts["summary"] = summary_table(study, study.latest_models)
        parts["by_layer"] = drawn(by_layer(study), "by_layer")
    if study.runs:
        parts["by_step"] = drawn(by_step(study), "by_step")
        names = {run: f"steps-{_stem(number, run)}" for number, run in enumerate(study.runs, start=1)}
        parts["step_tables"] = [saved(step_table(study, run, name)) for run, name in names.items()]
    models = {}
    for number, (model, control) in enumerate(study.controls.items(), start=1):
        stem = _stem(number, model)
        tables = [last_layer_table(study, model, stem)]
        tables.append(last_layer_table(study, model, f"{stem}-given-length", given_length=True))
        if control:
            tables.append(last_layer_table(study, control, f"{stem}-untrained"))
        maps = {metric: drawn(heat_maps(study, model, metric), f"{stem}-{metric}") for metric in METRICS}
        models[model] = {"tables": list(map(saved, tables)), "heat_maps": maps}
    return parts | {"models": models}


def _stem(number: int, label: str) -> str:
    return f"{number}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', label)[:100]}"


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
    length = length_correlations(study)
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
    figure.supxlabel(f"Convention: {CONVENTIONS[study.convention].description}.", fontsize="x-small", color="0.4")
    return figure
