"""Score an arm's model in each way that the plan asks for, and fingerprint the files that a result depends on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.minimal_pairs import OVERALL, BlimpArguments, run_blimp
from analysis.probe_study import ProbeArguments, split_treebank, study_probes
from analysis.trees import Options
from base_dacbert.checkpoints.finetuning_records import SWEEP_RECORD, SweepRecord
from base_dacbert.files.storage import digest, remembered_checksum
from base_dacbert.settings import from_flags, make_settings
from dacbert.commands import COMMANDS
from preprocessing.corpus.sources import find_sources
from preprocessing.rows.prepared import read_record
from training_dacbert.finetuning.sweep import run_sweep
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.settings import read_recipe

from .plan import Plan, Words, portable
from .report import BLIMP, Contents

# The paper's, unless the plan has its own. A comparison's stored results must not move with `finetune`'s defaults.
PROTOCOL = {"num_train_epochs": 5, "head_learning_rate": 0, "train_sampling_strategy": "random"}
PROTOCOL |= {"keep_best_epoch": False, "balance_classes": False, "diagnose": False}


@dataclass
class Scores:
    values: dict[str, float | None] = field(default_factory=dict)
    subsets: list[str] = field(default_factory=list)  # the names of those whose data was cut to a sample

    def add(self, name: str, value: float | None, is_subset: bool) -> None:
        self.values[name] = value
        if is_subset:
            self.subsets.append(name)


def score_model(plan: Plan, model: Path, seed: int) -> Scores:
    """The fine-tuned models are kept beside `model`."""
    scores = Scores()
    if plan.blimp is not None:
        scores.add(BLIMP, run_blimp(_blimp(plan.blimp, model)).loc[OVERALL].item(), "max_pairs" in plan.blimp)
    if plan.probe is not None:
        study = study_probes(*_probe(plan.probe, model))
        for row in study.best[study.best["model"].isin(study.models)].itertuples():
            scores.add(f"{row.probe.upper()} on {row.treebank}", row.score, is_subset=False)
    for name, task_args, args in _sweeps(plan, model, seed):
        run_sweep(task_args, args)
        _add_sweep(scores, Path(args.output_dir), seed, name)
    return scores


def read_contents(plan: Plan, settings: Settings) -> Contents:
    """It reads all flags and data of the scoring, so that none fails after the training. `settings` are any arm's."""
    contents, model = {}, Path(settings.training.output_dir)
    if settings.recipe:
        contents["recipe"] = digest(portable("pretrain", read_recipe(settings.recipe)))
    if text := _local_text(settings):
        contents["text"] = digest(text)
    if plan.blimp is not None:
        contents["blimp"] = digest(_blimp(plan.blimp, model).load_pairs())
    if plan.probe is not None:
        args, options = _probe(plan.probe, model)
        treebanks = options.reader().read(args.treebank, needs_trees=True)
        splits = [split_treebank(treebank, args.max_train_samples, args.max_eval_samples) for treebank in treebanks]
        contents["probe"] = digest([sentence.words for split in splits for sentence in split.sentences])
    for name, args, _ in _sweeps(plan, model, seed=0):
        tasks = [task.sample(args.max_train_samples, args.max_eval_samples) for task in args.load_tasks(False)]
        for task in tasks:
            for split in task.dev.values():
                task.kind.check(split)
        contents[f"finetune, {name}" if name else "glue"] = digest({task.name: task.fingerprint() for task in tasks})
    return contents


def _blimp(flags: Words, model: Path) -> BlimpArguments:
    return from_flags(BlimpArguments, flags | {"model_name_or_path": model})


def _probe(flags: Words, model: Path) -> tuple[Any, ...]:
    ours = {"model_name_or_path": model, "output_dir": "", "last_only": True, "no_control": True}
    return make_settings([ProbeArguments, Options], flags | ours)


def _sweeps(plan: Plan, model: Path, seed: int) -> Iterator[tuple[Any, ...]]:
    """Each task's name, which GLUE lacks, and its settings."""
    of_glue = {} if plan.glue is None else {"": plan.glue}
    for name, flags in (of_glue | plan.finetune).items():
        command = "finetune" if name else "glue"
        ours = {"model_name_or_path": model, "output_dir": model.parent / command / name, "seed": seed}
        yield name, *make_settings(COMMANDS[command].flag_classes(), PROTOCOL | flags | ours)


def _add_sweep(scores: Scores, folder: Path, seed: int, name: str) -> None:
    """Each dev set's score, under its own name or under the task's with its metric."""
    results = SweepRecord.read(folder / SWEEP_RECORD)
    rates = list(dict.fromkeys(run.learning_rate for run in results.runs))
    for task, facts in results.tasks.items():
        (run,) = results.at_best_rate(results.runs[0].model, task, rates, [seed])
        is_subset = any(split.is_subset for split in facts.splits.values())
        for dev_set, value in run.scores.items():
            scores.add(f"{name} ({facts.metric})" if name else dev_set, value, is_subset)


def _local_text(settings: Settings) -> list[str]:
    if settings.training.prepared_dir:
        folder = Path(settings.training.prepared_dir).expanduser()
        return [read_record(folder).fingerprint] if folder.exists() else []
    data, marks = settings.data, {"train_file": "", "validation_file": "held out: "}
    return [
        mark + remembered_checksum(source.place)
        for flag, mark in marks.items()
        for source in find_sources(getattr(data, flag), [], data, data.cache_path, flag=flag)
        if isinstance(source.place, Path)
    ]
