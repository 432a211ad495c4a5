"""`dacbert.finetune`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from base_dacbert.checkpoints.finetuning_records import SWEEP_RECORD, SweepRecord
from base_dacbert.errors import InputError
from base_dacbert.settings import make_settings
from tasks_dacbert.task import OWN_TASK
from training_dacbert.finetuning.arguments import OwnTaskArguments, SuitedArguments
from training_dacbert.finetuning.sweep import run_sweep

from .calls import InFolder, python_call
from .data import Data, Name, as_file


@dataclass(frozen=True, repr=False, eq=False)
class FinetuneResult(InFolder):
    """Give it to any function, or to `from_pretrained`, as the model.

    Args:
        folder: The best run of the model whose mean score is highest.
        score: That mean.
        runs: `model, seed, learning_rate, score`, on the validation rows, at each model's best learning rate.
        majority: The score of always giving the commonest label, where that is defined.
        folders: For each model that has a score, the folder of its best run.
    """

    output_dir: Path
    score: float
    metric: str
    labels: list[str]
    runs: pd.DataFrame
    majority: float | None
    folders: dict[str, Path]

    def _parts(self) -> list[str | pd.DataFrame]:
        table = self.runs.groupby("model", sort=False)["score"].agg(["mean", "std", "count"])
        majority = "" if self.majority is None else f" The commonest label alone scores {self.majority:.3f}."
        return [
            f"Validation {self.metric}.{majority}",
            table.rename(columns={"count": "seeds"}).rename_axis(None).round(3),
            f"The best model is in {self.folder}",
        ]


def finetune(
    model_name_or_path: Name | Sequence[Name],
    train_file: Data,
    validation_file: Data | None = None,
    *,
    output_dir: Name,
    test_file: Data | None = None,
    quiet: bool = False,
    **flags: Any,
) -> FinetuneResult:
    """Fine-tune encoders on classes, scores, tags or semantic roles. The same call does only the runs that are missing.

    Args:
        model_name_or_path: One encoder or several: folders, Hub names or results of `pretrain`.
        train_file: A file, a data frame, a data set or a list of dicts. The columns are `text` and `label` unless
            `text_column_names` and `label_column_name` say otherwise. Lists of words and of tags make a tagger.
        validation_file: The same, to score on. By default a tenth of the training rows are held out.
        output_dir: The folder for the scores, and for each encoder's best run.
        test_file: The same, to write predictions for. It is scored if it has labels.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert finetune --help_all`.
    """
    with python_call(quiet):
        given = {"train_file": train_file, "validation_file": validation_file, "test_file": test_file}
        files = {name: as_file(data, name, flags.get("cache_dir")) for name, data in given.items()}
        flags = {"model_name_or_path": model_name_or_path, "disable_tqdm": quiet, **files, **flags}
        task_args, args = make_settings([OwnTaskArguments, SuitedArguments], flags | {"output_dir": output_dir})
        by_folder = run_sweep(task_args, args)
        output = Path(args.output_dir).absolute()
        sweep = SweepRecord.read(output / SWEEP_RECORD)
        task = sweep.tasks[OWN_TASK]

    rows, folders = [], dict[str, Path]()
    for folder, runs in by_folder.items():
        rows += [(run.model, run.seed, run.learning_rate, run.scores[OWN_TASK]) for run in runs]
        folders |= {run.model: folder.absolute() for run in runs if run.scores[OWN_TASK] is not None}
    if not folders:
        raise InputError(f"no run has a score. {output / 'results.md'} says why")
    table = pd.DataFrame(rows, columns=["model", "seed", "learning_rate", "score"]).astype({"score": float})
    means = table.groupby("model")["score"].mean()
    best = max(folders, key=lambda model: (sweep.models[model].variant != "untrained", means[model]))
    return FinetuneResult(
        folder=folders[best],
        output_dir=output,
        score=float(means[best]),
        metric=task.metric,
        labels=task.label_names,
        runs=table,
        majority=task.majority[OWN_TASK],
        folders=folders,
    )
