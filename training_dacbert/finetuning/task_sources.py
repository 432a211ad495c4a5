"""Where a sweep's tasks come from: the flags of `glue`, and those of `finetune`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from preprocessing.tasks.glue import HUB_GLUE, glue_task_names, load_glue_task
from preprocessing.tasks.kinds import kind_of

from .arguments import TaskArguments
from .kinds.kind import TaskKind
from .kinds.roles import RoleTask
from .kinds.tags import TagTask
from .kinds.text import TextTask

logger = logging.getLogger(__name__)

KINDS: dict[str, type[TaskKind]] = {"text": TextTask, "tags": TagTask, "roles": RoleTask}
OWN_TASK = "custom"  # its name in tables and folders


@dataclass
class OwnTaskArguments(TaskArguments):
    task_kind: Literal["text", "tags", "roles"] | None = HfArg(
        default=None, help="Labelled texts, tagged words or semantic roles. By default the training file shows it."
    )
    train_file: str | None = HfArg(default=None, help="CSV, TSV, JSON, Parquet, CoNLL columns or CoNLL-U.")
    text_column_names: list[str] = HfArg(
        default_factory=list, help="Its one or two text columns, or its column of words by name or number."
    )
    label_column_name: str | None = HfArg(
        default=None, help="Its label column; by default label. For tags a name or number; by default upos or the last."
    )
    metric_name: Literal["accuracy", "f1", "matthews", "pearson", "spearman"] | None = HfArg(
        default=None, help="By default accuracy, but pearson for regression, and f1 over entities for IOB tags."
    )
    max_seq_length: int = HfArg(default=128, help="Longer texts are cut. Tags and roles are read in windows this long.")

    def __post_init__(self) -> None:
        if not self.train_file:
            raise InputError("--train_file is required")
        super().__post_init__()

    def load_tasks(self, with_test: bool) -> list[TaskKind]:
        """Read and check every row, so that no bad one is met after hours of training."""
        name: str | None = self.task_kind
        if name is None:
            name, sign = kind_of(self.files[0], self.text_column_names, self.label_column_name, self)
            logger.info(
                f"Reading {self.train_file} as {KINDS[name].DESCRIPTION}, since {sign}. --task_kind overrides this."
            )
        return [_read_own(KINDS[name], self, with_test)]


@dataclass
class GlueArguments(TaskArguments):
    task_name: list[str] = HfArg(
        default_factory=list, help="cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte, wnli or all."
    )
    data_dir: str | None = HfArg(
        default=None, help="A folder in GLUE's TSV layout. Without it, GLUE comes from the Hub."
    )
    dataset_name: str = HfArg(default=HUB_GLUE, help="GLUE's name on the Hub.")

    def __post_init__(self) -> None:
        if bool(self.task_name) == bool(self.train_file):
            raise InputError("give either --task_name, or --train_file with --validation_file")
        if self.task_name:
            self.task_name = glue_task_names(self.task_name)
            own = ["validation_file", "test_file", "text_column_names", "do_regression", "metric_name"]
            own += ["column_names", "header_line"]
            self.refuse(own, "is for your own task, and has no effect with --task_name")
            if self.label_column_name != "label":
                raise InputError("--label_column_name is for your own task, and has no effect with --task_name")
            if self.data_dir and self.dataset_name != HUB_GLUE:
                raise InputError("give --data_dir or --dataset_name, not both")
        elif self.data_dir or self.dataset_name != HUB_GLUE:
            raise InputError("--data_dir and --dataset_name are for GLUE, and have no effect with --train_file")
        super().__post_init__()

    def load_tasks(self, with_test: bool) -> list[TaskKind]:
        """Read and check every task, so that no bad row is met after hours of training."""
        if self.train_file:
            return [_read_own(TextTask, self, with_test)]
        data_dir = Path(self.data_dir).expanduser() if self.data_dir else None
        tasks = (load_glue_task(name, data_dir, self.dataset_name, with_test, self) for name in self.task_name)
        return [TextTask(**vars(task)) for task in tasks]


def _read_own(kind: type[TaskKind], args: TaskArguments, with_test: bool) -> TaskKind:
    if with_test and not args.test_file:
        raise InputError("--do_predict needs a --test_file")
    return kind.read(OWN_TASK, args)
