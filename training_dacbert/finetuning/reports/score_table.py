"""The paper's Table 4 for a sweep: mean and deviation over seeds, with every caveat beneath it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import stdev

from base_dacbert.checkpoints.finetuning_records import Run, TaskFacts
from model_cards.markdown import as_text
from preprocessing.tasks.glue import AVERAGED
from training_dacbert.finetuning.results import mean_or_none

UNDEFINED = "undefined"

Scores = Sequence[float | None]  # one for each seed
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


def mean_and_deviation(scores: Scores) -> str:
    if (mean := mean_or_none(scores)) is None:
        return UNDEFINED
    return f"{100 * mean:.2f}" + (f" ± {100 * stdev(score or 0 for score in scores):.2f}" if len(scores) > 1 else "")


def average(by_split: Mapping[str, Scores]) -> list[float | None]:
    """For each seed, the mean over the dev sets that the paper averages."""
    return [mean_or_none(of_seed) for of_seed in zip(*(by_split[s] for s in by_split if s in AVERAGED), strict=True)]


def score_table(tasks: Mapping[str, TaskFacts], chosen: Chosen, rates: list[float]) -> Table:
    task_of = {split: name for name, task in tasks.items() for split in task.majority}
    subsets = {
        split: [part for part in ("train", split) if tasks[name].splits[part].is_subset]
        for split, name in task_of.items()
    }
    averaged = [split for split in task_of if split in AVERAGED]
    is_glue = len(averaged) == len(AVERAGED) and not any(subsets[split] for split in averaged)
    average_name = ["GLUE" if is_glue else f"mean of {len(averaged)}"] if len(averaged) > 1 else []

    def row(label: str, by_split: Mapping[str, Scores]) -> list[str]:
        return [label, *map(mean_and_deviation, [*by_split.values(), *(average(by_split) for _ in average_name)])]

    rows = [
        ["model", *(f"{split}*" if subsets[split] else split for split in task_of), *average_name],
        row("majority class", {split: [tasks[name].majority[split]] for split, name in task_of.items()}),
        *(
            row(model, {split: [run.scores[split] for run in runs[name]] for split, name in task_of.items()})
            for model, runs in chosen.items()
        ),
    ]
    notes = [_method_note(tasks, chosen, rates)]
    if any(subsets.values()):
        counts = dict.fromkeys(
            f"{split.removesuffix('-m').removesuffix('-mm') + ' train' if part == 'train' else split + ' dev'} "
            f"{tasks[task_of[split]].splits[part].rows:,}"
            for split, parts in subsets.items()
            for part in parts
        )
        notes.append(f"* From a subset, so not comparable with published scores. Rows: {'; '.join(counts)}.")
    if average_name and not is_glue:
        notes.append("The mean is not the GLUE score, which needs all nine numbers from whole splits.")
    if average_name and "WNLI" in task_of:
        notes.append("WNLI is not in the average.")
    return Table(rows, notes + _notes_on_runs(tasks, chosen, rates))


def _method_note(tasks: Mapping[str, TaskFacts], chosen: Chosen, rates: list[float]) -> str:
    seeds = max(len(runs) for by_task in chosen.values() for runs in by_task.values())
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    metrics = ", ".join(f"{name} {task.metric}" for name, task in tasks.items())
    rate = f", learning rate {rates[0]:g}" if len(rates) == 1 else ""
    return f"Dev scores times 100, {spread}{rate}. Metrics: {metrics}."


def _notes_on_runs(tasks: Mapping[str, TaskFacts], chosen: Chosen, rates: list[float]) -> list[str]:
    notes = []
    if any(None in task.majority.values() for task in tasks.values()):
        notes.append("A correlation is undefined where every row gets the same answer, as in the majority row.")
    for model, by_task in chosen.items():
        if len(rates) > 1:
            picks = ", ".join(f"{task} {runs[0].learning_rate:g}" for task, runs in by_task.items())
            notes.append(f"{model}: the rate was picked among {len(rates)} on the dev set, which flatters it: {picks}.")
        elif not rates:
            rate = next(iter(by_task.values()))[0].learning_rate
            notes.append(f"{model}: learning rate {rate:g}, the default for its width.")
        problems = Counter(item for runs in by_task.values() for run in runs for item in run.problems.items())
        for problem in dict.fromkeys(problem for _, problem in problems):
            where = (
                f"{split} ({count} {'runs' if count > 1 else 'run'})"
                for (split, kind), count in problems.items()
                if kind == problem
            )
            notes.append(f"{model} {problem} on {', '.join(where)}.")
    return notes
