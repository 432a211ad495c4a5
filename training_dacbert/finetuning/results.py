"""Every finished run of a sweep. They are written after each, and are all that resuming needs."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

from base_dacbert.checkpoints.finetuning_records import Run, RunKey, SplitFacts, SweepRecord, TaskFacts
from base_dacbert.errors import InputError

from .kinds.kind import TaskKind


def mean_or_none(values: Iterable[float | None]) -> float | None:
    """A mean with an undefined term is undefined."""
    values = list(values)
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined and len(defined) == len(values) else None


def mean_score(runs: Iterable[Run]) -> float | None:
    return mean_or_none(score for run in runs for score in run.scores.values())


def key_of(run: Run, **changes: object) -> RunKey:
    return RunKey.model_validate(run.model_dump() | changes)


def describe_task(whole: TaskKind, used: TaskKind) -> TaskFacts:
    splits = {"train": (whole.train, used.train)} | {name: (split, used.dev[name]) for name, split in whole.dev.items()}
    full_sizes = whole.published_sizes or {name: len(split) for name, (split, _) in splits.items()}
    return TaskFacts(
        fingerprint=used.fingerprint(),
        is_glue=whole.published_sizes is not None,
        metric=used.metric,
        label_names=list(used.label_names),
        splits={
            name: SplitFacts(rows=len(kept), rows_read=len(read), is_subset=len(kept) < full_sizes[name])
            for name, (read, kept) in splits.items()
        },
        majority={name: used.score(split, used.majority(split)) for name, split in used.dev.items()},
    )


class Results(SweepRecord):
    def take_over(self, stored: SweepRecord, folder: Path) -> None:
        """Add the stored runs, unless they were made under other conditions."""
        if stored.runs and (difference := next(self._differences(stored), None)):
            raise InputError(
                f"{folder} holds runs with {difference}. Choose another --output_dir, or add --overwrite_output_dir"
            )
        self.models, self.tasks, self.runs = stored.models | self.models, stored.tasks | self.tasks, stored.runs

    def _differences(self, stored: SweepRecord) -> Iterator[str]:
        for name, value in stored.settings:
            if value != (now := getattr(self.settings, name, None)):
                yield f"{name} {value}, not {now}"
        for run in stored.runs:
            if run.model in self.models and self.models[run.model].fingerprint != stored.models[run.model].fingerprint:
                yield f"other weights for {run.model}"
            if run.task in self.tasks and self.tasks[run.task].fingerprint != stored.tasks[run.task].fingerprint:
                yield f"other rows for {run.task}"

    def find(self, key: RunKey) -> Run | None:
        return next((run for run in self.runs if key_of(run) == key), None)

    def add(self, new: Run) -> None:
        self.runs = [*(run for run in self.runs if key_of(run) != key_of(new)), new]

    def whole_runs(self, model: str, task: str) -> list[Run]:
        """Those with no submodel removed."""
        return [run for run in self.runs if (run.model, run.task, run.removed) == (model, task, None)]

    def best_run(self, model: str, task: str) -> Run | None:
        """Of equals, the earliest."""
        scored = [run for run in self.whole_runs(model, task) if mean_score([run]) is not None]
        return max(scored, key=lambda run: mean_score([run]) or 0, default=None)

    def at_best_rate(self, model: str, task: str, rates: list[float], seeds: list[int]) -> list[Run]:
        """One run for each seed, at the rate whose mean dev score is highest."""
        by_key = {(run.learning_rate, run.seed): run for run in self.whole_runs(model, task)}
        by_rate = [[by_key[rate, seed] for seed in seeds if (rate, seed) in by_key] for rate in rates]
        return max(by_rate, key=lambda runs: -math.inf if (mean := mean_score(runs)) is None else mean)
