"""Where a fine-tuned model goes wrong: each class's scores, its confusions, the dev rows to check, and the curves."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from base_dacbert.checkpoints.finetuning_records import Run
from preprocessing.tables import write_table
from tasks_dacbert.task import NO_CLASS, Outcome

from .reports import Table

MOST_DRAWN, LONGEST_NAME = 30, 28  # classes in the plot, and characters of each
FEWEST_MISSED = 3  # dev rows of a class that is never predicted, for that to be more than chance


def write_diagnosis(folder: Path, run: Run, outcomes: Sequence[Outcome]) -> None:
    folder.mkdir(parents=True)
    _plot_curves(run, folder / "curves.png")
    if outcomes:
        classes = _class_table(outcomes)
        (folder / "classes.md").write_text(classes.markdown(), encoding="utf-8")
        _plot_confusions(outcomes, classes, folder / "confusions.png")
        in_order = sorted(outcomes, key=lambda one: (one.label == one.predicted, -one.probability))
        write_table(folder / "dev.tsv", Outcome._fields, (one._asdict() for one in in_order))


def never_predicted(outcomes: Sequence[Outcome]) -> list[str]:
    predicted = {NO_CLASS, *(one.predicted for one in outcomes)}
    counts = Counter(one.label for one in outcomes)
    return [label for label, count in counts.most_common() if count >= FEWEST_MISSED and label not in predicted]


def _class_table(outcomes: Sequence[Outcome]) -> Table:
    true, found = Counter(one.label for one in outcomes), Counter(one.predicted for one in outcomes)
    right = Counter(one.label for one in outcomes if one.label == one.predicted)
    rows = [["class", "in dev", "predicted", "precision", "recall", "F1"]]
    for name in sorted({*true, *found} - {NO_CLASS}, key=lambda name: (-true[name], name)):
        wholes = found[name], true[name], (found[name] + true[name]) / 2
        shares = (f"{100 * right[name] / whole:.1f}" if whole else "" for whole in wholes)
        rows.append([name, f"{true[name]:,}", f"{found[name]:,}", *shares])
    return Table(rows, ["The saved model's scores on the dev rows, times 100."])


def _plot_confusions(outcomes: Sequence[Outcome], classes: Table, path: Path) -> None:
    """Of many classes, those with the most errors."""
    weights = Counter[str]()
    for one in outcomes:
        weights.update(dict.fromkeys((one.label, one.predicted), int(one.label != one.predicted)))
    names = sorted(name for name, _ in weights.most_common(MOST_DRAWN))
    pairs = Counter((one.label, one.predicted) for one in outcomes)
    counts = np.array([[pairs[label, predicted] for predicted in names] for label in names])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    figure = Figure(figsize=(4 + 0.35 * len(names),) * 2, layout="constrained")
    axes: Axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize="small")
    glyphs = get_font(findfont("DejaVu Sans")).get_charmap().keys()
    rows = [row[0] for row in classes.rows]
    shown = [name if glyphs >= set(map(ord, name)) else f"row {rows.index(name)} of classes.md" for name in names]
    shown = [name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 3]}..." for name in shown]
    axes.set_xticks(range(len(names)), shown, rotation=60, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(names)), shown, parse_math=False)
    part = f": the {len(names)} of {len(weights)} classes with the most errors" if len(names) < len(weights) else ""
    axes.set(xlabel="predicted", ylabel="label", title=f"Dev rows{part}")
    figure.savefig(path, dpi=100)


def _plot_curves(run: Run, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, title in zip(figure.subplots(1, 2, sharex=True), ("training loss", "dev score"), strict=True):
        axes.plot(*zip(*run.curves.get(title, []), strict=True), marker=".")
        if run.kept_epoch:
            axes.axvline(run.kept_epoch, color="0.5", linestyle=":", label="kept")
            axes.legend(frameon=False)
        axes.set(title=title, xlabel="epoch")
    figure.savefig(path, dpi=100)
