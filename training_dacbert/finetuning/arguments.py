"""The flags of `glue`, whose defaults are the paper's settings, and those of `finetune`."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Literal

from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finetuning_records import Settings
from base_dacbert.errors import InputError
from base_dacbert.settings import require_at_least, require_positive
from tasks_dacbert.glue import HUB_GLUE, glue_task_names, load_glue_task
from tasks_dacbert.kinds import read_task
from tasks_dacbert.task import Task, TaskArguments
from training_dacbert.run_arguments import RunArguments

BASE_RATE, BASE_WIDTH, MAX_RATE = 5e-5, 768, 2e-3  # BERT's usual rate and its width, and what suits a width of 128
HEAD_RATE, FEWEST_EPOCHS, MOST_EPOCHS, LEAST_PATIENCE = 3e-3, 5, 30, 3
SAMPLING_HELP = "group_by_length makes batches of similar rows, which need less padding."

Sampling = Literal["random", "group_by_length"]


@dataclass
class OwnTaskArguments(TaskArguments):
    USUAL_LENGTH: ClassVar[int | None] = None  # without the flag. None leaves it to the kind of task

    def load_tasks(self, with_test: bool) -> list[Task]:
        if not self.train_file:
            raise InputError("--train_file is required")
        if with_test and not self.test_file:
            raise InputError("--do_predict needs a --test_file")
        return [read_task(self)]


@dataclass
class GlueArguments(OwnTaskArguments):
    USUAL_LENGTH = 128

    task_name: list[str] = HfArg(
        default_factory=list, help="cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte, wnli or all."
    )
    data_dir: str | None = HfArg(
        default=None, help="A folder in GLUE's TSV layout. Without it, GLUE comes from the Hub."
    )
    dataset_name: str = HfArg(default=HUB_GLUE, help="GLUE's name on the Hub.")
    max_seq_length: int | None = HfArg(default=None, help="Longer texts are cut; by default at 128, as in the paper.")

    def __post_init__(self) -> None:
        if bool(self.task_name) == bool(self.train_file):
            raise InputError("give either --task_name or --train_file")
        if self.task_name:
            self.task_name = glue_task_names(self.task_name)
            own = ["validation_file", "test_file", "task_kind", "text_column_names", "label_column_name", "metric_name"]
            own += ["do_regression", "multi_label", "label_separator", "column_names", "header_line"]
            self.refuse(own, "is for your own task, and has no effect with --task_name")
            if self.data_dir and self.dataset_name != HUB_GLUE:
                raise InputError("give --data_dir or --dataset_name, not both")
        elif self.data_dir or self.dataset_name != HUB_GLUE:
            raise InputError("--data_dir and --dataset_name are for GLUE, and have no effect with --train_file")
        super().__post_init__()

    def load_tasks(self, with_test: bool) -> list[Task]:
        if self.train_file:
            return super().load_tasks(with_test)
        data_dir = Path(self.data_dir).expanduser() if self.data_dir else None
        return [load_glue_task(name, data_dir, self.dataset_name, with_test, self) for name in self.task_name]


@dataclass
class FinetuningArguments(RunArguments):
    HONOURED: ClassVar[str] = RunArguments.HONOURED + (
        r"|num_train_epochs|warmup_steps|lr_scheduler_type|gradient_accumulation_steps|do_predict|train_sampling_strategy"
    )
    CALIBRATES: ClassVar[bool] = False
    INSTEAD_OF: ClassVar[dict[str, str]] = {
        "resume_from_checkpoint": "run the same command again, and it skips the runs that are done",
        "load_best_model_at_end": "give --keep_best_epoch",
        "eval_strategy": "--keep_best_epoch scores the dev set after each epoch",
        "save_strategy": "the best run of each model and task is saved",
    }

    model_name_or_path: list[str] = HfArg(default_factory=list, help="One or more encoders: folders or Hub names.")
    variants: list[Literal["pretrained", "syntax", "untrained"]] = HfArg(
        default_factory=lambda: ["pretrained"],
        help="Rows for each model: pretrained; syntax, which adds tree masks to a Crammed BERT; untrained.",
    )
    ablate: list[Literal["evaluation", "finetuning"]] = HfArg(
        default_factory=list,
        help="Remove each of DACBERT's submodels in turn: at evaluation, before finetuning, or both.",
    )
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with another kind of encoder.")
    dropout: float = HfArg(default=0.1, help="For DACBERT and Crammed BERT. Other encoders keep their own.")
    learning_rate: list[float] = HfArg(default_factory=lambda: [4e-5], help="With several, the dev set picks one.")
    head_learning_rate: float | None = HfArg(default=0.0, help="For the new head. 0 gives it the encoder's rate.")
    seed: list[int] = HfArg(default_factory=lambda: [1, 2, 3], help="One run for each.")  # type: ignore[assignment]
    num_train_epochs: float | None = HfArg(default=5.0, help="Passes over the training rows.")
    keep_best_epoch: bool | None = HfArg(default=False, help="Keep an earlier epoch if its dev score is clearly best.")
    balance_classes: bool | None = HfArg(default=False, help="Let a rare class count as much as a common one.")
    diagnose: bool = HfArg(default=False, help="Add a linear baseline, the test score, and each class's scores.")
    num_hidden_layers: int | None = HfArg(
        default=None, help="Keep only the encoder's first layers, for a faster model."
    )
    per_device_train_batch_size: int = HfArg(default=16, help="Rows that a device takes at once.")
    per_device_eval_batch_size: int = HfArg(default=64, help="The same in evaluation.")
    warmup_steps: float = HfArg(default=0.1, help="Steps or, below 1, the share of the run.")
    lr_scheduler_type: Literal["cosine", "linear", "constant_with_warmup"] = HfArg(default="cosine", help="The decay.")
    train_sampling_strategy: Sampling | None = HfArg(default="random", help=SAMPLING_HELP)
    do_predict: bool = HfArg(default=False, help="Write each best model's test predictions, as GLUE wants them.")
    save_strategy: str = "no"

    def __post_init__(self) -> None:
        if not self.model_name_or_path:
            raise InputError("--model_name_or_path is required")
        if self.base_model and len(self.model_name_or_path) > 1:
            raise InputError("--base_model names one model, so it takes one --model_name_or_path")
        require_at_least(self, gradient_accumulation_steps=1, warmup_steps=0, head_learning_rate=0, num_hidden_layers=1)
        if self.num_train_epochs is not None:
            require_positive(self, "num_train_epochs")
        if self.max_steps != -1:  # `Trainer`'s "not set"
            require_positive(self, "max_steps")
        if not 0 <= self.dropout < 1:
            raise InputError(f"--dropout must be at least 0 and below 1, not {self.dropout}")

        # The stock flags take several values here. The grid keeps them, and the fields hold one, as `Trainer` expects.
        self.rates, self.seeds = list(dict.fromkeys(self.learning_rate)), list(dict.fromkeys(self.seed))
        rate: Any
        seed: Any
        for rate, seed in product(self.rates or [BASE_RATE], self.seeds):
            self.learning_rate, self.seed = rate, seed
            self.check_rate_and_seed()
        super().__post_init__()

    def rates_for(self, width: int) -> list[float]:
        """Those given, or else one that falls with the square of the model's width, rounded to one digit."""
        return self.rates or [float(f"{min(BASE_RATE * (BASE_WIDTH / width) ** 2, MAX_RATE):.0e}")]

    def settings(self, tasks: OwnTaskArguments) -> Settings:
        """The flags that runs must share to stand in one table."""
        shared = r"num_train_epochs|(max|warmup)_steps|lr_scheduler_type|dropout|weight_decay|adam_.*|max_grad_norm|"
        shared += (
            r"bf16|fp16|train_sampling_strategy|head_learning_rate|num_hidden_layers|keep_best_epoch|balance_classes"
        )
        return Settings(
            **{name: value for name, value in self.to_dict().items() if re.fullmatch(shared, name)},
            batch_size=self.per_device_train_batch_size * self.gradient_accumulation_steps * self.world_size,
            max_seq_length=tasks.max_seq_length or tasks.USUAL_LENGTH,
            parser=tasks.parser,
        )


@dataclass
class SuitedArguments(FinetuningArguments):
    """For models of any size, where the paper's rate would leave a small one untrained."""

    CALIBRATES = True

    learning_rate: list[float] = HfArg(
        default_factory=list,
        help="By default from each model's width: 2e-3 at 128, 2e-4 at 384, 5e-5 at 768. With several, dev picks one.",
    )
    head_learning_rate: float | None = HfArg(
        default=None, help=f"For the new head; by default {HEAD_RATE:g}. 0 gives it the encoder's rate."
    )
    seed: list[int] = HfArg(default_factory=lambda: [1], help="One run for each.")
    num_train_epochs: float | None = HfArg(
        default=None, help=f"By default {FEWEST_EPOCHS}, and up to {MOST_EPOCHS} for a small file. A decline stops it."
    )
    keep_best_epoch: bool | None = HfArg(default=None, help="By default a clearly better earlier epoch is kept.")
    balance_classes: bool | None = HfArg(default=None, help="By default a rare class counts as much as a common one.")
    diagnose: bool = HfArg(default=True, help="Add a linear baseline, the test score, and each class's scores.")
    train_sampling_strategy: Sampling | None = HfArg(
        default=None, help=f"{SAMPLING_HELP} It is the default for tags, roles and trees."
    )
    do_predict: bool = HfArg(default=False, help="Insist on a --test_file, which is labelled whenever it is given.")


def suited(settings: Settings, task: Task, length: int) -> Settings:
    """With a value for each that follows the model or the task."""
    epochs = min(max(FEWEST_EPOCHS, round(task.kind.FEWEST_SEEN / len(task.train))), MOST_EPOCHS)
    usual = {
        "num_train_epochs": epochs,
        "head_learning_rate": HEAD_RATE,
        "keep_best_epoch": True,
        "balance_classes": True,
    }
    sampling = {"train_sampling_strategy": "group_by_length" if task.kind.HAS_WORDS else "random"}
    values = {name: value for name, value in (usual | sampling).items() if getattr(settings, name) is None}
    if "num_train_epochs" in values and settings.max_steps == -1:  # a length that was given is trained to its end
        values["patience"] = max(LEAST_PATIENCE, epochs // 2)
    return settings.model_copy(update=values | {"max_seq_length": length})
