"""A sweep's tables: the paper's Table 4, with every caveat beneath it, and the ablation of its Figure 7."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from base_dacbert.checkpoints.finetuning_records import Run, Scores, SweepRecord, TaskFacts, key_of, mean_or_none
from base_dacbert.errors import counted
from model_cards.cards import as_text
from tasks_dacbert.glue import AVERAGED
from tasks_dacbert.task import OWN_TASK

UNDEFINED = "undefined"
WHEN = {"evaluation": "at evaluation", "finetuning": "before fine-tuning"}

BySeed = Sequence[float | None]
Chosen = Mapping[str, Mapping[str, list[Run]]]  # for each model and task, the runs at its best rate


@dataclass(frozen=True)
class Table:
    rows: list[list[str]]  # the header first
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*self._lines(str, "{}", "  "), *self.notes])

    def markdown(self) -> str:
        header, *body = self._lines(as_text, "| {} |", " | ")
        rule = "| --- |" + " ---: |" * (len(self.rows[0]) - 1)
        return "\n".join([header, rule, *body, "", *(f"- {as_text(note)}" for note in self.notes)]) + "\n"

    def _lines(self, escape: Callable[[str], str], frame: str, between: str) -> list[str]:
        rows = [list(map(escape, row)) for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            frame.format(between.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])) for row in rows
        ]


def mean_and_deviation(scores: BySeed) -> str:
    if (mean := mean_or_none(scores)) is None:
        return UNDEFINED
    return f"{100 * mean:.2f}" + (f" ± {100 * stdev(score or 0 for score in scores):.2f}" if len(scores) > 1 else "")


def as_error(error: float | None) -> str:
    """On the labels' own scale."""
    return UNDEFINED if error is None else f"{error:,.0f}" if error >= 1000 else f"{error:.3g}"


def split_name(dev_set: str, is_train: bool) -> str:
    task = dev_set.removesuffix("-m").removesuffix("-mm") if is_train else dev_set
    return ("" if task == OWN_TASK else f"{task} ") + ("train" if is_train else "dev")


def average(by_split: Mapping[str, BySeed]) -> list[float | None]:
    """For each seed, the mean over the dev sets that the paper averages."""
    return [mean_or_none(of_seed) for of_seed in zip(*(by_split[s] for s in by_split if s in AVERAGED), strict=True)]


def baseline_name(model: str) -> str:
    return f"linear on frozen {model}"


def _as_cells(scores: Scores, columns: Sequence[str]) -> list[str]:
    return [mean_and_deviation([scores[name]]) if name in scores else "" for name in columns]


def held_back_table(name: str, metric: str, rows: Mapping[str, Scores]) -> Table:
    """For a test file. A row has its main score under `OWN_TASK`, and further ones by name."""
    columns = list(dict.fromkeys(column for scores in rows.values() for column in scores))
    body = [[label, *_as_cells(scores, columns)] for label, scores in rows.items()]
    return Table(
        [["model", name, *columns[1:]], *body], [f"Test scores times 100, of each saved model. Metric: {metric}."]
    )


def score_table(
    tasks: Mapping[str, TaskFacts], chosen: Chosen, rates: list[float], baselines: Mapping[str, Scores]
) -> Table:
    task_of = {split: name for name, task in tasks.items() for split in task.majority}
    subsets = {
        split: [part for part in ("train", split) if tasks[name].splits[part].is_subset]
        for split, name in task_of.items()
    }
    averaged = [split for split in task_of if split in AVERAGED]
    is_glue = len(averaged) == len(AVERAGED) and not any(subsets[split] for split in averaged)
    average_name = ["GLUE" if is_glue else f"mean of {len(averaged)}"] if len(averaged) > 1 else []

    def row(label: str, by_split: Mapping[str, BySeed]) -> list[str]:
        return [label, *map(mean_and_deviation, [*by_split.values(), *(average(by_split) for _ in average_name)])]

    rows = [
        [
            "model",
            *((tasks[name].dev_file or split) + "*" * bool(subsets[split]) for split, name in task_of.items()),
            *average_name,
        ],
        row("majority class", {split: [tasks[name].majority[split]] for split, name in task_of.items()}),
        *(
            row(model, {split: [run.scores[split] for run in runs[name]] for split, name in task_of.items()})
            for model, runs in chosen.items()
        ),
    ]
    for name, task in tasks.items():
        for split, of_median in task.majority_errors.items():
            errors = (mean_or_none(run.errors.get(split) for run in runs[name]) for runs in chosen.values())
            for cells, cell in zip(rows, ["mean absolute error", *map(as_error, [of_median, *errors])], strict=True):
                cells.append(cell)
    own_runs = [runs.get(OWN_TASK, []) for runs in chosen.values()]
    for name in (details := list(dict.fromkeys(name for runs in own_runs for run in runs for name in run.details))):
        of_models = (mean_and_deviation([run.details.get(name) for run in runs]) for runs in own_runs)
        for cells, cell in zip(rows, [name, "", *of_models], strict=True):
            cells.append(cell)
    columns = [OWN_TASK, *[""] * (len(rows[0]) - 2 - len(details)), *details]
    rows[2:2] = [[baseline_name(model), *_as_cells(scores, columns)] for model, scores in baselines.items()]
    notes = [_method_note(tasks, chosen, rates)]
    if any(run.kept_epoch for runs in own_runs for run in runs):
        notes.append("The dev set also picked the epoch, which flatters it a little.")
    if any(name.startswith("raw ") for name in details):
        notes.append(
            "The first score is LAS. It and the next two are with the dev file's words, and the rest from raw text."
        )
    if any(subsets.values()):
        counts = dict.fromkeys(
            f"{split_name(split, part == 'train')} {tasks[task_of[split]].splits[part].rows:,}"
            for split, parts in subsets.items()
            for part in parts
        )
        notes.append(f"* From a subset, so not comparable with published scores. Rows: {'; '.join(counts)}.")
    if average_name and not is_glue:
        notes.append("The mean is not the GLUE score, which needs all nine numbers from whole splits.")
    if average_name and "WNLI" in task_of:
        notes.append("WNLI is not in the average.")
    return Table(rows, notes + _notes_on_runs(tasks, chosen, rates))


def _on(name: str, task: TaskFacts) -> str:
    """A user's task is its table's only one, and needs no name."""
    return f"{name} " if task.is_glue else ""


def _method_note(tasks: Mapping[str, TaskFacts], chosen: Chosen, rates: list[float]) -> str:
    seeds = max(len(runs) for by_task in chosen.values() for runs in by_task.values())
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    metrics = ", ".join(f"{_on(name, task)}{task.metric}" for name, task in tasks.items())
    rate = f", learning rate {rates[0]:g}" if len(rates) == 1 else ""
    return f"Dev scores times 100, {spread}{rate}. Metrics: {metrics}."


def _notes_on_runs(tasks: Mapping[str, TaskFacts], chosen: Chosen, rates: list[float]) -> list[str]:
    notes = []
    if any(None in task.majority.values() for task in tasks.values()):
        notes.append("A correlation is undefined where every row gets the same answer, as in the majority row.")
    if any(task.majority_errors for task in tasks.values()):
        notes.append("The error is on the labels' own scale. The majority row's is that of the median training label.")
    for model, by_task in chosen.items():
        if len(rates) > 1:
            picks = ", ".join(f"{_on(task, tasks[task])}{runs[0].learning_rate:g}" for task, runs in by_task.items())
            notes.append(f"{model}: the rate was picked among {len(rates)} on the dev set, which flatters it: {picks}.")
        elif not rates:
            rate = next(iter(by_task.values()))[0].learning_rate
            notes.append(f"{model}: learning rate {rate:g}, the default for its width.")
        notes += [f"{model}, {cut}" for runs in by_task.values() for cut in runs[-1].cuts]
        notes += dict.fromkeys(f"{model}: {note}" for runs in by_task.values() for run in runs for note in run.notes)
        problems = Counter(item for runs in by_task.values() for run in runs for item in run.problems.items())
        for problem in dict.fromkeys(problem for _, problem in problems):
            where = (
                f"{split_name(split, is_train=False)} ({counted(count, 'run')})"
                for (split, kind), count in problems.items()
                if kind == problem
            )
            notes.append(f"{model} {problem} on {', '.join(where)}.")
    return notes


@dataclass(frozen=True)
class Ablation:
    """The share of each score that remains without one agreement submodel."""

    title: str
    majority: Scores  # by dev set
    full: Scores
    without: dict[str, Scores]  # by submodel, then by dev set

    @classmethod
    def collect(cls, results: SweepRecord, chosen: dict[str, list[Run]], submodels: list[str], when: str) -> "Ablation":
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
            ["submodels", *("dev" if split == OWN_TASK else split for split in self.full)],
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
