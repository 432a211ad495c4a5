"""The stages of pretraining. Each owns its model, batches, limits and metrics, and the trainer knows only `Stage`."""

import copy
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from datasets import Dataset
from torch import nn
from transformers import ModernBertForMaskedLM, PreTrainedModel, PreTrainedTokenizerBase

from base_dacbert.checkpoints.contents import KEPT_HEADS
from base_dacbert.checkpoints.run_record import StageRecord
from base_dacbert.encoder import Encoder, is_pretrained_by_us, is_stock
from base_dacbert.errors import InputError, counted
from modeling_dacbert import DacbertForChunking, DacbertForChunkMaskedLM, DacbertForMaskedLM
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.controls_dacbert import WINDOW
from modeling_dacbert.masked_lm_dacbert import labelled_slots
from preprocessing.rows.prepared import PreparedData
from training_dacbert.hardware import operations, submodel_operations

from .arguments import Settings, parse_duration
from .batches import (
    MASKED_SHARE,
    STRETCH_ROWS,
    Batch,
    Inputs,
    Masker,
    MixedBatches,
    TrainingBatches,
    WrongTrees,
    masked_lm_inputs,
    unmasked,
    validation_batches,
)
from .chunker import CHUNKER_SHAPE, BatchChunker, ChunkSource, DistillationBatches, load_chunker, warn_if_poor
from .models import StockOriginal, attention_for, copy_weights, keep_head_linear, load_start, new_model, save_new
from .objectives import KeptVectors, Objective, Setup, TreeHead
from .scaffold import HEADS_FILE, KeptHeads, Scaffold
from .schedule import Limits
from .settings import passed_on

logger = logging.getLogger(__name__)

FEWEST_STEPS = 20
MOMENT = 1e-3  # seconds, for a stage that the others left nothing: it takes one step, so that the run has a result
NOT_FOR_A_CHUNKER = {"gradient_checkpointing": False, "activation_checkpointing": False}  # it has no such layers
# From the chunker's trials in docs/results.md.
WANTED_STEPS, SMALLEST_BATCH, FULL_RATE_BATCH = 800, 4, 16
USABLE_STEPS, USABLE_TOKENS = 300, 200_000
MOST_PASSES = 30  # over the trees, without a warning. Parsers are trained for about as many epochs
PLANNED_PASSES = MOST_PASSES / 2  # a compiled run may get twice as far as its plan
USUAL_TREE_SHARE = 0.5
LONG_STREAM = 3  # the long rows' order and masks, apart from those of the three stages

Watch = Callable[[PreTrainedModel, PreTrainedTokenizerBase], dict[str, float]]  # further scores for a validation


@dataclass(frozen=True)
class Job:
    """What the stages of a run have in common."""

    settings: Settings
    source: ChunkSource
    config: Any
    data: PreparedData
    folders: dict[int, Path]  # by stage, for its checkpoints and its result
    stretch_rows: int = STRETCH_ROWS
    hosts: Any = None  # the process group on which several processes agree on the time
    watch: Watch | None = None
    is_trial: bool = False

    def trial(self) -> Self:
        """For timing, which must leave the user's objectives as they are."""
        settings = replace(self.settings, objectives=copy.deepcopy(self.settings.objectives))
        return replace(self, settings=settings, is_trial=True)


def long_factor(settings: Settings, row_length: int) -> int:
    """The prepared rows that make a long one. 1 if the run has none."""
    args = settings.training
    return max(1, (args.long_seq_length or 0) // row_length) if args.long_share else 1


class Stage(ABC):
    number: ClassVar[int]  # records and messages name a stage by it
    uses: ClassVar[str]  # a pattern for the flags that have no effect on a run without such a stage
    batch_flag: ClassVar[str]  # the flag for the rows in a step at the end of the ramp, over all processes
    metric: ClassVar[str] = "accuracy"  # the name for the share that `Scores.counts` gives

    def __init__(self, job: Job) -> None:
        self.job, self.args, self.data, self.folder = job, job.settings.training, job.data, job.folders[self.number]
        self.batch_size: int = getattr(self.args, self.batch_flag)
        self.ramp_share, self.muon = 0.0, False
        self.counts = job.data.record.rows  # of the rows that it reads
        self.groups: list[str] = []  # the parts of the model that are scored on their own too
        self.makes_chunks = False  # whether batches get their chunks only in `completed`
        self.share = 1.0  # the most that it takes of the budget, unless it is the last
        self.max_steps: int | None = None
        self.long_factor = 1
        self.tree_share: float | None = None  # of a batch's rows
        self.tokenizer: PreTrainedTokenizerBase = job.data.tokenizer
        self.new_weights: list[nn.Parameter] = []  # on a trained model, which need a higher rate than its own

    @property
    def title(self) -> str:
        return "Training" if self.number == 2 and not self.job.source.kind else f"Stage {self.number}"

    @abstractmethod
    def build_model(self) -> Any: ...

    @abstractmethod
    def training_batches(self, size: int, factor: int = 1) -> TrainingBatches: ...

    @abstractmethod
    def validation_batches(self) -> dict[str, list[Batch]]:
        """Each set, by the prefix of its scores."""

    def completed(self, micro_batches: list[Batch]) -> list[Batch]:
        """A step's batches, with whatever is made for all of them at once."""
        return micro_batches

    @staticmethod
    def inputs(batch: Batch, config: Any) -> Inputs:
        """The model's arguments. Data workers call this, so it has no `self` to copy."""
        return batch

    def operations(self, inputs: Inputs) -> int:
        """In the forward and backward pass, for the share of peak. 0 leaves that out of the log."""
        return 0

    def max_rows(self) -> float | None:
        return None

    def suit_time(self, steps_with: Callable[[int], float]) -> None:  # noqa: B027
        """Adapt to a budget in time, which gives so many steps with each batch size."""

    def shrink_batch(self, steps_with: Callable[[int], float]) -> None:
        """In little time, many small steps teach more than a few large ones. A size that the user set is kept."""
        while (
            self.batch_flag not in self.job.settings.given
            and steps_with(self.batch_size) < WANTED_STEPS
            and self.batch_size % (2 * self.args.world_size) == 0
            and self.batch_size >= 2 * SMALLEST_BATCH
        ):
            self.batch_size //= 2

    def suit_length(self, rows: float, so_far: StageRecord | None) -> None:  # noqa: B027
        """Adapt to the number of rows that the stage is foreseen to read."""

    def describe_epochs(self, rows: float) -> str:
        return f"{rows / max(1, self.counts.train):.2g} epochs"

    def shortfall(self, steps: float, rows: float) -> str | None:
        """A warning, if that is too little to be of use."""
        if steps >= FEWEST_STEPS or self.max_steps or self.args.max_steps:
            return None
        return (
            f"{self.title} gets only about {counted(math.ceil(steps), 'step')}, and will learn little. "
            f"Give it more time or text, or choose a smaller recipe or --{self.batch_flag}."
        )

    def finish(self, model: Any, validation: dict[str, float]) -> None:  # noqa: B027
        """Runs before the result is saved."""

    def save(self, model: Any, folder: Path) -> None:
        """What users get."""
        save_new(model, self.tokenizer, folder)

    def save_heads(self, model: Any, folder: Path, is_result: bool) -> None:  # noqa: B027
        """What only training uses."""

    def limits(self, spent: float) -> Limits:
        """The run's last stage has all that the others left of the budget."""
        args, share, seconds = self.args, 1.0 if self.number == max(self.job.folders) else self.share, None
        if args.budget:
            seconds = max(MOMENT, min(share * parse_duration(args.budget), parse_duration(args.budget) - spent))
        steps = self.max_steps or (math.ceil(share * args.max_steps) if args.max_steps else None)
        return Limits(seconds, steps, self.max_rows())

    def masked(self, rows: Dataset, size: int, factor: int = 1) -> TrainingBatches:
        """With as many whole long rows as `size` prepared ones make, and at least one."""
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        masker = Masker(self.data.tokenizer, self.args.mlm_probability, self.args.unmasked_share)
        size, stream = max(1, size // factor) * factor, self.number if factor == 1 else LONG_STREAM
        return TrainingBatches(rows, masker, size, seed, stream, stretch=self.job.stretch_rows, factor=factor)

    def held_out(self, rows: Dataset, factor: int = 1) -> list[Batch]:
        """This process's share of the batches."""
        args, tokenizer = self.args, self.data.tokenizer
        batches = validation_batches(rows, tokenizer, args.max_eval_samples, args.per_device_eval_batch_size, factor)
        return batches[args.process_index :: args.world_size]


def _like(batches: TrainingBatches, kind: type[TrainingBatches], **changes: Any) -> TrainingBatches:
    return kind(**{field.name: getattr(batches, field.name) for field in fields(batches)} | changes)


class ChunkerStage(Stage):
    """Stage 0: distil the chunker from the parser. Its loss is in modeling_dacbert/distillation_dacbert.py."""

    number, batch_flag, metric, uses = 0, "chunker_batch_size", "f1", "chunker_(?!name_or_path).*"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.data.parsed is not None
        self.parsed, self.groups = job.data.parsed, list(AGREEMENT_TYPES)
        self.share, self.max_steps = self.args.chunker_share, self.args.chunker_max_steps
        self.counts = job.data.record.sample.rows if job.data.record.sample else job.data.record.rows
        self.args = self.args.for_trainer(learning_rate=self.args.chunker_learning_rate, **NOT_FOR_A_CHUNKER)

    def build_model(self) -> PreTrainedModel:
        config, tokenizer = copy.deepcopy(self.job.config), self.data.tokenizer
        config.chunker = CHUNKER_SHAPE | {
            "boundary_token_ids": [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id],
            "teacher": self.data.record.parser,
            "chunks_per_token": self.data.chunks_per_token(),
        }
        return new_model(DacbertForChunking, config, attention=None)

    def training_batches(self, size: int, factor: int = 1) -> TrainingBatches:
        return _like(self.masked(self.parsed["train"], size), DistillationBatches, tokenizer=self.data.tokenizer)

    def validation_batches(self) -> dict[str, list[Batch]]:
        batches = map(unmasked, self.held_out(self.parsed["validation"]))
        return {"": [{"input_ids": batch["input_ids"], "labels": batch["chunk_lengths"]} for batch in batches]}

    def max_rows(self) -> float:
        return self.args.chunker_epochs * self.counts.train

    def suit_time(self, steps_with: Callable[[int], float]) -> None:
        largest = self.batch_size
        self.shrink_batch(steps_with)
        if "chunker_learning_rate" not in self.job.settings.given:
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


class MaskedStage(Stage):
    """A stage that predicts masked tokens."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.ramp_share, self.muon = self.args.batch_ramp_share, self.args.muon
        self.makes_chunks = job.source.kind == "learned"
        name = str(job.folders[0]) if job.source.distils else job.source.chunker
        self.donor = load_chunker(name) if name else None
        if self.donor:
            device, dtype, backend = self.args.device, self.args.compute_dtype, self.args.torch_compile_backend
            self.with_learned_chunks = BatchChunker(self.donor.chunker, device, dtype, backend)

    def build_dacbert(self, head: type[PreTrainedModel]) -> PreTrainedModel:
        """With the starting checkpoint's weights, then this run's submodels, then the chunker."""
        flags, config = self.job.settings.model, copy.deepcopy(self.job.config)
        config.chunker = None  # so that the other weights start the same with and without one
        model = new_model(head, config, flags.attn_implementation)
        earlier = [str(folder) for number, folder in self.job.folders.items() if 0 < number < self.number]
        for name in filter(None, [flags.model_name_or_path, *earlier]):
            copy_weights(name, model)
        if self.donor:
            model.base_model.chunker = self.donor.chunker.requires_grad_(False)
            facts = (self.donor.config.chunker or {}).items()
            model.config.chunker = {key: value for key, value in facts if key != "is_added"}
        return model

    def validation_batches(self) -> dict[str, list[Batch]]:
        batches = self.completed(self.held_out(self.data.validation))
        if self.donor and not self.makes_chunks:
            return {"": batches, "leak_free_": self.with_learned_chunks(batches)}
        return {"": batches}

    def completed(self, micro_batches: list[Batch]) -> list[Batch]:
        return self.with_learned_chunks(micro_batches) if self.makes_chunks else micro_batches


class SubmodelStage(MaskedStage):
    """Stage 1: each submodel predicts the masked tokens in its chunks. `DacbertForChunkMaskedLM` has the loss."""

    number, batch_flag, uses = 1, "stage1_batch_size", "stage1_.*|batch_ramp_share|learning_rate|muon"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.groups = job.config.agreement_types
        self.share, self.max_steps = self.args.stage1_share, self.args.stage1_max_steps

    def build_model(self) -> PreTrainedModel:
        return self.build_dacbert(DacbertForChunkMaskedLM)

    def max_rows(self) -> float:
        """At most one epoch, and until the rarest type has had `--stage1_max_chunks`."""
        return min(self.counts.train, self.args.stage1_max_chunks / min(filter(None, self._chunks_per_row())))

    def training_batches(self, size: int, factor: int = 1) -> TrainingBatches:
        """The commoner types are thinned, so that all four schedules end together."""
        most = self.args.stage1_max_chunks
        shares = tuple(most / max(most, rate * self.max_rows()) for rate in self._chunks_per_row())
        is_thinned = min(shares) < 1 and self.job.source.kind != "windows"
        return replace(self.masked(self.data.train, size), chunk_shares=shares if is_thinned else None)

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
    def inputs(batch: Batch, config: Any) -> Inputs:
        inputs = masked_lm_inputs(batch, config)
        return inputs | {"target_places": labelled_slots(inputs["chunk_layouts"], batch["labels"])}

    def operations(self, inputs: Inputs) -> int:
        return submodel_operations(self.job.config, inputs, sum(map(len, inputs["target_places"].values())))


class EncoderStage(MaskedStage):
    """Stage 2: any encoder predicts masked tokens, and learns its objectives beside them."""

    number, batch_flag = 2, "total_batch_size"
    uses = "total_batch_size|probe_treebank|batch_ramp_share|learning_rate|muon|long_.*|milestones"
    uses += "|token_loss|syntax_(loss|control)"
    inputs = staticmethod(masked_lm_inputs)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.long_factor = long_factor(job.settings, job.data.record.row_length)
        self.trees = job.data.record.trees if job.settings.needs_trees else None
        if self.trees:
            self.tree_share = self.trees.share_of_batch(self.args.syntax_share or USUAL_TREE_SHARE, self.counts)
        name = job.settings.model.model_name_or_path
        self.original = StockOriginal(Encoder.open(name)) if name and is_stock(job.config) else None
        if self.original:
            self.tokenizer = self.original.start.tokenizer

    def build_model(self) -> Scaffold:
        flags, config, new = self.job.settings.model, self.job.config, set[str]()
        if self.original:
            attention = attention_for(config, flags.attn_implementation)
            model, new = load_start(self.original.start, attn_implementation=attention)
            if pooler := getattr(model.base_model, "pooler", None):
                pooler.requires_grad_(False)  # it gets no gradient, and DDP would wait for one
        elif is_stock(config):
            model = new_model(ModernBertForMaskedLM, config, flags.attn_implementation)
        else:
            model = self.build_dacbert(DacbertForMaskedLM)
        if is_stock(config) and is_pretrained_by_us(config):
            keep_head_linear(model, is_new=not self.original or bool(new))
        objectives = [*self._own_objectives(), *self.job.settings.objectives]
        for objective in objectives:
            objective.build(Setup(model.base_model, self.tokenizer, self.trees))
        scaffold = Scaffold(model, objectives, self.args.token_loss)
        if flags.model_name_or_path and not self.job.is_trial:
            for objective in scaffold.take_over(KeptHeads.of(flags.model_name_or_path), new):
                logger.info(f"The {objective.name.replace('_', ' ')} starts from that of {flags.model_name_or_path}.")
        if self.original:
            weights = [weight for name, weight in model.named_parameters() if name in new]
            weights += [weight for objective in objectives for weight in objective.parameters()]
            self.new_weights = [weight for weight in weights if weight.requires_grad]
        return scaffold

    def _own_objectives(self) -> list[Objective]:
        args, objectives = self.args, list[Objective]()
        if args.syntax_loss and self.trees and self.tree_share:
            # It is divided by the masked tokens, so its weight makes up for the usual number of words.
            rate = args.mlm_probability * (1 - MASKED_SHARE * args.unmasked_share)
            masked_per_row = rate * (self.data.record.row_length - 1)
            objectives.append(
                TreeHead(args.syntax_loss * masked_per_row / (self.tree_share * self.trees.targets_per_row))
            )
        if args.keep_vectors and self.original:
            objectives.append(KeptVectors(args.keep_vectors, self.original.start.pooling()))
        return objectives

    def suit_time(self, steps_with: Callable[[int], float]) -> None:
        if self.args.keep_vectors and self.original:  # without that term, small steps might wipe out what it knows
            self.shrink_batch(steps_with)

    def suit_length(self, rows: float, so_far: StageRecord | None) -> None:
        """By default, rows with trees get the share of a batch with which they last the run."""
        if so_far and so_far.tree_share:
            self.tree_share = so_far.tree_share
        elif self.trees and not self.args.syntax_share:
            lasting = float(f"{PLANNED_PASSES * self.trees.rows.train / max(1, rows):.2g}")
            self.tree_share = self.trees.share_of_batch(min(USUAL_TREE_SHARE, lasting), self.counts)

    def training_batches(self, size: int, factor: int = 1) -> TrainingBatches:
        plain = self.masked(self.data.train, size, factor)
        if not (self.trees and self.data.trees):
            return plain
        kind = WrongTrees if self.args.syntax_control else TrainingBatches
        with_trees = _like(plain, kind, rows=self.data.trees["train"])
        if self.tree_share == 1:
            return with_trees
        return _like(plain, MixedBatches, with_trees=with_trees, share=self.tree_share)

    def validation_batches(self) -> dict[str, list[Batch]]:
        """The masked tokens are those of any other run. Trees are predicted from unmasked rows, as a parser's are."""
        sets = super().validation_batches()
        if self.trees and self.data.trees:
            sets[""] = sets[""] + self.completed(list(map(unmasked, self.held_out(self.data.trees["validation"]))))
        if self.long_factor > 1:
            sets["long_"] = self.completed(self.held_out(self.data.validation, self.long_factor))
        return sets

    def operations(self, inputs: Inputs) -> int:
        return operations(self.job.config, inputs) if is_pretrained_by_us(self.job.config) else 0

    def _passes_over_trees(self, rows: float) -> float:
        return rows * self.tree_share / self.trees.rows.train if self.trees and self.tree_share else 0

    def describe_epochs(self, rows: float) -> str:
        parts, long_length = [super().describe_epochs(rows)], self.long_factor * self.data.record.row_length
        if self.trees and self.trees.rows.train != self.counts.train:
            parts.append(f"and {self._passes_over_trees(rows):,.1f} over the rows with trees")
        if self.long_factor > 1:
            parts.append(f"the last {self.args.long_share:.0%} in rows of {long_length:,}")
        return ", ".join(parts)

    def shortfall(self, steps: float, rows: float) -> str | None:
        if self.trees and (passes := self._passes_over_trees(rows)) > MOST_PASSES:
            can_fall = (self.tree_share or 0) > self.trees.share_of_batch(0, self.counts)
            return (
                f"The {self.trees.rows.train:,} rows with trees will be read about {passes:,.0f} times, and may be "
                f"learned by heart. Give more trees, or {'lower --syntax_share' if can_fall else 'train less'}."
            )
        return super().shortfall(steps, rows)

    def save(self, model: Scaffold, folder: Path) -> None:
        if self.original:
            self.original.save(model.model, self.job.config, folder)
        else:
            super().save(model.model, folder)

    def save_heads(self, model: Scaffold, folder: Path, is_result: bool) -> None:
        if model.objectives or self.new_weights:
            flags = passed_on(self.job.settings.as_json())
            model.save_heads(folder / (KEPT_HEADS if is_result else HEADS_FILE), flags, self.trees)


STAGES: Sequence[type[Stage]] = (ChunkerStage, SubmodelStage, EncoderStage)


def stages_of(settings: Settings, source: ChunkSource) -> list[type[Stage]]:
    asked = settings.training.stage
    if asked in ("1", "all") and not source.kind:
        raise InputError(f"--stage {asked}: this model has no submodels, so it has no stage 1")
    has_stage_1 = asked in ("1", "all") if asked else source.kind and not settings.model.model_name_or_path
    wanted = (source.distils, has_stage_1, asked in (None, "all", "2"))
    return [kind for kind, is_wanted in zip(STAGES, wanted, strict=True) if is_wanted]
