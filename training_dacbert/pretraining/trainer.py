"""`Trainer` with a budget, a batch ramp and a data cursor. Every stage uses it."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Sampler
from tqdm.auto import tqdm
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from base_dacbert.checkpoints.contents import BEGUN_MARK
from base_dacbert.checkpoints.run_record import StageRecord
from base_dacbert.cpu_products import use_quickest_products
from base_dacbert.errors import InputError
from model_cards.curves import loss_name
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from training_dacbert.hardware import peak_rate

from .batches import Batch, Inputs, send, to_device
from .muon import MuonAndAdamW
from .scaffold import Scaffold
from .schedule import Clock, Schedule, ramped, triangle
from .stages import Stage
from .stopping import StopRequest, explaining_failed_write, outlive_signals

logger = logging.getLogger(__name__)

ENDLESS = 10**15  # `Trainer` wants numbers of steps, but the clock decides when to log, save and stop
NEW_WEIGHTS_RATE = 2e-3  # the least peak rate for a new head on a trained model
_SCORES = ("loss", "accuracy", "f1")
_SHARES = {"uas": "tree UAS", "las": "tree LAS", "probe_uas": "UAS"}
_LOSSES = {"leak_free_loss": "leak-free loss", "long_loss": "loss on long rows"}


class CursorSampler(Sampler[int]):
    """Where this process's micro-batches start. It reads the clock when iteration begins, so after a resume."""

    def __init__(self, clock: Clock, offset: int, stride: int) -> None:
        self.clock, self.offset, self.stride = clock, offset, stride

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self.clock.rows + self.offset, self.stride)


class PretrainingTrainer(Trainer):
    """To `Trainer`, accumulation stays 1: each item it handles is all the micro-batches of one optimiser step."""

    def __init__(self, stage: Stage, model: PreTrainedModel, schedule: Schedule, request: StopRequest) -> None:
        never = dict.fromkeys(("max_steps", "logging_steps", "eval_steps", "save_steps"), ENDLESS)
        args = stage.args.for_trainer(output_dir=str(stage.folder), **never)
        self.stage, self.micro_batch, self.row_length = stage, schedule.micro_batch, stage.data.record.row_length
        self.clock = Clock(schedule, request, stage.job.hosts)
        self.batches = stage.training_batches(self.micro_batch)  # those that are being read
        self.long_iterator: Iterator[Batch] | None = None
        self.rows_per_epoch = len(self.batches.rows)
        use_quickest_products(model, args)
        progress = Progress(
            stage.title, self.clock, self.rows_per_epoch, loss_name(stage.job.source.kind, stage.number > 0)
        )
        super().__init__(
            model,
            args,
            train_dataset=self.batches,
            eval_dataset=stage.validation_batches(),
            processing_class=stage.tokenizer,
            callbacks=[self.clock, progress],
        )
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.inputs_of = partial(stage.inputs, config=model.config)
        self.tally, self.operations = Tally(stage.metric, stage.groups, self.accelerator), 0
        self.peak = peak_rate(args.device, args.compute_dtype)

    @property
    def rows_per_round(self) -> int:
        """In one micro-batch on every process."""
        return self.batches.batch_size * self.args.world_size

    def get_train_dataloader(self) -> DataLoader:
        workers, rounds = self.args.dataloader_num_workers, self.stage.batch_size // self.rows_per_round
        whole_step = max(2, math.ceil(rounds / workers)) if workers else None  # a step takes its batches at once
        return DataLoader(
            self.batches,
            batch_size=None,
            sampler=CursorSampler(self.clock, self.args.process_index * self.batches.batch_size, self.rows_per_round),
            collate_fn=None if self.stage.makes_chunks else self.inputs_of,
            worker_init_fn=outlive_signals,
            num_workers=workers,
            prefetch_factor=self.args.dataloader_prefetch_factor or whole_step,
            pin_memory=self.args.dataloader_pin_memory and self.args.device.type == "cuda",
            generator=torch.Generator(),  # or starting the loader would draw from the generator that dropout uses
        )

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Optimizer:
        adamw = super().create_optimizer(*args, **kwargs)
        if new := dict.fromkeys(self.stage.new_weights):
            for group in adamw.param_groups:
                group["params"] = [weight for weight in group["params"] if weight not in new]
            rate = max(NEW_WEIGHTS_RATE, self.args.learning_rate)
            adamw.add_param_group({"params": list(new), "lr": rate, "weight_decay": 0.0})
        if self.stage.muon:
            settings = (self.args.learning_rate, self.args.weight_decay, self.args.bf16)
            self.optimizer: Optimizer = MuonAndAdamW(self.model, adamw, *settings)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> LambdaLR:
        self.lr_scheduler = LambdaLR(optimizer or self.optimizer, lambda _: triangle(self.clock.share))
        return self.lr_scheduler

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, list[Batch]]], torch.Tensor]:
        if self.batches.factor < self.stage.long_factor and self.clock.share >= 1 - self.args.long_share:
            self.batches = self.stage.training_batches(self.micro_batch, self.stage.long_factor)
            self.long_iterator = iter(self.get_train_dataloader())
            logger.info(f"From here on, rows have {self.stage.long_factor * self.row_length:,} tokens.")
        source = epoch_iterator if self.long_iterator is None else self.long_iterator
        rounds = ramped(self.stage.batch_size // self.rows_per_round, self.clock.share, self.stage.ramp_share)
        rounds = math.ceil(max(1, min(rounds, self.clock.rounds_left(self.rows_per_round))))
        micro_batches = list(itertools.islice(source, rounds))
        self.clock.rows += rounds * self.rows_per_round
        labelled = torch.stack([(batch["labels"] != IGNORE_INDEX).sum() for batch in micro_batches]).sum()
        step = {"micro_batches": self.stage.completed(micro_batches)}
        return [step], self.accelerator.reduce(send(labelled, device), "sum")

    def training_step(self, model: nn.Module, inputs: dict[str, list[Batch]], num_items_in_batch: Any) -> torch.Tensor:
        losses = []
        for batch in inputs["micro_batches"]:
            with nullcontext() if batch is inputs["micro_batches"][-1] else self.accelerator.no_sync(model):
                losses.append(super().training_step(model, batch, num_items_in_batch))
        return torch.stack(losses).sum()

    def _prepare_inputs(self, inputs: Inputs) -> Inputs:
        if self.stage.makes_chunks:
            inputs = self.inputs_of(inputs)  # while the device is busy with the batch before
        self.operations += self.stage.operations(inputs)
        return to_device(inputs, self.args.device)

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
        metrics: dict[str, float] = {}
        for prefix, batches in self.eval_dataset.items():
            tally = Tally(self.stage.metric, [] if prefix else self.stage.groups, self.accelerator)
            for batch in batches:
                tally.add(self.model(**to_device(self.inputs_of(batch), self.args.device), num_items_in_batch=1), 1)
            scores = tally.drain() | ({} if prefix else tally.of_objectives())
            metrics |= {f"eval_{prefix}{name}": value for name, value in scores.items()}
        if (
            watch := self.stage.job.watch
        ) and self.stage.number == 2:  # on every process, so that all their clocks pause alike
            with self.clock.paused(), torch.enable_grad():
                watched = watch(self.accelerator.unwrap_model(self.model), self.processing_class)
            metrics |= {f"eval_{name}": value for name, value in watched.items()}
        self.log(metrics)
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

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
            if self.operations:
                logs["share_of_peak"] = self.operations / (clock.seconds - last["seconds"]) / self.peak
            self.operations = 0
            logs["seconds_left"] = clock.seconds * (1 - clock.share) / clock.share
        # fp16's loss scaler overflows on purpose now and then, and skips that step.
        for name in ("loss", "eval_loss") if self.args.fp16 else ("loss", "eval_loss", "grad_norm"):
            if not math.isfinite(logs.get(name, 0)):
                raise InputError(
                    f"{self.stage.title.lower()} diverged: {name} is {logs[name]} at step {clock.steps}. "
                    "Earlier checkpoints are intact. Give one as --model_name_or_path, with a lower --learning_rate"
                )
        self.state.epoch = clock.rows / self.rows_per_epoch
        logs = logs | {"tokens": tokens, "seconds": clock.seconds}
        if "tokens_per_second" in logs and self.args.logging_strategy == "no":
            self.state.log_history.append(logs | {"step": clock.steps})  # for the record and its curves alone
            self.control.should_log = False
        else:
            super().log(logs, start_time)

    def _save(self, output_dir: str | None = None, state_dict: dict | None = None) -> None:
        if self.args.should_save:
            folder = Path(output_dir or self.stage.folder)
            is_checkpoint = folder.name.startswith(PREFIX_CHECKPOINT_DIR) and folder.parent == self.stage.folder
            self.stage.save(self.model, folder)
            self.stage.save_heads(self.model, folder, is_result=not is_checkpoint)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        if isinstance(self.model, Scaffold):
            self.model.restore(Path(resume_from_checkpoint))
        else:
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        with explaining_failed_write(self.stage.folder):
            if self.args.should_save:
                folder = self.stage.folder / f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / BEGUN_MARK).touch()
            super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        """The last file of each process. After it, the first marks the checkpoint as whole and deletes older ones."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()

    def stage_record(self) -> StageRecord:
        """This stage's part of the run's record, as of this step."""
        clock, history = self.clock, self.state.log_history
        now = {name: value for entry in history if entry["step"] == clock.steps for name, value in entry.items()}
        return StageRecord(
            is_partial=clock.share < 1,
            parameters=self.model.num_parameters(),
            micro_batch=self.micro_batch,
            batch_size=self.stage.batch_size,
            learning_rate=self.args.learning_rate,
            tree_share=self.stage.tree_share,
            steps=clock.steps,
            tokens=clock.rows * self.row_length,
            epochs=clock.rows / self.rows_per_epoch,
            seconds=clock.seconds,
            validation={name.removeprefix("eval_"): now[name] for name in now if name.startswith("eval_")},
            history=history,
        )


class Tally:
    """Sums a model's `Scores` on the device, for the whole and for each of the `groups`, under the name `metric`."""

    def __init__(self, metric: str, groups: Sequence[str], accelerator: Accelerator) -> None:
        self.metric, self.groups, self.accelerator = metric, groups, accelerator
        self.loss = torch.zeros((), device=accelerator.device)
        self.counts = torch.zeros(len(groups) or 1, 3, dtype=torch.long, device=accelerator.device)
        self.parts: list[tuple[str, float, float]] = []

    @torch.no_grad()
    def add(self, scores: Any, divisor: torch.Tensor | int) -> None:
        """`divisor` is what the loss was divided by. The objectives' terms are left out, so that runs compare."""
        self.loss += scores.get("token_loss", scores.loss) * divisor
        self.counts += scores.counts if self.groups else scores.counts.sum(dim=0)
        self.parts += [
            (name, float(part), float(count)) for name, (part, count) in scores.get("of_objectives", {}).items()
        ]

    def drain(self) -> dict[str, float]:
        """The means over all processes since the last call. One with nothing to average is left out."""
        loss = self.accelerator.reduce(self.loss, "sum").item()
        counts = self.accelerator.reduce(self.counts, "sum")
        right, total, terms = counts.sum(dim=0).tolist()
        means = {"loss": loss / terms, self.metric: right / max(1, total)} if terms else {}
        for name, (right, total, _) in zip(self.groups, counts.tolist(), strict=False):
            if total:
                means[f"{self.metric}_{name}"] = right / total
        self.loss.zero_()
        self.counts.zero_()
        return means

    def of_objectives(self) -> dict[str, float]:
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for name, *part in gather_object(self.parts):
            sums[name] += part
        return {name: float(total / count) for name, (total, count) in sums.items() if count}


class Progress(TrainerCallback):
    def __init__(self, title: str, clock: Clock, rows_per_epoch: int, loss_name: str) -> None:
        self.loss_name = loss_name
        self.name, self.clock, self.rows_per_epoch = title, clock, rows_per_epoch

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.was_in_first_epoch = self._is_in_first_epoch()
        self.bar = tqdm(
            desc="Training",
            total=1.0,
            initial=self.clock.share,
            bar_format="{l_bar}{bar}| [{elapsed}<{remaining}]",
            disable=args.disable_tqdm or not state.is_world_process_zero or None,  # None: only on a terminal
            leave=False,
        )

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.bar.update(min(self.clock.share - self.bar.n, 1 - self.bar.n))
        if self.was_in_first_epoch and not self._is_in_first_epoch():
            logger.info(f"{self.name}: the first epoch is over. Each further one reads the text in a new order.")
            self.was_in_first_epoch = False

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        parts = [f"{self.name} {self.clock.share:4.0%}", f"step {self.clock.steps:,}"]
        if "tokens_per_second" in logs:
            parts += [
                describe_scores({name: logs[name] for name in logs if name.startswith(_SCORES)}, self.loss_name),
                f"learning rate {logs['learning_rate']:.1e}",
                f"{logs['tokens_per_second']:,.0f} tokens/s"
                + (f" ({logs['share_of_peak']:.0%} of peak)" if "share_of_peak" in logs else ""),
                f"{tqdm.format_interval(logs['seconds_left'])} left",
            ]
        else:
            scores = {name.removeprefix("eval_"): logs[name] for name in logs if name.startswith("eval_")}
            parts.append(f"validation {describe_scores(scores, self.loss_name)}")
        logger.info("  ".join(parts))

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    def _is_in_first_epoch(self) -> bool:
        return self.clock.rows <= self.rows_per_epoch


def describe_scores(scores: dict[str, float], loss_name: str) -> str:
    """Such as `loss 5.120  accuracy 21.0%  SV 19.5%`."""
    if "loss" not in scores:
        return "had no masked token to predict, or none in a chunk"
    parts = []
    for name, value in scores.items():
        if name.startswith("accuracy"):
            parts.append(f"{name.split('_')[-1]} {value:.1%}")
        elif name.startswith("f1"):
            parts.append(f"{name.split('_')[-1].upper()} {value:.3f}")
        elif name in _SHARES:
            parts.append(f"{_SHARES[name]} {value:.1%}")
        elif not name.endswith("_accuracy"):
            parts.append(f"{(_LOSSES | {'loss': loss_name}).get(name, name.replace('_', ' '))} {value:.3f}")
    return "  ".join(parts)
