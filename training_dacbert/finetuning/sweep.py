"""A fine-tuning sweep from start to end: check, run what is not yet done, keep the best models, report."""

import dataclasses
import logging
from functools import cache, partial
from itertools import chain, count, product
from pathlib import Path

from base_dacbert.checkpoints.finetuning_records import (
    FINETUNING_RECORD,
    SWEEP_RECORD,
    FinetuningRecord,
    Run,
    RunKey,
    SweepRecord,
)
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.locking import only_run_in
from base_dacbert.files.saved_files import SWEEP_FILES, read_list, remove_empty, remove_saved, saving_into, withdraw
from base_dacbert.files.storage import checksum
from base_dacbert.unknown_tokens import unknown_token_warnings
from model_cards.upload.publish import push
from model_cards.upload.shareable import Shareable
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.tasks.task import Split
from training_dacbert.finetuning.reports.ablation import Ablation, plot_ablations
from training_dacbert.finetuning.reports.score_table import mean_and_deviation, score_table
from training_dacbert.saved_models import remove_model

from .arguments import FinetuningArguments, TaskArguments
from .best_model import BestModel
from .encoders import Encoder, find_encoders
from .kinds.kind import TaskKind
from .results import Results, describe_task, key_of
from .single_run import Subject, fine_tune, make_trainer, predict
from .task_sources import KINDS, GlueArguments, OwnTaskArguments

logger = logging.getLogger(__name__)

MODELS, PREDICTIONS, SCORES, ABLATION, CHART = "models", "predictions", "results.md", "ablation.md", "ablation.png"
REPORTS = (SCORES, ABLATION, CHART)


def run_sweep(task_args: GlueArguments | OwnTaskArguments, args: FinetuningArguments) -> dict[Path, list[Run]]:
    """For each model and task, the folder of its best run, and its runs at the best learning rate."""
    folder = Path(args.output_dir)
    check_writable(folder)
    whole_tasks = task_args.load_tasks(args.do_predict)
    tasks = [task.sample(task_args.max_train_samples, task_args.max_eval_samples) for task in whole_tasks]
    for task in tasks:
        task.check()
    encoders = find_encoders(args, task_args, tasks[0].HAS_WORDS)
    for encoder in encoders:  # damaged weights fail now, and not hours later or after a deletion
        tasks[0].new_model(encoder)
    if args.push_to_hub and len(encoders) * len(tasks) > 1:
        raise InputError("--push_to_hub takes one model and one task. After a larger sweep, use `dacbert push`")
    repo = args.repo(folder) if args.push_to_hub and args.should_save else None

    with only_run_in(folder, args.should_save):
        stored, replaced = _open_folder(folder, encoders, tasks, args.overwrite_output_dir)
        encoders = [_under_stored_name(encoder, stored, encoders) for encoder in encoders]
        results = Results(
            settings=args.settings(task_args),
            models={encoder.label: encoder.describe() for encoder in encoders},
            tasks={task.name: describe_task(whole, task) for whole, task in zip(whole_tasks, tasks, strict=True)},
            runs=[],
        )
        if stored:
            results.take_over(stored, folder)
        if repo:
            repo.log_in(args.license)
            repo.create()
        if args.should_save:
            if replaced:
                _remove_sweep(folder, replaced)
            results.write(folder / SWEEP_RECORD)
        warnings = [warning for task, encoder in product(tasks, encoders) for warning in _unknown_tokens(task, encoder)]
        for warning in warnings:
            logger.warning(warning)
        sweep = Sweep(task_args, args, results)
        for task, encoder in product(tasks, encoders):
            sweep.complete(encoder, task)
        if args.should_save:
            sweep.report(encoders, tasks, warnings)
    if repo:
        push(Shareable.find(sweep.best_model(encoders[0], tasks[0]).folder), repo, args)
    return {sweep.best_model(*pair).folder: sweep.chosen(*pair) for pair in product(encoders, tasks)}


def _splits(task: TaskKind) -> list[Split]:
    return [task.train, *task.dev.values(), *task.test.values()]


def _unknown_tokens(task: TaskKind, encoder: Encoder) -> list[str]:
    splits = {split.source: split.texts for split in _splits(task)}
    return [
        warning
        for source, texts in splits.items()
        for warning in unknown_token_warnings(
            encoder.tokenizer, encoder.label, source, texts, lambda text: " ".join(task.words(text))
        )
    ]


def _open_folder(
    folder: Path, encoders: list[Encoder], tasks: list[TaskKind], overwrite: bool
) -> tuple[SweepRecord | None, SweepRecord | None]:
    """The results to go on from, or else those to delete first. Changes nothing."""
    stored = SweepRecord.read_if_there(folder / SWEEP_RECORD)
    if stored is None and (
        in_the_way := [name for name in (MODELS, PREDICTIONS, *REPORTS) if (folder / name).exists()]
    ):
        raise InputError(f"{folder} already holds {in_the_way[0]}, which no sweep wrote. Choose another --output_dir")
    if not (stored and overwrite):
        return stored, None
    doomed = [folder / kind / label for kind in (MODELS, PREDICTIONS) for label in stored.models]
    inputs = [encoder.source for encoder in encoders] + [split.source for task in tasks for split in _splits(task)]
    for source, path in product(inputs, doomed):
        if Path(source).resolve().is_relative_to(path.resolve()):
            raise InputError(f"--overwrite_output_dir would delete {source}. Choose another --output_dir")
    return None, stored


def _remove_sweep(folder: Path, stored: SweepRecord) -> None:
    """Reports and predictions that the first release wrote are in no list, and so are set aside."""
    remove_saved(folder, SWEEP_FILES)
    for name in REPORTS:
        withdraw(folder / name, folder, SWEEP_FILES)
    for label, (task, facts) in product(stored.models, stored.tasks.items()):
        model = folder / MODELS / label / task
        if (model / FINETUNING_RECORD).exists() or read_list(model):
            remove_model(model, FINETUNING_RECORD)
            remove_empty(model.parent)
        for split, kind in product(facts.majority, KINDS.values()):
            withdraw(folder / PREDICTIONS / label / f"{split}{kind.PREDICTIONS_SUFFIX}", folder, SWEEP_FILES)


def _under_stored_name(encoder: Encoder, stored: SweepRecord | None, encoders: list[Encoder]) -> Encoder:
    """Names depend on the other models in the command, so the same weights may have runs under another."""
    models = stored.models if stored else {}
    for label in sorted(models.keys() - {other.label for other in encoders}):
        if encoder.label not in models and models[label] == encoder.describe():
            return dataclasses.replace(encoder, label=label)
    return encoder


class Sweep:
    def __init__(self, task_args: TaskArguments, args: FinetuningArguments, results: Results) -> None:
        self.task_args, self.args, self.results, self.folder = task_args, args, results, Path(args.output_dir)

    def best_model(self, encoder: Encoder, task: TaskKind) -> BestModel:
        is_untrained, facts = encoder.variant == "untrained", self.results.tasks[task.name]
        of_card = {"license": self.args.license, "base_model": None if is_untrained else self.args.base_model}
        record_of = partial(
            FinetuningRecord,
            name=f"{encoder.label}-{task.name}",
            task=task.name,
            **facts.model_dump(include={"is_glue", "metric", "splits"}),
            is_pair=task.is_pair,
            text_column_names=tuple(self.task_args.text_column_names),
            is_untrained=is_untrained,
            started_from=None if is_untrained else public_name(encoder.source),
            flags=self.results.settings.model_copy(update=of_card),
            runs_compared=len(self.results.whole_runs(encoder.label, task.name)),
        )
        return BestModel(self.folder / MODELS / encoder.label / task.name, record_of)

    def complete(self, encoder: Encoder, task: TaskKind) -> None:
        """Do the runs of this model and task that are missing."""

        @cache
        def subject() -> Subject:
            dev = {name: task.encode(split, encoder, self.task_args) for name, split in task.dev.items()}
            return Subject(encoder, task, task.encode(task.train, encoder, self.task_args), dev)

        def ensure(seed: int, rate: float, removed: str | None) -> None:
            key = RunKey(model=encoder.label, task=task.name, seed=seed, learning_rate=rate, removed=removed)
            needs_ablation = "evaluation" in self.args.ablate and encoder.submodels and not removed
            if not (done := self.results.find(key)) or (needs_ablation and not done.scores_without):
                self._run(subject(), key)

        for rate, seed in product(self._rates(encoder), self.args.seeds):
            ensure(seed, rate, None)
        if "finetuning" in self.args.ablate:
            for run, name in product(self.chosen(encoder, task), encoder.submodels):
                ensure(run.seed, run.learning_rate, name)
        best, kept = self.results.best_run(encoder.label, task.name), self.best_model(encoder, task)
        if best and kept.is_beaten_by(best):  # its folder has been deleted
            self._run(subject(), key_of(best))
        if saved := kept.saved_run():
            if self.args.should_save:
                kept.describe(saved)
            self._predict(encoder, task, kept.folder)
        else:
            logger.warning(f"No run of {encoder.label} on {task.name} has a score, so none is saved.")

    def report(self, encoders: list[Encoder], tasks: list[TaskKind], warnings: list[str]) -> None:
        chosen = {encoder.label: {task.name: self.chosen(encoder, task) for task in tasks} for encoder in encoders}
        table = score_table({task.name: self.results.tasks[task.name] for task in tasks}, chosen, self.args.rates)
        table.notes.extend(warnings)
        logger.info(f"\n{table}")
        with saving_into(self.folder, SWEEP_FILES) as scratch:
            (scratch / SCORES).write_text(table.markdown(), encoding="utf-8")
        ablations = [
            Ablation.collect(self.results, chosen[encoder.label], encoder.submodels, when)
            for encoder, when in product(encoders, dict.fromkeys(self.args.ablate))
            if encoder.submodels
        ]
        if ablations:
            tables = [ablation.table() for ablation in ablations]
            with saving_into(self.folder, SWEEP_FILES) as scratch:
                (scratch / ABLATION).write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
                plot_ablations(ablations, scratch / CHART)
            logger.info("".join(f"\n{table}\n" for table in tables).rstrip())
        logger.info(f"\nThe results and the best models are in {self.folder}")

    def _rates(self, encoder: Encoder) -> list[float]:
        return self.args.rates_for(encoder.config.hidden_size)

    def chosen(self, encoder: Encoder, task: TaskKind) -> list[Run]:
        return self.results.at_best_rate(encoder.label, task.name, self._rates(encoder), self.args.seeds)

    def _run(self, subject: Subject, key: RunKey) -> None:
        trainer, run = fine_tune(subject, self.args, key)
        self.results.add(run)
        encoder, task = subject.encoder, subject.task
        if self.args.should_save:
            if (kept := self.best_model(encoder, task)).is_beaten_by(run):
                for name in task.dev:  # a test split has its dev split's name
                    self._withdraw_predictions(_predictions_path(encoder, task, name))
                kept.save(trainer, run)
            self.results.write(self.folder / SWEEP_RECORD)
        trainer.accelerator.wait_for_everyone()
        without = f", without {run.removed}" if run.removed else ""
        scores = ", ".join(f"{split} {mean_and_deviation([score])}" for split, score in run.scores.items())
        logger.info(f"{run.model}, seed {run.seed}, rate {run.learning_rate:g}{without}: {scores}")

    def _predict(self, encoder: Encoder, task: TaskKind, folder: Path) -> None:
        for name, split in task.test.items():
            model = task.HEAD.from_pretrained(folder, trust_remote_code=self.args.trust_remote_code)
            collator = task.collator(encoder.tokenizer, None)
            trainer = make_trainer(model, task, encoder.tokenizer, self.args.for_trainer(), data_collator=collator)
            predictions = predict(trainer, task, split, task.encode(split, encoder, self.task_args))
            if predictions is None:
                raise InputError(f"{folder} gives outputs that are not finite on {split.source}")
            if self.args.should_save:
                with saving_into(self.folder, SWEEP_FILES) as scratch:
                    path = _predictions_path(encoder, task, name)
                    task.write_predictions(scratch / path, split, predictions)
                    if self.task_args.test_file:
                        free = self._beside_other_predictions(path, checksum(scratch / path), Path(split.source))
                        (scratch / path).rename(scratch / free)
                        logger.info(f"The predictions for {split.source} are in {self.folder / free}")

    def _beside_other_predictions(self, usual: Path, content: str, test_file: Path) -> Path:
        """The usual path, unless it holds other predictions. The model is the same, so those are for another file."""
        named = f"{usual.stem}-{test_file.name.partition('.')[0]}"
        stems = chain([usual.stem, named], (f"{named}-{number}" for number in count(2)))
        saved = _saved_files(self.folder)
        return next(path for path in map(usual.with_stem, stems) if saved.get(self.folder / path, content) == content)

    def _withdraw_predictions(self, usual: Path) -> None:
        """Those of every test file."""
        of_others = set((self.folder / usual.parent).glob(f"{usual.stem}-*")) & _saved_files(self.folder).keys()
        for path in (self.folder / usual, *of_others):
            withdraw(path, self.folder, SWEEP_FILES)


def _saved_files(folder: Path) -> dict[Path, str]:
    listed = read_list(folder, SWEEP_FILES)
    return listed.present(folder) if listed else {}


def _predictions_path(encoder: Encoder, task: TaskKind, split: str) -> Path:
    return Path(PREDICTIONS, encoder.label, f"{split}{task.PREDICTIONS_SUFFIX}")
