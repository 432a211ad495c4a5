"""Fingerprints of what a plan's files hold. A name or a path stays the same when its file is edited."""

from pathlib import Path

from analysis.probes.splits import split_treebank
from base_dacbert.checkpoints.finetuning_records import SWEEP_RECORD, SweepRecord
from base_dacbert.files.storage import digest, remembered_checksum
from base_dacbert.flags.yaml_files import as_arguments
from dacbert.commands import blimp, probe
from dacbert.comparison.plan import Plan, portable
from dacbert.comparison.results import Contents
from dacbert.comparison.scoring import command_flags, sweeps
from preprocessing.corpus.sources import find_sources
from preprocessing.rows.prepared import read_record
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.recipes import read_recipe


def read_contents(plan: Plan, settings: Settings) -> Contents:
    """It reads all flags and data of the scoring, so that none fails after the training. `settings` are any arm's."""
    contents = {}
    if settings.recipe:
        contents["recipe"] = digest(portable("pretrain", read_recipe(settings.recipe)))
    if text := _local_text(settings):
        contents["text"] = digest(text)
    if plan.blimp is not None:
        contents["blimp"] = digest(blimp.parse([*as_arguments(plan.blimp), "--model_name_or_path=any"]).load_pairs())
    if plan.probe is not None:
        args, options = probe.parse(command_flags(plan.probe, "any", "any"))
        treebanks = options.reader().read(args.treebank, needs_trees=True)
        splits = [split_treebank(treebank, args.max_train_samples, args.max_eval_samples) for treebank in treebanks]
        contents["probe"] = digest([sentence.words for split in splits for sentence in split.sentences])
    for sweep in sweeps(plan):
        args, _ = sweep.command.parse(command_flags(sweep.flags, "any", "any"))
        tasks = [task.sample(args.max_train_samples, args.max_eval_samples) for task in args.load_tasks(False)]
        for task in tasks:
            task.check()
        contents[sweep.section] = digest({task.name: task.fingerprint() for task in tasks})
    return contents


def contents_of_sweeps(plan: Plan, run_folder: Path) -> Contents:
    """For a result of version 1, which has none of its own."""
    records = {
        sweep.section: SweepRecord.read_if_there(run_folder / sweep.folder / SWEEP_RECORD) for sweep in sweeps(plan)
    }
    return {
        section: digest({name: task.fingerprint for name, task in record.tasks.items()})
        for section, record in records.items()
        if record
    }


def _local_text(settings: Settings) -> list[str]:
    if settings.training.prepared_dir:
        folder = Path(settings.training.prepared_dir).expanduser()
        return [read_record(folder).fingerprint] if folder.exists() else []
    sources = find_sources(settings.data.train_file, [], settings.data, settings.data.cache_path)
    return [remembered_checksum(source.place) for source in sources if isinstance(source.place, Path)]
