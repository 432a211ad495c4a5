"""Stage 0: distil the learned chunker from the parser's chunks. The loss is in `DacbertForChunking`."""

from dataclasses import dataclass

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
    uses = "chunker_(?!name_or_path).*"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.data.parsed is not None
        self.flags, self.parsed, self.groups = job.settings.own(ChunkerFlags), job.data.parsed, list(AGREEMENT_TYPES)
        self.share, self.max_steps = self.flags.chunker_share, self.flags.chunker_max_steps
        self.learning_rate = self.flags.chunker_learning_rate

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
        return DistillationBatches(**vars(self.masked(self.parsed["train"], size)), tokenizer=self.data.tokenizer)

    def validation_batches(self) -> dict[str, list[Batch]]:
        return {"": list(map(as_targets, self.held_out(self.parsed["validation"])))}

    def max_rows(self) -> float:
        return self.flags.chunker_epochs * len(self.parsed["train"])

    def finish(self, model: PreTrainedModel, validation: dict[str, float]) -> None:
        by_type = {name.removeprefix("f1_"): value for name, value in validation.items() if name.startswith("f1_")}
        model.config.chunker["f1"] = {"all": validation["f1"], **by_type}
        warn_if_poor(model.config)
