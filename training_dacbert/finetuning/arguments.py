"""The flags of fine-tuning. Their defaults are the paper's settings."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Literal

from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finetuning_records import Settings
from base_dacbert.errors import InputError
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.flags.checks import require_at_least, require_positive
from preprocessing.arguments import ParsingArguments
from preprocessing.tasks.task import Files
from training_dacbert.run_arguments import RunArguments

VARIANTS = ("pretrained", "syntax", "untrained")
ABLATIONS = ("evaluation", "finetuning")
BASE_RATE, BASE_WIDTH, MAX_RATE = 5e-5, 768, 2e-3  # BERT's usual rate and its width, and what suits a width of 128


@dataclass
class TaskArguments(TableFlags, ParsingArguments):
    """The flags of a task in a user's own files, and of the rows that are used."""

    train_file: str | None = HfArg(default=None, help="Your own task: CSV, TSV, JSON or Parquet.")
    validation_file: str | None = HfArg(default=None, help="Its dev set.")
    test_file: str | None = HfArg(default=None, help="Its test set, which needs no labels.")
    text_column_names: list[str] = HfArg(default_factory=list, help="Its one or two text columns; text by default.")
    label_column_name: str | None = HfArg(default="label", help="Its label column.")
    do_regression: bool | None = HfArg(default=None, help="By default, if its labels are numbers and not all whole.")
    metric_name: Literal["accuracy", "f1", "matthews", "pearson", "spearman"] | None = HfArg(
        default=None, help="Its metric; by default accuracy, or pearson for regression."
    )
    max_seq_length: int = HfArg(default=128, help="Longer inputs are cut.")
    max_train_samples: int | None = HfArg(default=None, help="Train on a fixed random sample of this many rows.")
    max_eval_samples: int | None = HfArg(default=None, help="The same for each dev set.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, max_seq_length=8, max_train_samples=1, max_eval_samples=1, preprocessing_num_workers=1)
        self.text_column_names = [name for names in self.text_column_names for name in names.split(",")]
        if self.train_file and not self.validation_file:
            raise InputError("--train_file needs a --validation_file to score on")
        if len(self.text_column_names) > 2:
            raise InputError("--text_column_names takes one or two columns")

    @property
    def files(self) -> Files:
        assert self.train_file and self.validation_file
        return Path(self.train_file), Path(self.validation_file), Path(self.test_file) if self.test_file else None

    def refuse(self, names: list[str], reason: str) -> None:
        if given := [name for name in names if getattr(self, name) not in (None, [])]:
            raise InputError(f"--{given[0]} {reason}")


@dataclass
class FinetuningArguments(RunArguments):
    HONOURED: ClassVar[str] = RunArguments.HONOURED + (
        r"|num_train_epochs|warmup_steps|lr_scheduler_type|gradient_accumulation_steps|do_predict|train_sampling_strategy"
    )
    INSTEAD_OF: ClassVar[dict[str, str]] = {
        "resume_from_checkpoint": "run the same command again, and it skips the runs that are done",
        "load_best_model_at_end": "the last epoch counts, as in the paper",
        "eval_strategy": "the last epoch counts, as in the paper",
        "save_strategy": "the best run of each model and task is saved",
    }

    model_name_or_path: list[str] = HfArg(default_factory=list, help="One or more encoders: folders or Hub names.")
    variants: list[str] = HfArg(
        default_factory=lambda: ["pretrained"],
        help="Rows for each model: pretrained; syntax, which adds tree masks to a Crammed BERT; untrained.",
    )
    ablate: list[str] = HfArg(
        default_factory=list,
        help="Remove each of DACBERT's submodels in turn: at evaluation, before finetuning, or both.",
    )
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with another kind of encoder.")
    dropout: float = HfArg(default=0.1, help="For DACBERT and Crammed BERT. Other encoders keep their own.")
    learning_rate: list[float] = HfArg(default_factory=lambda: [4e-5], help="With several, the dev set picks one.")
    seed: list[int] = HfArg(default_factory=lambda: [1, 2, 3], help="One run for each.")
    num_train_epochs: float = HfArg(default=5.0, help="The last epoch counts.")
    per_device_train_batch_size: int = HfArg(default=16, help="Rows that a device takes at once.")
    per_device_eval_batch_size: int = HfArg(default=64, help="The same in evaluation.")
    warmup_steps: float = HfArg(default=0.1, help="Steps or, below 1, the share of the run.")
    lr_scheduler_type: Literal["cosine", "linear", "constant_with_warmup"] = HfArg(default="cosine", help="The decay.")
    train_sampling_strategy: Literal["random", "group_by_length"] = HfArg(
        default="random", help="group_by_length makes batches of similar rows, which need less padding."
    )
    do_predict: bool = HfArg(default=False, help="Write each best model's test predictions, as GLUE wants them.")
    save_strategy: str = "no"

    def __post_init__(self) -> None:
        if not self.model_name_or_path:
            raise InputError("--model_name_or_path is required")
        if self.base_model and len(self.model_name_or_path) > 1:
            raise InputError("--base_model names one model, so it takes one --model_name_or_path")
        for name, choices in (("variants", VARIANTS), ("ablate", ABLATIONS)):
            if unknown := set(getattr(self, name)) - set(choices):
                raise InputError(f"--{name} takes {', '.join(choices)}, not {unknown.pop()}")
        require_at_least(self, gradient_accumulation_steps=1, warmup_steps=0)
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

    def settings(self, tasks: TaskArguments) -> Settings:
        """The flags that runs must share to stand in one table."""
        shared = r"num_train_epochs|(max|warmup)_steps|lr_scheduler_type|dropout|weight_decay|adam_.*|max_grad_norm|"
        shared += r"bf16|fp16|train_sampling_strategy"
        return Settings(
            **{name: value for name, value in self.to_dict().items() if re.fullmatch(shared, name)},
            batch_size=self.per_device_train_batch_size * self.gradient_accumulation_steps * self.world_size,
            max_seq_length=tasks.max_seq_length,
            parser=tasks.parser,
        )


@dataclass
class SuitedArguments(FinetuningArguments):
    """For models of any size, where the paper's rate would leave a small one untrained."""

    learning_rate: list[float] = HfArg(
        default_factory=list,
        help="By default from each model's width: 2e-3 at 128, 2e-4 at 384, 5e-5 at 768. With several, dev picks one.",
    )
    do_predict: bool = HfArg(default=False, help="Insist on a --test_file, which is labelled whenever it is given.")
