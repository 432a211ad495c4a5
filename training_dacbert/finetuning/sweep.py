"""A fine-tuning sweep from start to end: check, run what is not yet done, keep the best models, report."""

import logging
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from transformers import AutoModelForSequenceClassification, Trainer

from model_cards.cards import write_model_card
from model_cards.publish import Shareable, push
from model_cards.records import FINETUNING_FORMAT, FINETUNING_RECORD
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.errors import InputError
from preprocessing.storage import atomically, read_versioned_json, remove, write_json
from preprocessing.tasks import Task

from ..locking import only_run_in
from .ablation import Ablation, plot_ablations
from .arguments import FinetuningArguments, TaskArguments
from .encoded import Collator, encode
from .encoders import Encoder, find_encoders
from .metrics import check_metric
from .results import RESULTS_FORMAT, RESULTS_NAME, Results, Run, describe_task
from .score_table import mean_and_deviation, score_table
from .single_run import Subject, fine_tune, make_trainer, predict
from .submission import write_predictions

logger = logging.getLogger(__name__)

MODELS, PREDICTIONS, SCORES, ABLATION, CHART = "models", "predictions", "results.md", "ablation.md", "ablation.png"
OUR_FILES = (RESULTS_NAME, MODELS, PREDICTIONS, SCORES, ABLATION, CHART)


def run_sweep(task_args: TaskArguments, args: FinetuningArguments) -> None:
    whole_tasks = task_args.load_tasks(args.do_predict)
    tasks = [task.sample(task_args.max_train_samples, task_args.max_eval_samples) for task in whole_tasks]
    for task in tasks:
        check_metric(task)
    encoders, folder = find_encoders(args, task_args), Path(args.output_dir)
    _check_folder(folder, encoders, args.overwrite_output_dir)
    if args.push_to_hub and len(encoders) * len(tasks) > 1:
        raise InputError("--push_to_hub takes one model and one task. After a larger sweep, use `dacbert push`")
    repo = args.repo(folder) if args.push_to_hub and args.should_save else None

    with only_run_in(folder, args.should_save):
        results = Results(
            folder,
            args.settings(task_args),
            {
                e.label: {"name": public_name(e.source), "variant": e.variant, "fingerprint": e.fingerprint}
                for e in encoders
            },
            {task.name: describe_task(whole, task) for whole, task in zip(whole_tasks, tasks, strict=True)},
            is_new=args.overwrite_output_dir,
        )
        if repo:
            repo.log_in(args.license)
            repo.create()
        if args.should_save:
            for name in OUR_FILES if args.overwrite_output_dir else ():
                remove(folder / name)
            results.write()
        sweep = Sweep(task_args, args, results)
        for task, encoder in product(tasks, encoders):
            sweep.complete(encoder, task)
        if args.should_save:
            sweep.report(encoders, tasks)
    if repo:
        push(Shareable.find(sweep.model_folder(encoders[0], tasks[0])), repo, args)


def _check_folder(folder: Path, encoders: list[Encoder], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output_dir {folder} is a file")
    in_the_way = [name for name in OUR_FILES if (folder / name).exists()]
    if in_the_way and RESULTS_NAME not in in_the_way:  # even with --overwrite_output_dir: no sweep wrote them
        raise InputError(f"{folder} already holds {in_the_way[0]}. Choose another --output_dir")
    if in_the_way:
        read_versioned_json(folder / RESULTS_NAME, RESULTS_FORMAT)
    for encoder in encoders if overwrite else ():
        if Path(encoder.source).resolve().is_relative_to((folder / MODELS).resolve()):
            raise InputError(f"--overwrite_output_dir would delete {encoder.source}. Choose another --output_dir")


class Sweep:
    def __init__(self, task_args: TaskArguments, args: FinetuningArguments, results: Results) -> None:
        self.task_args, self.args, self.results, self.folder = task_args, args, results, Path(args.output_dir)

    def model_folder(self, encoder: Encoder, task: Task) -> Path:
        return self.folder / MODELS / encoder.label / task.name

    def complete(self, encoder: Encoder, task: Task) -> None:
        """Do the runs of this model and task that are missing."""

        @cache
        def subject() -> Subject:
            dev = {name: encode(split, encoder.tokenizer, self.task_args) for name, split in task.dev.items()}
            return Subject(encoder, task, encode(task.train, encoder.tokenizer, self.task_args), dev)

        def ensure(seed: int, rate: float, removed: str | None) -> None:
            keys = {"model": encoder.label, "task": task.name, "seed": seed, "learning_rate": rate, "removed": removed}
            needs_ablation = "evaluation" in self.args.ablate and encoder.submodels and not removed
            if not any(run.get("scores_without") or not needs_ablation for run in self.results.find(**keys)):
                self._run(subject(), keys)

        for rate, seed in product(self.args.rates, self.args.seeds):
            ensure(seed, rate, None)
        if "finetuning" in self.args.ablate:
            for run, name in product(self._chosen(encoder, task), encoder.submodels):
                ensure(run["seed"], run["learning_rate"], name)
        if best := self.results.best_run(encoder.label, task.name):
            self._describe_best(encoder, task, best)
            self._predict(encoder, task)
        else:
            logger.warning(f"No run of {encoder.label} on {task.name} has a score, so none is saved.")

    def report(self, encoders: list[Encoder], tasks: list[Task]) -> None:
        chosen = {encoder.label: {task.name: self._chosen(encoder, task) for task in tasks} for encoder in encoders}
        table = score_table({task.name: self.results.tasks[task.name] for task in tasks}, chosen, self.args.rates)
        (self.folder / SCORES).write_text(table.markdown(), encoding="utf-8")
        logger.info(f"\n{table}")
        ablations = [
            Ablation.collect(self.results, chosen[encoder.label], encoder.submodels, when)
            for encoder, when in product(encoders, dict.fromkeys(self.args.ablate))
            if encoder.submodels
        ]
        if ablations:
            tables = [ablation.table() for ablation in ablations]
            (self.folder / ABLATION).write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
            plot_ablations(ablations, self.folder / CHART)
            logger.info("".join(f"\n{table}\n" for table in tables).rstrip())
        logger.info(f"\nThe results and the best models are in {self.folder}")

    def _chosen(self, encoder: Encoder, task: Task) -> list[Run]:
        return self.results.at_best_rate(encoder.label, task.name, self.args.rates, self.args.seeds)

    def _run(self, subject: Subject, keys: dict[str, Any]) -> None:
        trainer, measured = fine_tune(subject, self.args, keys["seed"], keys["learning_rate"], keys["removed"])
        self.results.add(keys, measured)
        if self.args.should_save:
            if self.results.best_run(keys["model"], keys["task"]) is self.results.runs[-1]:
                self._save(trainer, self.model_folder(subject.encoder, subject.task))
            self.results.write()
        trainer.accelerator.wait_for_everyone()
        without = f", without {keys['removed']}" if keys["removed"] else ""
        scores = ", ".join(f"{split} {mean_and_deviation([score])}" for split, score in measured["scores"].items())
        logger.info(f"{keys['model']}, seed {keys['seed']}, rate {keys['learning_rate']:g}{without}: {scores}")

    def _save(self, trainer: Trainer, folder: Path) -> None:
        with atomically(folder) as scratch:
            trainer.model.save_pretrained(scratch)
            trainer.processing_class.save_pretrained(scratch)
            remove(folder)

    def _describe_best(self, encoder: Encoder, task: Task, best: Run) -> None:
        folder, described = self.model_folder(encoder, task), self.results.tasks[task.name]
        if not (self.args.should_save and folder.exists()):
            return
        record = {
            "format_version": FINETUNING_FORMAT,
            "name": f"{encoder.label}-{task.name}",
            "task": task.name,
            **{name: described[name] for name in ("is_glue", "metric", "splits")},
            "is_pair": len(task.train.texts[0]) == 2,
            "is_untrained": encoder.variant == "untrained",
            "started_from": None if encoder.variant == "untrained" else public_name(encoder.source),
            "flags": self.results.settings | {"license": self.args.license, "base_model": self.args.base_model},
            "runs_compared": len(self.results.find(model=encoder.label, task=task.name, removed=None)),
            "run": best,
        }
        write_json(folder / FINETUNING_RECORD, record)
        write_model_card(folder)

    def _predict(self, encoder: Encoder, task: Task) -> None:
        folder = self.model_folder(encoder, task)
        for name, split in task.test.items():
            if not folder.exists():
                raise InputError(f"cannot predict: the best model is no longer in {folder}")
            model = AutoModelForSequenceClassification.from_pretrained(
                folder, trust_remote_code=self.args.trust_remote_code
            )
            collator = Collator(encoder.tokenizer, None)
            trainer = make_trainer(model, encoder.tokenizer, self.args.for_trainer(), data_collator=collator)
            predictions = predict(trainer, encode(split, encoder.tokenizer, self.task_args), not task.label_names)
            if predictions is None:
                raise InputError(f"{folder} gives outputs that are not finite on {split.source}")
            if self.args.should_save:
                write_predictions(self.folder / PREDICTIONS / encoder.label / f"{name}.tsv", task, predictions)
