"""The paper's Figure 7: the share of each score that remains without one agreement submodel."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from base_dacbert.checkpoints.finetuning_records import Run, Scores
from training_dacbert.finetuning.results import Results, key_of, mean_or_none

from .score_table import UNDEFINED, Table

WHEN = {"evaluation": "at evaluation", "finetuning": "before fine-tuning"}


@dataclass(frozen=True)
class Ablation:
    title: str
    majority: Scores  # by dev set
    full: Scores
    without: dict[str, Scores]  # by submodel, then by dev set

    @classmethod
    def collect(cls, results: Results, chosen: dict[str, list[Run]], submodels: list[str], when: str) -> "Ablation":
        """For one model, from its runs at each task's best rate. Scores are means over their seeds."""

        def scores_without(run: Run, name: str) -> Scores:
            twin = results.find(key_of(run, removed=name))
            return twin.scores if twin and when == "finetuning" else run.scores_without[name]

        runs_of = {split: runs for runs in chosen.values() for split in runs[0].scores}
        return cls(
            f"{next(iter(runs_of.values()))[0].model}, each submodel removed {WHEN[when]}",
            {split: results.tasks[runs[0].task].majority[split] for split, runs in runs_of.items()},
            {split: mean_or_none(run.scores[split] for run in runs) for split, runs in runs_of.items()},
            {
                name: {s: mean_or_none(scores_without(run, name)[s] for run in runs) for s, runs in runs_of.items()}
                for name in submodels
            },
        )

    def share(self, submodel: str, split: str) -> float | None:
        full, without = self.full[split], self.without[submodel][split]
        return None if full is None or without is None or full <= 0 else without / full

    def table(self) -> Table:
        def points(score: float | None) -> str:
            return UNDEFINED if score is None else f"{100 * score:.2f}"

        def cell(name: str, split: str) -> str:
            share = self.share(name, split)
            return points(self.without[name][split]) + ("" if share is None else f" ({share:.1%})")

        rows = [
            ["submodels", *self.full],
            ["majority class", *map(points, self.majority.values())],
            ["all", *map(points, self.full.values())],
            *([f"without {name}", *(cell(name, split) for split in self.full)] for name in self.without),
        ]
        return Table(rows, [f"{self.title}. In brackets, the share of the score that remains, if that was above 0."])


def plot_ablations(ablations: list[Ablation], path: Path) -> None:
    splits = list(ablations[0].full)
    figure = Figure(figsize=(max(7, 1.5 * len(splits) + 1), 3.6 * len(ablations)), layout="constrained")
    for (axes,), ablation in zip(figure.subplots(len(ablations), squeeze=False), ablations, strict=True):
        width = 0.8 / len(ablation.without)
        for number, name in enumerate(ablation.without):
            shares = [ablation.share(name, split) for split in splits]
            places = np.arange(len(splits)) + (number + 0.5) * width - 0.4
            bars = axes.bar(places, [math.nan if s is None else s for s in shares], width, label=f"without {name}")
            axes.bar_label(bars, ["" if s is None else f"{100 * s:.0f}" for s in shares], fontsize="x-small", padding=2)
        labels = [split if (ablation.full[split] or 0) > 0 else f"{split}\n(no score to share)" for split in splits]
        axes.set_xticks(range(len(splits)), labels)
        axes.set(xlim=(-0.6, len(splits) - 0.4), ylabel="share of the score that remains")
        axes.set_title(ablation.title, parse_math=False)
        axes.axhline(1, color="0.4", linewidth=0.8, linestyle=":", zorder=0)
        axes.margins(y=0.12)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)
