"""A fine-tuning sweep from start to end: check, run what is not yet done, keep the best models, predict, report."""

import logging
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, count, product
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import PreTrainedModel

from base_dacbert.checkpoints.contents import MODEL_FILES, read_json, weights_digest
from base_dacbert.checkpoints.finetuning_records import (
    FINETUNING_RECORD,
    SWEEP_RECORD,
    FinetuningRecord,
    Run,
    RunKey,
    Scores,
    SplitFacts,
    SweepRecord,
    TaskFacts,
    key_of,
    mean_score,
)
from base_dacbert.encoder import unknown_token_warnings
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.output_folder import MODEL_COPY, SWEEP, OutputFolder, remove_empty
from base_dacbert.files.storage import checksum, copy_into, write_json
from base_dacbert.pooling import SETTINGS_FILE, sentence_files
from inference_dacbert.inputs import PAIR, Needs, Source
from inference_dacbert.predict import PredictArguments, Predictor
from model_cards.cards import own_record, write_model_card
from model_cards.publish import Shareable, push
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.delimited import OtherWidth, fold
from tasks_dacbert.kinds import KINDS, name_of
from tasks_dacbert.task import OWN_TASK, Kind, RowMaker, Split, Task
from training_dacbert.saved_models import list_if_unlisted, remove_model

from .arguments import FinetuningArguments, OwnTaskArguments, suited
from .assessment import Assessment, labelled_test
from .diagnosis import never_predicted, write_diagnosis
from .reports import Ablation, as_error, baseline_name, held_back_table, mean_and_deviation, plot_ablations, score_table
from .run import Candidate, Subject, find_candidates, fine_tune

logger = logging.getLogger(__name__)

MODELS, PREDICTIONS, SCORES, ABLATION, CHART = "models", "predictions", "results.md", "ablation.md", "ablation.png"
DIAGNOSES = "reports"
REPORTS = (SCORES, ABLATION, CHART)


def run_sweep(task_args: OwnTaskArguments, args: FinetuningArguments) -> dict[Path, list[Run]]:
    """For each model and task, the folder of its best run, and its runs at the best learning rate."""
    folder = OutputFolder(args.output_dir, SWEEP)
    check_writable(folder.path)
    whole_tasks = task_args.load_tasks(args.do_predict)
    tasks = [task.sample(task_args.max_train_samples, task_args.max_eval_samples) for task in whole_tasks]
    for task in tasks:
        for split in task.dev.values():
            task.kind.check(split)
    tests = {task.name: _test_sources(task, task_args) for task in tasks}
    test = labelled_test(tasks[0], task_args.test_file) if args.diagnose else None
    candidates = find_candidates(args, task_args, tasks[0].kind)
    if args.push_to_hub and len(candidates) * len(tasks) > 1:
        raise InputError("--push_to_hub takes one model and one task. After a larger sweep, use `dacbert push`")
    repo = args.repo(folder.path) if args.push_to_hub and args.should_save else None

    with folder.locked(args.should_save):
        inputs = [
            *(one.encoder.name for one in candidates),
            *(source.name for of in tests.values() for source in of.values()),
        ]
        inputs += [split.source for task in tasks for split in (task.train, *task.dev.values())]
        stored, replaced = _open_folder(folder.path, inputs, args.overwrite_output_dir)
        candidates = [_under_stored_name(candidate, stored, candidates) for candidate in candidates]
        results = SweepRecord(
            settings=args.settings(task_args),
            models={candidate.label: candidate.describe() for candidate in candidates},
            tasks={task.name: describe_task(whole, task) for whole, task in zip(whole_tasks, tasks, strict=True)},
            runs=[],
        )
        if stored:
            for task in tasks:
                if (facts := stored.tasks.get(task.name)) and task.fingerprint(facts.metric) == facts.fingerprint:
                    stored.change_metric(task.name, results.tasks[task.name])
            results.take_over(stored, folder.path)
        if repo:
            repo.log_in(args.license)
            repo.create()
        if args.should_save:
            if replaced:
                _remove_sweep(folder, replaced)
            results.write(folder.path / SWEEP_RECORD)
        entries = {
            (candidate.label, task.name): Entry(candidate, task, task_args, args, results, folder)
            for task, candidate in product(tasks, candidates)
        }
        warnings = [warning for entry in entries.values() for warning in entry.unknown_token_warnings()]
        for warning in warnings:
            logger.warning(warning)
        for entry in entries.values():
            entry.complete()
        if args.should_save:
            _copy_the_only_model(folder.path)
            _report(folder, results, list(entries.values()), args, warnings, test)
            for entry in entries.values():  # last, so that no other process has to wait for it
                entry.predict(tests[entry.task.name])
            logger.info(f"\nThe results and the best models are in {folder.path}")
    if repo:
        push(Shareable.find(next(iter(entries.values())).model_folder), repo, args)
    return {entry.model_folder: entry.chosen() for entry in entries.values()}


def describe_task(whole: Task, used: Task) -> TaskFacts:
    splits = {"train": (whole.train, used.train)} | {name: (split, used.dev[name]) for name, split in whole.dev.items()}
    full_sizes = whole.published_sizes or {name: len(split) for name, (split, _) in splits.items()}
    kind, majority = used.kind, {name: (dev, used.kind.majority(used.train, dev)) for name, dev in used.dev.items()}
    return TaskFacts(
        fingerprint=used.fingerprint(),
        is_glue=whole.published_sizes is not None,
        metric=kind.metric,
        label_names=list(kind.labels),
        splits={
            name: SplitFacts(rows=len(kept), rows_read=len(read), is_subset=len(kept) < full_sizes[name])
            for name, (read, kept) in splits.items()
        },
        majority={name: kind.score(*pair) for name, pair in majority.items()},
        majority_errors={name: error for name, pair in majority.items() if (error := kind.error(*pair)) is not None},
        dev_file=Path(used.dev[OWN_TASK].source).name if OWN_TASK in used.dev else None,
    )


def _is_pair(task: Task) -> bool:
    return not task.kind.HAS_WORDS and len(task.kind.strings(task.train.texts[0])) == len(PAIR)


def _test_sources(task: Task, args: OwnTaskArguments) -> dict[str, Source]:
    """As `predict` reads them, by the name of their dev set. They are checked now, and not after the training."""
    needs = Needs(type(task.kind), _is_pair(task), tuple(args.text_column_names), is_test_file=True)
    flags = PredictArguments(model_name_or_path="the best one", encoding=args.encoding, header_line=args.header_line)
    if not args.test_file:
        rows = {
            name: [dict(zip(PAIR, texts, strict=False)) for texts in split.texts] for name, split in task.test.items()
        }
        return {name: Source(flags, needs, of_split) for name, of_split in rows.items()}
    flags = replace(flags, input_file=[args.test_file], column_names=args.column_names)
    try:
        return {OWN_TASK: Source(flags, needs)}
    except OtherWidth:  # a file without a header may also be without the column of labels
        names = [name for name in args.column_names if fold([name]) != fold([args.label_column_name or "label"])]
        return {OWN_TASK: Source(replace(flags, column_names=names), needs)}


def _open_folder(folder: Path, inputs: list[str], overwrite: bool) -> tuple[SweepRecord | None, SweepRecord | None]:
    """The results to go on from, or else those to delete first. Changes nothing."""
    stored = SweepRecord.read_if_there(folder / SWEEP_RECORD)
    in_the_way = [name for name in (MODELS, PREDICTIONS, *REPORTS) if (folder / name).exists()]
    if stored is None and in_the_way:
        raise InputError(f"{folder} already holds {in_the_way[0]}, which no sweep wrote. Choose another --output_dir")
    if not (stored and overwrite):
        return stored, None
    for source, part, label in product(inputs, (MODELS, PREDICTIONS, DIAGNOSES), stored.models):
        if Path(source).resolve().is_relative_to((folder / part / label).resolve()):
            raise InputError(f"--overwrite_output_dir would delete {source}. Choose another --output_dir")
    return None, stored


def _remove_sweep(folder: OutputFolder, stored: SweepRecord) -> None:
    """Reports and predictions that the first release wrote are in no list, and so are set aside."""
    folder.set_changed_aside()
    folder.clear()
    for name in REPORTS:
        folder.withdraw(folder.path / name)
    for label, (task, facts) in product(stored.models, stored.tasks.items()):
        model = folder.path / MODELS / label / task
        if (model / FINETUNING_RECORD).exists() or OutputFolder(model).listed() is not None:
            remove_model(model, FINETUNING_RECORD)
            remove_empty(model.parent)
        for split, kind in product(facts.majority, KINDS.values()):
            folder.withdraw(folder.path / _predictions_path(label, kind, split))


def _copy_the_only_model(folder: Path) -> None:
    """To the top, where `from_pretrained` looks, unless that is a checkpoint's folder too."""
    if OutputFolder(folder).listed() is not None:
        return
    (copy := OutputFolder(folder, MODEL_COPY)).set_changed_aside()
    copy.clear()
    records = folder.glob(f"{MODELS}/*/*/{FINETUNING_RECORD}")
    if len(models := [path.parent for path in records if not FinetuningRecord.read(path).is_untrained]) == 1:
        files = {Path(path.name): path for path in models[0].iterdir() if MODEL_FILES.fullmatch(path.name)}
        files |= sentence_files(str(models[0]))
        if not any((folder / name).exists() for name in files):
            with copy.adding() as scratch:
                copy_into(scratch, files)


def _predictions_path(label: str, kind: type[Kind], dev_set: str) -> Path:
    return Path(PREDICTIONS, label, f"{dev_set}{kind.CONLL_SUFFIX or '.tsv'}")


def _under_stored_name(candidate: Candidate, stored: SweepRecord | None, candidates: list[Candidate]) -> Candidate:
    """Names depend on the other models in the command, so the same weights may have runs under another."""
    models = stored.models if stored else {}
    for label in sorted(models.keys() - {other.label for other in candidates}):
        if candidate.label not in models and models[label] == candidate.describe():
            return replace(candidate, label=label)
    return candidate


@dataclass
class Entry:
    """A model on a task: its runs, and the folder of the best. That folder's record is written last."""

    candidate: Candidate
    task: Task
    task_args: OwnTaskArguments
    args: FinetuningArguments
    results: SweepRecord
    folder: OutputFolder

    def __post_init__(self) -> None:
        self.names = self.candidate.label, self.task.name
        self.model_folder = self.folder.path.joinpath(MODELS, *self.names)
        self.rates = self.args.rates_for(self.candidate.encoder.config.hidden_size)
        self.encoders_length = self.candidate.encoder.usual_length  # before its tokenizer gets the task's
        self.maker: RowMaker = self.candidate.row_maker(self.task, self.results.settings.max_seq_length)
        self.settings = suited(self.results.settings, self.task, self.maker.max_length)

    def unknown_token_warnings(self) -> list[str]:
        def text_of(text: object) -> str:
            return " ".join(self.task.kind.strings(text))

        splits = {split.source: split.texts for split in (self.task.train, *self.task.dev.values())}
        tokenizer, label = self.candidate.tokenizer, self.candidate.label
        return [one for split in splits.items() for one in unknown_token_warnings(tokenizer, label, *split, text_of)]

    def chosen(self) -> list[Run]:
        return self.results.at_best_rate(*self.names, self.rates, self.args.seeds)

    def complete(self) -> None:
        """Do the runs that are missing."""
        subject = cache(lambda: Subject(self.candidate, self.task, self.maker, self.task_args))

        def ensure(seed: int, rate: float, removed: str | None) -> None:
            key = RunKey(
                model=self.candidate.label, task=self.task.name, seed=seed, learning_rate=rate, removed=removed
            )
            needs_ablation = "evaluation" in self.args.ablate and self.candidate.submodels and not removed
            if not (done := self.results.find(key)) or (needs_ablation and not done.scores_without):
                self._run(subject(), key)

        for rate, seed in product(self.rates, self.args.seeds):
            ensure(seed, rate, None)
        if "finetuning" in self.args.ablate:
            for run, name in product(self.chosen(), self.candidate.submodels):
                ensure(run.seed, run.learning_rate, name)
        if (best := self.results.best_run(*self.names)) and self._beats_the_saved(best):  # its folder has been deleted
            self._run(subject(), key_of(best))
        if not (saved := self._saved_run()):
            logger.warning(
                f"No run of {self.candidate.label} on {self.task.train.source} has a score, so none is saved."
            )
        elif self.args.should_save:
            self._describe(saved)

    @property
    def _predict_flags(self) -> PredictArguments:
        shared: dict[str, Any] = {"use_cpu": self.args.use_cpu, "trust_remote_code": self.args.trust_remote_code}
        return PredictArguments(model_name_or_path=str(self.model_folder), **shared)

    def diagnose(self) -> Assessment | None:
        """Writes the saved model's report."""
        if not (self.args.diagnose and OWN_TASK in self.task.dev and (run := self._saved_run())):
            return None
        assessment, path = Assessment(self.candidate, self.task, self._predict_flags), Path(DIAGNOSES, run.model)
        with self.folder.adding() as scratch:
            write_diagnosis(scratch / path, run, assessment.outcomes)
        return assessment

    def predict(self, tests: dict[str, Source]) -> None:
        if not (tests and self._saved_run()):
            return
        for name, source in tests.items():
            predictor, kept = Predictor(self._predict_flags), list(source.columns) if self.task_args.test_file else []
            path = _predictions_path(self.candidate.label, type(self.task.kind), name)
            with self.folder.adding() as scratch:
                (scratch / path).parent.mkdir(parents=True)
                self.task.kind.write_test(scratch / path, predictor.answers(source), kept)
                if self.task_args.test_file:
                    free = self._beside_other_predictions(path, checksum(scratch / path), Path(source.name))
                    (scratch / path).rename(scratch / free)
                    logger.info(f"The predictions for {source.name} are in {self.folder.path / free}")

    def _run(self, subject: Subject, key: RunKey) -> None:
        model, run = fine_tune(subject, self.args, self.settings, key)
        self.results.add(run)
        if self.args.should_save:
            if self._beats_the_saved(run):
                self._save(model, run)
            self.results.write(self.folder.path / SWEEP_RECORD)
        PartialState().wait_for_everyone()
        facts, without = self.results.tasks[run.task], f", without {run.removed}" if run.removed else ""
        shown = [
            f"{name if facts.is_glue else facts.metric} {mean_and_deviation([s])}" for name, s in run.scores.items()
        ]
        shown += [f"mean absolute error {as_error(error)}" for error in run.errors.values()]
        logger.info(f"{run.model}, seed {run.seed}, rate {run.learning_rate:g}{without}: {', '.join(shown)}")

    def _saved_run(self) -> Run | None:
        record = own_record(self.model_folder, weights_digest(self.model_folder))
        if not isinstance(record, FinetuningRecord):
            return None
        is_rescored = record.metric != self.task.kind.metric
        return (is_rescored and self.results.find(key_of(record.run))) or record.run

    def _beats_the_saved(self, run: Run) -> bool:
        if run.removed or (score := mean_score([run])) is None:
            return False
        saved = self._saved_run()
        return saved is None or score > (mean_score([saved]) or 0)

    def _save(self, model: PreTrainedModel, run: Run) -> None:
        """The predictions of the model that it replaces go, for every test file, and so does its report."""
        for path in set(self.folder.path.joinpath(DIAGNOSES, run.model).glob("*")) & self.folder.present().keys():
            self.folder.withdraw(path)
        for name in self.task.dev:
            usual = self.folder.path / _predictions_path(self.candidate.label, type(self.task.kind), name)
            for path in (usual, *set(usual.parent.glob(f"{usual.stem}-*")) & self.folder.present().keys()):
                self.folder.withdraw(path)
        if self._saved_run():
            list_if_unlisted(self.model_folder)
        with OutputFolder(self.model_folder).adding() as scratch:
            model.save_pretrained(scratch)
            self.candidate.tokenizer.save_pretrained(scratch)
            is_whole = self.candidate.variant == "pretrained" and not self.task.kind.HAS_WORDS
            if is_whole and (files := sentence_files(self.candidate.encoder.name)):
                copy_into(scratch, files)
                settings = read_json(path) if (path := scratch / SETTINGS_FILE).exists() else {}
                write_json(path, settings | {"max_seq_length": self.encoders_length})
        self._describe(run)

    def _describe(self, run: Run) -> None:
        is_untrained, path = self.candidate.variant == "untrained", self.model_folder / FINETUNING_RECORD
        flags = self.settings.model_copy()
        flags.license, flags.base_model = self.args.license, None if is_untrained else self.args.base_model
        if earlier := FinetuningRecord.read_if_there(path):  # a later command need not repeat these
            flags.license = flags.license or earlier.flags.license
            flags.base_model = flags.base_model or earlier.flags.base_model
        record = FinetuningRecord(
            weights=weights_digest(self.model_folder),
            name="-".join(self.names),
            task=self.task.name,
            kind=name_of(self.task.kind),
            **self.results.tasks[self.task.name].model_dump(include={"is_glue", "metric", "splits"}),
            is_pair=_is_pair(self.task),
            text_column_names=tuple(self.task_args.text_column_names),
            is_untrained=is_untrained,
            started_from=None if is_untrained else public_name(self.candidate.encoder.name),
            flags=flags,
            runs_compared=len(self.results.whole_runs(*self.names)),
            run=run,
        )
        record.write(path)
        write_model_card(self.model_folder, record.weights)

    def _beside_other_predictions(self, usual: Path, content: str, test_file: Path) -> Path:
        """The usual path, unless it holds other predictions. The model is the same, so those are for another file."""
        named, saved = f"{usual.stem}-{test_file.name.partition('.')[0]}", self.folder.present()
        paths = map(usual.with_stem, chain([usual.stem, named], (f"{named}-{number}" for number in count(2))))
        return next(path for path in paths if saved.get(self.folder.path / path, content) == content)


def _report(
    folder: OutputFolder,
    results: SweepRecord,
    entries: list[Entry],
    args: FinetuningArguments,
    warnings: list[str],
    test: Split | None,
) -> None:
    baselines, on_test = dict[str, Scores](), dict[str, Scores]()
    for entry in entries:
        if assessment := entry.diagnose():
            label = entry.candidate.label
            baselines |= {label: scores} if (scores := assessment.of_baseline(entry.task.dev[OWN_TASK])) else {}
            if test:
                on_test |= {baseline_name(label): scores} if (scores := assessment.of_baseline(test)) else {}
                on_test[label] = assessment.of_model(test)
            if missed := never_predicted(assessment.outcomes):
                warnings.append(f"{label} never predicts {', '.join(missed):.200} on the dev rows.")
    candidates = {entry.candidate.label: entry.candidate for entry in entries}
    chosen = {label: {e.task.name: e.chosen() for e in entries if e.candidate.label == label} for label in candidates}
    tasks = {entry.task.name: results.tasks[entry.task.name] for entry in entries}
    tables = [score_table(tasks, chosen, args.rates, baselines)]
    tables[0].notes.extend(warnings)
    if test and on_test:
        tables.append(held_back_table(Path(test.source).name, tasks[OWN_TASK].metric, on_test))
    ablations = [
        Ablation.collect(results, chosen[label], candidates[label].submodels, when)
        for label, when in product(candidates, dict.fromkeys(args.ablate))
        if candidates[label].submodels
    ]
    logger.info("\n" + "\n\n".join(map(str, [*tables, *map(Ablation.table, ablations)])))
    with folder.adding() as scratch:
        (scratch / SCORES).write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
        if ablations:
            (scratch / ABLATION).write_text("\n".join(one.table().markdown() for one in ablations), encoding="utf-8")
            plot_ablations(ablations, scratch / CHART)
