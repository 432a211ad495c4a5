"""`Trainer` with a budget, a batch ramp and a data cursor. Every stage uses it."""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Sampler
from transformers import PreTrainedModel, PrinterCallback, ProgressCallback, Trainer

from base_dacbert.errors import InputError
from model_cards.curves import loss_name
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.rows.prepared import PreparedData
from training_dacbert.hardware.cpu_products import has_slow_products, use_convolutions
from training_dacbert.hardware.throughput import operations, peak_rate
from training_dacbert.pretraining.arguments import PretrainingArguments, parse_duration
from training_dacbert.pretraining.data.batch_chunker import BatchChunker
from training_dacbert.pretraining.data.batches import Masker, TrainingBatches, validation_batches
from training_dacbert.pretraining.data.distillation import DistillationBatches, as_targets
from training_dacbert.pretraining.data.model_inputs import Batch, Inputs, plan, to_device
from training_dacbert.pretraining.stages.stage import Stage

from .muon import MuonAndAdamW
from .progress import Progress
from .schedule import Clock, ramped, triangle
from .stopping import explaining_failed_write, outlive_signals
from .tally import Tally

ENDLESS = 10**15  # `Trainer` wants numbers of steps, but the clock decides when to log, save and stop


class CursorSampler(Sampler[int]):
    """Where this process's micro-batches start. It reads the clock when iteration begins, so after a resume."""

    def __init__(self, clock: Clock, offset: int, stride: int) -> None:
        self.clock, self.offset, self.stride = clock, offset, stride

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self.clock.rows + self.offset, self.stride)


class PretrainingTrainer(Trainer):
    """To `Trainer`, accumulation stays 1: each item it handles is all the micro-batches of one optimiser step."""

    def __init__(self, model: PreTrainedModel, args: PretrainingArguments, data: PreparedData, stage: Stage) -> None:
        self.stage, self.row_length = stage, data.record["row_length"]
        self.clock = Clock(stage.limits, args, parse_duration(args.save_interval))
        never = dict.fromkeys(("max_steps", "logging_steps", "eval_steps", "save_steps"), ENDLESS)
        rate = args.learning_rate if stage.number else args.chunker_learning_rate
        args = args.for_trainer(output_dir=str(stage.folder), learning_rate=rate, **never)
        training, validation = _batches(args, data, stage)
        self.config, self.is_leaky = model.config, data.has_chunks and stage.number > 0
        name = loss_name("spacy" if self.is_leaky else self.config.chunker and "learned", stage.number)
        if args.device.type == "cpu" and has_slow_products() and not (args.bf16 or args.torch_compile):
            use_convolutions(model)
        self.chunker = None
        if stage.number and self.config.chunker:
            self.chunker = BatchChunker(
                model.base_model.chunker, args.device, args.compute_dtype, args.torch_compile_backend
            )
        super().__init__(
            model,
            args,
            train_dataset=training,
            eval_dataset=validation,
            processing_class=data.tokenizer,
            callbacks=[self.clock, Progress(stage.number, self.clock, len(training.rows), name)],
        )
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.plan = partial(plan, config=self.config, stage=stage.number)
        self.reads_chunker = self.chunker is not None and not self.is_leaky
        self.tally, self.operations = self._new_tally(), 0
        self.peak = peak_rate(args.device, args.compute_dtype)
        self.rows_per_round = stage.micro_batch * args.world_size  # one micro-batch on every process

    def get_train_dataloader(self) -> DataLoader:
        workers, rounds = self.args.dataloader_num_workers, self.stage.batch_size // self.rows_per_round
        whole_step = max(2, math.ceil(rounds / workers)) if workers else None  # a step takes its batches at once
        return DataLoader(
            self.train_dataset,
            batch_size=None,
            sampler=CursorSampler(self.clock, self.args.process_index * self.stage.micro_batch, self.rows_per_round),
            collate_fn=None if self.reads_chunker else self.plan,
            worker_init_fn=outlive_signals,
            num_workers=workers,
            prefetch_factor=self.args.dataloader_prefetch_factor or whole_step,
            pin_memory=self.args.dataloader_pin_memory and self.args.device.type == "cuda",
            generator=torch.Generator(),  # or starting the loader would draw from the generator that dropout uses
        )

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Optimizer:
        adamw = super().create_optimizer(*args, **kwargs)
        if self.args.muon and self.stage.number:
            settings = (self.args.learning_rate, self.args.weight_decay, self.args.bf16)
            self.optimizer: Optimizer = MuonAndAdamW(self.model, adamw, *settings)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> LambdaLR:
        self.lr_scheduler = LambdaLR(optimizer or self.optimizer, lambda _: triangle(self.clock.share))
        return self.lr_scheduler

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, list[Batch]]], torch.Tensor]:
        ramp_share = self.args.batch_ramp_share if self.stage.number else 0
        rounds = ramped(self.stage.batch_size // self.rows_per_round, self.clock.share, ramp_share)
        if self.stage.limits.rows:
            rounds = min(rounds, math.ceil((self.stage.limits.rows - self.clock.rows) / self.rows_per_round))
        micro_batches = list(itertools.islice(epoch_iterator, rounds))
        self.clock.rows += rounds * self.rows_per_round
        labelled = torch.stack([(batch["labels"] != IGNORE_INDEX).sum() for batch in micro_batches]).sum()
        if self.chunker and not self.is_leaky:
            micro_batches = self.chunker(micro_batches)
        return [{"micro_batches": micro_batches}], self.accelerator.reduce(
            labelled.to(device, non_blocking=True), "sum"
        )

    def training_step(self, model: nn.Module, inputs: dict[str, list[Batch]], num_items_in_batch: Any) -> torch.Tensor:
        losses = []
        for batch in inputs["micro_batches"]:
            with nullcontext() if batch is inputs["micro_batches"][-1] else self.accelerator.no_sync(model):
                losses.append(super().training_step(model, batch, num_items_in_batch))
        return torch.stack(losses).sum()

    def _prepare_inputs(self, inputs: Inputs) -> Inputs:
        inputs = self.plan(inputs) if self.reads_chunker else inputs  # while the device is busy with the batch before
        self.operations += operations(self.config, inputs, self.stage.number) if self.stage.number else 0
        return to_device(inputs, self.args.device)

    def _new_tally(self) -> Tally:
        groups = {0: AGREEMENT_TYPES, 1: self.config.agreement_types, 2: ()}[self.stage.number]
        return Tally("accuracy" if self.stage.number else "f1", groups, self.accelerator)

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        outputs = model(**inputs, num_items_in_batch=num_items_in_batch)
        self.tally.add(outputs, num_items_in_batch)
        return outputs.loss * self.args.world_size  # DDP averages the gradients, but these are shares of one mean

    @torch.no_grad()
    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Means over predicted tokens. `Trainer`'s own loop would keep every logit, and average the batches' means."""
        self.model.eval()
        batches = self.eval_dataset[self.args.process_index :: self.args.world_size]
        scores = self._score(self.chunker(batches) if self.chunker and not self.is_leaky else batches)
        if self.is_leaky and self.chunker:
            honest = self._score(self.chunker(batches))
            scores |= {f"leak_free_{name}": honest[name] for name in ("loss", "accuracy") if name in honest}
        metrics = {f"eval_{name}": value for name, value in scores.items()}
        self.log(metrics)
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _score(self, batches: list[Batch]) -> dict[str, float]:
        tally = self._new_tally()
        for batch in batches:
            tally.add(self.model(**to_device(self.plan(batch), self.args.device), num_items_in_batch=1), 1)
        return tally.drain()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "train_runtime" in logs:  # `Trainer`'s closing summary assumes a fixed batch and number of steps
            return
        clock, tokens = self.clock, self.clock.rows * self.row_length
        if "loss" in logs:
            del logs["loss"]
            logs |= self.tally.drain()
            earlier = (entry for entry in reversed(self.state.log_history) if "tokens_per_second" in entry)
            last = next(earlier, {"tokens": 0, "seconds": 0})
            logs["tokens_per_second"] = (tokens - last["tokens"]) / (clock.seconds - last["seconds"])
            if self.stage.number:
                logs["share_of_peak"] = self.operations / (clock.seconds - last["seconds"]) / self.peak
            self.operations = 0
            logs["seconds_left"] = clock.seconds * (1 - clock.share) / clock.share
        # fp16's loss scaler overflows on purpose now and then, and skips that step.
        for name in ("loss", "eval_loss") if self.args.fp16 else ("loss", "eval_loss", "grad_norm"):
            if not math.isfinite(logs.get(name, 0)):
                raise InputError(
                    f"stage {self.stage.number} diverged: {name} is {logs[name]} at step {clock.steps}. "
                    "Earlier checkpoints are intact. Start anew from one, with --model_name_or_path and a lower rate"
                )
        self.state.epoch = clock.rows / len(self.train_dataset.rows)
        super().log(logs | {"tokens": tokens, "seconds": clock.seconds}, start_time)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        with explaining_failed_write(self.stage.folder):
            super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        """The last file of each process. After it, the first marks the checkpoint as whole and deletes older ones."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """A tied decoder is saved once, and is not missing."""
        missing = [key for key in load_result.missing_keys if key != "decoder.weight"]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def stage_record(self) -> dict[str, Any]:
        """This stage's part of the run's record, as of this step."""
        history = self.state.log_history
        return {
            "is_partial": self.clock.share < 1,
            "parameters": self.model.num_parameters(),
            "micro_batch": self.stage.micro_batch,
            "steps": self.clock.steps,
            "tokens": self.clock.rows * self.row_length,
            "epochs": self.clock.rows / len(self.train_dataset.rows),
            "seconds": self.clock.seconds,
            "validation": {
                name.removeprefix("eval_"): value
                for entry in history
                for name, value in entry.items()
                if entry["step"] == self.clock.steps and name.startswith("eval_")
            },
            "history": history,
        }


def _batches(
    args: PretrainingArguments, data: PreparedData, stage: Stage
) -> tuple[TrainingBatches | DistillationBatches, list[Batch]]:
    splits = {"train": data.train, "validation": data.validation} if stage.number or not data.parsed else data.parsed
    seed = args.seed if args.data_seed is None else args.data_seed
    masker = Masker(data.tokenizer, args.mlm_probability)
    training = TrainingBatches(splits["train"], masker, stage.micro_batch, seed, stage.number, stage.chunk_shares)
    validation = validation_batches(
        splits["validation"], data.tokenizer, args.max_eval_samples, args.per_device_eval_batch_size
    )
    if stage.number == 0:
        return DistillationBatches(training, data.tokenizer), list(map(as_targets, validation))
    return training, validation
