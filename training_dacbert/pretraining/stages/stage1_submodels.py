"""Stage 1: each submodel predicts the masked tokens in its chunks.

The loss is the cross-entropy of a token in every chunk that covers it, summed, per masked token. It is computed by
`DacbertForChunkMaskedLM`, in modeling_dacbert/masked_lm_dacbert.py.
"""

from dataclasses import dataclass, replace

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.flags.checks import require_at_least, require_shares
from modeling_dacbert import DacbertConfig, DacbertForChunkMaskedLM
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.controls_dacbert import WINDOW
from modeling_dacbert.masked_lm_dacbert import labelled_slots
from training_dacbert.hardware.throughput import submodel_operations
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.batches import TrainingBatches
from training_dacbert.pretraining.data.model_inputs import Batch, Inputs, masked_lm_inputs

from .stage import Job
from .stage2_encoder import EncoderStage


@dataclass
class SubmodelFlags:
    stage1_max_steps: int | None = HfArg(default=None, help="Optimiser steps of stage 1.")
    stage1_share: float = HfArg(default=0.1, help="The most that stage 1 takes of --budget, or adds to --max_steps.")
    stage1_max_chunks: int = HfArg(default=35_000_000, help="Chunks that each submodel sees in stage 1.")
    stage1_batch_size: int = HfArg(default=512, help="Rows in a step of stage 1. A row holds about 8 chunks of a type.")

    def __post_init__(self) -> None:
        require_at_least(self, stage1_max_steps=1, stage1_max_chunks=1, stage1_batch_size=1)
        require_shares(self, "stage1_share")


class SubmodelStage(EncoderStage):
    number, own_flags, batch_flag, model_class = 1, SubmodelFlags, "stage1_batch_size", DacbertForChunkMaskedLM
    uses = "stage1_.*|batch_ramp_share|learning_rate|muon"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.flags, self.groups = job.settings.own(SubmodelFlags), job.config.agreement_types
        self.share, self.max_steps = self.flags.stage1_share, self.flags.stage1_max_steps
        self.watch = None  # there is no encoder to look at yet

    @classmethod
    def is_wanted(cls, settings: Settings, source: ChunkSource) -> bool:
        if (asked := settings.training.stage) is None:
            return bool(source.kind) and not settings.model.model_name_or_path
        if asked in ("1", "all") and not source.kind:
            raise InputError(f"--stage {asked}: Crammed BERT has no submodels, so it has no stage 1")
        return asked in ("1", "all")

    def max_rows(self) -> float:
        """At most one epoch, and until the rarest type has had `--stage1_max_chunks`."""
        return min(self.counts.train, self.flags.stage1_max_chunks / min(filter(None, self._chunks_per_row())))

    def training_batches(self, size: int) -> TrainingBatches:
        """The commoner types are thinned, so that all four schedules end together."""
        most = self.flags.stage1_max_chunks
        shares = tuple(most / max(most, rate * self.max_rows()) for rate in self._chunks_per_row())
        is_thinned = min(shares) < 1 and self.job.source.kind != "windows"
        return replace(super().training_batches(size), chunk_shares=shares if is_thinned else None)

    def _chunks_per_row(self) -> list[float]:
        if self.job.source.kind == "windows":
            rates = [1 / (WINDOW * len(AGREEMENT_TYPES))]
        elif self.donor and self.makes_chunks:
            rates = (self.donor.config.chunker or {})["chunks_per_token"]
        else:
            rates = self.data.chunks_per_token()
        if not any(rates):
            raise InputError("the parser found no chunk in the corpus, so stage 1 has nothing to learn. Is it English?")
        return [rate * self.data.record.row_length for rate in rates]

    @staticmethod
    def inputs(batch: Batch, config: DacbertConfig) -> Inputs:
        inputs = masked_lm_inputs(batch, config)
        return inputs | {"target_places": labelled_slots(inputs["chunk_layouts"], batch["labels"])}

    def operations(self, inputs: Inputs) -> int:
        return submodel_operations(self.job.config, inputs, sum(map(len, inputs["target_places"].values())))
