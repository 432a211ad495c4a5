"""Stage 0: distil the chunker from the parser. Its loss is in modeling_dacbert/distillation_dacbert.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

from transformers import PreTrainedModel
from transformers.hf_argparser import HfArg

from base_dacbert.flags.checks import require_at_least, require_positive, require_shares
from modeling_dacbert import DacbertForChunking
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource, warn_if_poor
from training_dacbert.pretraining.data.batches import TrainingBatches
from training_dacbert.pretraining.data.distillation import DistillationBatches, as_targets
from training_dacbert.pretraining.data.model_inputs import Batch
from training_dacbert.pretraining.models import copy_of

from .stage import Job, Stage

CHUNKER_SHAPE = {"hidden_size": 128, "dilations": [1, 1, 2, 4, 8, 1]}
NOT_FOR_A_CHUNKER = {"gradient_checkpointing": False, "activation_checkpointing": False}  # it has no such layers
# From the trials in docs/results.md.
WANTED_STEPS, SMALLEST_BATCH, FULL_RATE_BATCH = 800, 4, 16
USABLE_STEPS, USABLE_TOKENS = 300, 200_000


@dataclass
class ChunkerFlags:
    chunker_max_steps: int | None = HfArg(default=None, help="Optimiser steps of stage 0, which distils the chunker.")
    chunker_share: float = HfArg(default=0.1, help="The most that stage 0 takes of --budget, or adds to --max_steps.")
    chunker_epochs: float = HfArg(default=6.0, help="The most passes over the parsed sample.")
    chunker_batch_size: int = HfArg(default=256, help="Rows in a step of stage 0.")
    chunker_learning_rate: float = HfArg(default=6e-3, help="The peak of stage 0's triangle.")

    def __post_init__(self) -> None:
        require_at_least(self, chunker_max_steps=1, chunker_batch_size=1)
        require_shares(self, "chunker_share")
        require_positive(self, "chunker_epochs", "chunker_learning_rate")


class ChunkerStage(Stage):
    number, own_flags, batch_flag, metric = 0, ChunkerFlags, "chunker_batch_size", "f1"
    uses, predicts_tokens = "chunker_(?!name_or_path).*", False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.data.parsed is not None
        self.flags, self.parsed, self.groups = job.settings.own(ChunkerFlags), job.data.parsed, list(AGREEMENT_TYPES)
        self.share, self.max_steps = self.flags.chunker_share, self.flags.chunker_max_steps
        self.counts = job.data.record.sample.rows if job.data.record.sample else job.data.record.rows
        self.args = self.args.for_trainer(learning_rate=self.flags.chunker_learning_rate, **NOT_FOR_A_CHUNKER)

    @classmethod
    def is_wanted(cls, settings: Settings, source: ChunkSource) -> bool:
        return source.distils

    def build_model(self) -> PreTrainedModel:
        config, tokenizer = copy_of(self.job.config, "sdpa"), self.data.tokenizer  # it has no attention
        config.chunker = CHUNKER_SHAPE | {
            "boundary_token_ids": [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id],
            "teacher": self.data.record.parser,
            "chunks_per_token": self.data.chunks_per_token(),
        }
        return DacbertForChunking(config)

    def training_batches(self, size: int) -> TrainingBatches:
        masked = self.masked(self.parsed["train"], size)
        settings = {field.name: getattr(masked, field.name) for field in fields(masked)}
        return DistillationBatches(**settings, tokenizer=self.data.tokenizer)

    def validation_batches(self) -> dict[str, list[Batch]]:
        return {"": list(map(as_targets, self.held_out(self.parsed["validation"])))}

    def max_rows(self) -> float:
        return self.flags.chunker_epochs * self.counts.train

    def suit(self, steps_with: Callable[[int], float]) -> None:
        """In little time, many small steps teach more than a few large ones. Flags that the user set are kept."""
        given, processes, largest = self.job.settings.given, self.args.world_size, self.batch_size
        while (
            "chunker_batch_size" not in given
            and steps_with(self.batch_size) < WANTED_STEPS
            and self.batch_size % (2 * processes) == 0
            and self.batch_size >= 2 * SMALLEST_BATCH
        ):
            self.batch_size //= 2
        if "chunker_learning_rate" not in given:
            self.args.learning_rate *= min(1, self.batch_size / min(largest, FULL_RATE_BATCH)) ** 0.5

    def shortfall(self, steps: float, rows: float) -> str | None:
        tokens = rows * self.data.record.row_length
        if tokens >= USABLE_TOKENS and steps >= USABLE_STEPS:
            return None
        return (
            f"Stage 0 gets only about {math.ceil(steps):,} steps and {tokens:,.0f} tokens. A usable chunker takes "
            f"{USABLE_STEPS} steps and {USABLE_TOKENS:,} tokens. Raise --budget or --chunker_share, or reuse a chunker "
            "with --chunker_name_or_path."
        )

    def finish(self, model: PreTrainedModel, validation: dict[str, float]) -> None:
        by_type = {name.removeprefix("f1_"): value for name, value in validation.items() if name.startswith("f1_")}
        model.config.chunker["f1"] = {"all": validation["f1"], **by_type}
        warn_if_poor(model.config)
