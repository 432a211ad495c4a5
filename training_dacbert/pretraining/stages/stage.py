"""What a stage owns: its model, batches, limits and metrics. The trainer and the run know it only by this class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from datasets import Dataset
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from modeling_dacbert import DacbertConfig
from modeling_dacbert.losses_dacbert import Scores
from preprocessing.rows.prepared import PreparedData
from training_dacbert.pretraining.arguments import Settings, parse_duration
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.batches import Masker, TrainingBatches, validation_batches
from training_dacbert.pretraining.data.model_inputs import Batch, Inputs
from training_dacbert.pretraining.data.row_order import STRETCH_ROWS
from training_dacbert.pretraining.scaffold.scaffold import Scaffold
from training_dacbert.pretraining.schedule import Limits

FEWEST_STEPS = 20
MOMENT = 1e-3  # seconds, for a stage that the others left nothing: it takes one step, so that the run has a result

Watch = Callable[[PreTrainedModel, PreTrainedTokenizerBase], dict[str, float]]  # further scores for a validation


@dataclass(frozen=True)
class Job:
    """What the stages of a run have in common."""

    settings: Settings
    source: ChunkSource
    config: Any  # a `DacbertConfig`, but for a stock encoder
    data: PreparedData
    folders: dict[int, Path]  # by stage, for its checkpoints and its result
    stretch_rows: int = STRETCH_ROWS
    hosts: Any = None  # the process group on which several processes agree on the time
    watch: Watch | None = None


class Stage(ABC):
    number: ClassVar[int]  # records and messages name a stage by it
    own_flags: ClassVar[type | None] = None  # a dataclass, whose fields the command takes as flags
    uses: ClassVar[str]  # a pattern for the flags that have no effect on a run without such a stage
    batch_flag: ClassVar[str]  # the flag for the rows in a step at the end of the ramp, over all processes
    metric: ClassVar[str]  # the name for the share that `Scores.counts` gives
    predicts_tokens: ClassVar[bool] = True

    def __init__(self, job: Job) -> None:
        self.job, self.args, self.data, self.folder = job, job.settings.training, job.data, job.folders[self.number]
        self.batch_size: int = job.settings.as_json()[self.batch_flag]
        self.ramp_share, self.muon = 0.0, False
        self.counts = job.data.record.rows  # of the rows that it reads
        self.groups: list[str] = []  # the parts of the model that are scored on their own too
        self.watch: Watch | None = None
        self.makes_chunks = False  # whether batches get their chunks only in `completed`
        self.share = 1.0  # the most that it takes of the budget, unless it is the last
        self.max_steps: int | None = None
        self.tokenizer: PreTrainedTokenizerBase = job.data.tokenizer  # the one that is saved
        self.new_weights: list[nn.Parameter] = []  # on a trained model, which need a higher rate than its own

    @classmethod
    @abstractmethod
    def is_wanted(cls, settings: Settings, source: ChunkSource) -> bool: ...

    @classmethod
    def needs_trees(cls, settings: Settings) -> bool:
        return False

    @abstractmethod
    def build_model(self) -> PreTrainedModel: ...

    @abstractmethod
    def training_batches(self, size: int) -> TrainingBatches: ...

    @abstractmethod
    def validation_batches(self) -> dict[str, list[Batch]]:
        """Each set, by the prefix of its scores."""

    def completed(self, micro_batches: list[Batch]) -> list[Batch]:
        """A step's batches, with whatever is made for all of them at once."""
        return micro_batches

    @staticmethod
    def inputs(batch: Batch, config: DacbertConfig) -> Inputs:
        """The model's arguments. Data workers call this, so it has no `self` to copy."""
        return batch

    def loss(self, model: nn.Module, inputs: Inputs, num_items_in_batch: Tensor) -> Scores:
        """What training minimises for a micro-batch. Validation reports the model's own loss."""
        return model(**inputs, num_items_in_batch=num_items_in_batch)

    def operations(self, inputs: Inputs) -> int:
        """In the forward and backward pass, for the share of peak. 0 leaves that out of the log."""
        return 0

    def max_rows(self) -> float | None:
        return None

    def suit(self, steps_with: Callable[[int], float]) -> None:  # noqa: B027
        """Adapt to a budget in time, which gives so many steps with each batch size."""

    def describe_epochs(self, rows: float) -> str:
        return f"{rows / max(1, self.counts.train):.2g} epochs"

    def shortfall(self, steps: float, rows: float) -> str | None:
        """A warning, if that is too little to be of use."""
        if steps >= FEWEST_STEPS or self.max_steps or self.args.max_steps:
            return None
        return (
            f"Stage {self.number} gets only about {math.ceil(steps)} step(s), and will learn little. "
            f"Give it more time or text, or choose a smaller recipe or --{self.batch_flag}."
        )

    def finish(self, model: PreTrainedModel, validation: dict[str, float]) -> None:  # noqa: B027
        """Runs before the result is saved."""

    def save(self, scaffold: Scaffold, folder: Path) -> None:
        """Save what users get, if `build_model` gives a `Scaffold`."""
        scaffold.model.save_pretrained(folder)

    def limits(self, spent: float) -> Limits:
        """The run's last stage has all that the others left of the budget."""
        args, share, seconds = self.args, 1.0 if self.number == max(self.job.folders) else self.share, None
        if args.budget:
            seconds = max(MOMENT, min(share * parse_duration(args.budget), parse_duration(args.budget) - spent))
        steps = self.max_steps or (math.ceil(share * args.max_steps) if args.max_steps else None)
        return Limits(seconds, steps, self.max_rows())

    def masked(self, rows: Dataset, size: int) -> TrainingBatches:
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        masker = Masker(self.data.tokenizer, self.args.mlm_probability)
        return TrainingBatches(rows, masker, size, seed, self.number, stretch=self.job.stretch_rows)

    def held_out(self, rows: Dataset) -> list[Batch]:
        """This process's share of the batches."""
        args = self.args
        batches = validation_batches(rows, self.data.tokenizer, args.max_eval_samples, args.per_device_eval_batch_size)
        return batches[args.process_index :: args.world_size]
