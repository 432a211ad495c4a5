"""One run of a sweep: a model, a task, a seed and a rate."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerState,
    set_seed,
)

from base_dacbert.checkpoints.finetuning_records import Run, RunKey, Scores
from base_dacbert.cpu_products import quickest_attention
from modeling_dacbert import DacbertConfig
from preprocessing.tasks.task import Split
from training_dacbert.hardware import describe_machine

from .arguments import FinetuningArguments
from .encoders import Encoder
from .kinds.kind import TaskKind


@dataclass(frozen=True)
class Subject:
    """A model on a task, with the task's rows as that model's inputs."""

    encoder: Encoder
    task: TaskKind
    train: datasets.Dataset
    dev: Mapping[str, datasets.Dataset]


class StepBar(TrainerCallback):
    """`Trainer`'s own bar also prints its logs, and stays on the screen after each of many runs."""

    def on_train_begin(self, args: FinetuningArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        is_hidden = args.disable_tqdm or not state.is_world_process_zero
        self.bar = tqdm(total=state.max_steps, unit=" steps", leave=False, disable=is_hidden or None)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()


def make_trainer(
    model: PreTrainedModel, task: TaskKind, tokenizer: Any, args: FinetuningArguments, **options: Any
) -> Trainer:
    def choose(outputs: Any, _: object) -> torch.Tensor:
        logits = outputs[0] if isinstance(outputs, tuple) else outputs
        return task.choose(logits).float().where(logits.isfinite().all(dim=-1), torch.nan)

    if isinstance(model.config, DacbertConfig):
        model.base_model.set_attn_implementation(quickest_attention(args))
    trainer = Trainer(
        model, args, processing_class=tokenizer, callbacks=[StepBar], preprocess_logits_for_metrics=choose, **options
    )
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    return trainer


def fine_tune(subject: Subject, args: FinetuningArguments, key: RunKey) -> tuple[Trainer, Run]:
    encoder, started = subject.encoder, time.monotonic()
    set_seed(key.seed)
    trainer = make_trainer(
        subject.task.new_model(encoder),
        subject.task,
        encoder.tokenizer,
        args.for_trainer(seed=key.seed, learning_rate=key.learning_rate),
        train_dataset=subject.train,
        data_collator=subject.task.collator(encoder.tokenizer, key.removed),
    )
    trainer.train()
    measured = {"steps": trainer.state.global_step, "seconds": time.monotonic() - started}
    scores, problems = _evaluate(trainer, subject, key.removed)
    run = Run(**dict(key), **measured, scores=scores, problems=problems, **describe_machine(args))
    if "evaluation" in args.ablate and not key.removed:
        run.scores_without = {name: _evaluate(trainer, subject, name)[0] for name in encoder.submodels}
    return trainer, run


def predict(trainer: Trainer, task: TaskKind, split: Split, rows: datasets.Dataset) -> list[Any] | None:
    """The predictions for a split, from its encoded rows, or None if the model has diverged."""
    order = np.argsort([len(ids) for ids in rows["input_ids"]], kind="stable")  # so that batches need little padding
    inputs = rows.select_columns([name for name in rows.column_names if name != "labels"])
    trainer.args.train_sampling_strategy = "random"  # grouping would shuffle the predictions too
    chosen = trainer.predict(inputs.select(order, keep_in_memory=True)).predictions[np.argsort(order)]
    return task.decode(split, rows, chosen) if np.isfinite(chosen).all() else None


def _evaluate(trainer: Trainer, subject: Subject, removed: str | None) -> tuple[Scores, dict[str, str]]:
    trainer.data_collator, task = subject.task.collator(subject.encoder.tokenizer, removed), subject.task
    scores, problems = {}, {}
    for name, rows in subject.dev.items():
        predictions = predict(trainer, task, task.dev[name], rows)
        scores[name] = None if predictions is None else task.score(task.dev[name], predictions)
        if predictions is None:
            problems[name] = "diverged"
        elif task.is_constant(predictions):
            problems[name] = "gave every row the same answer"
    return scores, problems
