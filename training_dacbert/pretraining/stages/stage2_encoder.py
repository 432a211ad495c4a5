"""Stage 2: the whole model predicts masked tokens. Its loss is in modeling_dacbert/masked_lm_dacbert.py."""

from typing import ClassVar

import torch
from transformers import PreTrainedModel

from modeling_dacbert import DacbertConfig, DacbertForMaskedLM
from training_dacbert.hardware.throughput import operations
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource, load_chunker
from training_dacbert.pretraining.data.batch_chunker import BatchChunker
from training_dacbert.pretraining.data.batches import TrainingBatches
from training_dacbert.pretraining.data.model_inputs import Batch, Inputs, masked_lm_inputs
from training_dacbert.pretraining.models import copy_of, copy_weights, load_stored

from .stage import Job, Stage


class EncoderStage(Stage):
    number, batch_flag, metric = 2, "total_batch_size", "accuracy"
    uses = "total_batch_size|probe_treebank|batch_ramp_share|learning_rate|muon|syntax_(loss|control)"
    model_class: ClassVar[type[PreTrainedModel]] = DacbertForMaskedLM

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.ramp_share, self.muon, self.watch = self.args.batch_ramp_share, self.args.muon, job.watch
        self.makes_chunks = job.source.kind == "learned"
        name = str(job.folders[0]) if job.source.distils else job.source.chunker
        with torch.random.fork_rng(devices=[]):
            self.donor = load_chunker(name) if name else None
        if self.donor:
            device, dtype, backend = self.args.device, self.args.compute_dtype, self.args.torch_compile_backend
            self.with_learned_chunks = BatchChunker(self.donor.chunker, device, dtype, backend)

    @classmethod
    def is_wanted(cls, settings: Settings, source: ChunkSource) -> bool:
        return settings.training.stage in (None, "all", "2")

    def build_model(self) -> PreTrainedModel:
        """With the starting checkpoint's weights, then this run's submodels, then the chunker."""
        flags = self.job.settings.model
        config = copy_of(self.job.config, flags.attn_implementation)
        config.chunker = None  # so that the other weights start the same with and without one
        model = self.model_class(config)
        earlier = [str(folder) for number, folder in self.job.folders.items() if 0 < number < self.number]
        for name in filter(None, [flags.model_name_or_path, *earlier]):
            copy_weights(load_stored(name), model)
        if self.donor:
            model.base_model.chunker = self.donor.chunker.requires_grad_(False)
            config.chunker = {
                key: value for key, value in (self.donor.config.chunker or {}).items() if key != "is_added"
            }
        return model

    def training_batches(self, size: int) -> TrainingBatches:
        return self.masked(self.data.train, size)

    def validation_batches(self) -> dict[str, list[Batch]]:
        batches = self.completed(self.held_out(self.data.validation))
        if self.donor and not self.makes_chunks:
            return {"": batches, "leak_free_": self.with_learned_chunks(batches)}
        return {"": batches}

    def completed(self, micro_batches: list[Batch]) -> list[Batch]:
        return self.with_learned_chunks(micro_batches) if self.makes_chunks else micro_batches

    @staticmethod
    def inputs(batch: Batch, config: DacbertConfig) -> Inputs:
        return masked_lm_inputs(batch, config)

    def operations(self, inputs: Inputs) -> int:
        return operations(self.job.config, inputs)
