"""`results.json`, the record of a fine-tuning sweep, and `finetuning.json`, the record of one of its models."""

from typing import Self

from pydantic import BaseModel, model_validator

from base_dacbert.files.records import Record

from .run_record import Hardware

SWEEP_RECORD, FINETUNING_RECORD = "results.json", "finetuning.json"

Scores = dict[str, float | None]  # by dev set; None where it is undefined


class Settings(BaseModel, extra="allow"):
    """The flags that a sweep's runs share. These are the ones that are read by name."""

    lr_scheduler_type: str
    batch_size: int
    max_seq_length: int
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
    scores_without: dict[str, Scores] = {}  # by the submodel that was removed at evaluation
    versions: dict[str, str | None]
    hardware: Hardware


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


class FinetuningRecord(Record):
    weights: str  # the digest of those beside it
    name: str
    task: str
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
