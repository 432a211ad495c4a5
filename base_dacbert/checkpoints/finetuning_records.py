"""`results.json`, the record of a fine-tuning sweep, and `finetuning.json`, the record of one of its models."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Self

from pydantic import BaseModel, model_validator

from base_dacbert.errors import InputError
from base_dacbert.files.storage import Record

from .run_record import Hardware

SWEEP_RECORD, FINETUNING_RECORD = "results.json", "finetuning.json"
FOLLOWING = "max_seq_length num_train_epochs head_learning_rate train_sampling_strategy keep_best_epoch balance_classes"

Scores = dict[str, float | None]  # by dev set; None where it is undefined


class Settings(BaseModel, extra="allow"):
    """The flags that a sweep's runs share. These are the ones that are read by name."""

    lr_scheduler_type: str
    batch_size: int
    max_steps: int = -1
    # The next six are None in a sweep where they follow each model and task. A model's own record has values.
    max_seq_length: int | None
    num_train_epochs: float | None
    head_learning_rate: float | None = 0  # which is the encoder's
    train_sampling_strategy: str | None = "random"
    keep_best_epoch: bool | None = False
    balance_classes: bool | None = False
    patience: float | None = None  # epochs with a clearly worse dev score, after which a run stops
    num_hidden_layers: int | None = None
    parser: str | None
    license: str | None = None
    base_model: str | None = None


class RunKey(BaseModel):
    model: str
    task: str
    seed: int
    learning_rate: float
    removed: str | None  # a submodel


class Run(RunKey):
    steps: int
    seconds: float
    scores: Scores
    problems: dict[str, str]
    cuts: list[str] = []  # a notice for each split that has rows too long
    notes: list[str] = []  # on how to read its answers
    scores_without: dict[str, Scores] = {}  # by the submodel that was removed at evaluation
    errors: Scores = {}  # the mean absolute ones, of scores on the user's own scale
    details: dict[str, float] = {}  # further scores on a user's dev set, by name
    curves: dict[str, list[tuple[float, float]]] = {}  # by epoch
    kept_epoch: float | None = None  # where the dev rows picked it
    versions: dict[str, str | None]
    hardware: Hardware


def mean_or_none(values: Iterable[float | None]) -> float | None:
    """A mean with an undefined term is undefined."""
    values = list(values)
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined and len(defined) == len(values) else None


def mean_score(runs: Iterable[Run]) -> float | None:
    return mean_or_none(score for run in runs for score in run.scores.values())


def key_of(run: Run, **changes: object) -> RunKey:
    return RunKey.model_validate(run.model_dump() | changes)


class ModelFacts(BaseModel):
    name: str | None
    variant: str
    fingerprint: str


class SplitFacts(BaseModel):
    rows: int
    rows_read: int
    is_subset: bool


class TaskFacts(BaseModel):
    fingerprint: str
    is_glue: bool
    metric: str
    label_names: list[str]
    splits: dict[str, SplitFacts]
    majority: Scores
    majority_errors: Scores = {}
    dev_file: str | None = None  # what the table calls a user's own dev set


class SweepRecord(Record):
    settings: Settings
    models: dict[str, ModelFacts]
    tasks: dict[str, TaskFacts]
    runs: list[Run]

    @model_validator(mode="after")
    def _runs_fit_the_models_and_tasks(self) -> Self:
        for number, run in enumerate(self.runs):
            if run.model not in self.models or run.task not in self.tasks:
                raise ValueError(f"runs.{number} names a model or a task that is not listed")
            if run.scores.keys() != self.tasks[run.task].majority.keys():
                raise ValueError(f"runs.{number}.scores does not have the dev sets of its task")
        return self

    def change_metric(self, task: str, facts: TaskFacts) -> None:
        """Score the task's runs by another metric, if all of them have it among their details."""
        runs, old = [run for run in self.runs if run.task == task], self.tasks[task].metric
        if all(facts.metric in run.details and not run.scores_without for run in runs):
            for run in runs:
                run.details |= {} if (score := run.scores[task]) is None else {old: score}
                run.scores[task] = run.details.pop(facts.metric)
            self.tasks[task] = facts

    def take_over(self, stored: Self, folder: Path) -> None:
        """Add the stored runs, unless they were made under other conditions."""
        for name in FOLLOWING.split():
            if stored.runs and getattr(self.settings, name) is None:
                setattr(self.settings, name, getattr(stored.settings, name))
        if stored.runs and (difference := next(self._differences(stored), None)):
            raise InputError(
                f"{folder} holds runs with {difference}. Choose another --output_dir, or add --overwrite_output_dir"
            )
        self.models, self.tasks, self.runs = stored.models | self.models, stored.tasks | self.tasks, stored.runs

    def _differences(self, stored: Self) -> Iterator[str]:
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


class FinetuningRecord(Record):
    weights: str  # the digest of those beside it
    name: str
    task: str
    kind: str | None = None  # as `--task_kind` names it. Without it, the model's head tells
    is_glue: bool
    metric: str
    splits: dict[str, SplitFacts]
    is_pair: bool
    text_column_names: tuple[str, ...] = ()  # if they were given
    is_untrained: bool
    started_from: str | None
    flags: Settings
    runs_compared: int
    run: Run

    @model_validator(mode="after")
    def _has_its_splits(self) -> Self:
        if missing := {"train", *self.run.scores} - self.splits.keys():
            raise ValueError(f"splits lacks {min(missing)}")
        return self
