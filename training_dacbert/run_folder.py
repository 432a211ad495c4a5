"""A run's `--output_dir`: its record, its resumable checkpoints, and the rule that nothing is overwritten unasked."""

import json
import platform
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from model_cards.cards import CARD_NAME, edited_card, write_model_card
from model_cards.curves import CURVES_NAME, plot_curves
from model_cards.publish import CHECKPOINT_FILES
from model_cards.records import RUN_FORMAT, RUN_RECORD, STAGE1_FOLDER, read_run, whole_checkpoints
from preprocessing.arguments import DataArguments
from preprocessing.errors import InputError
from preprocessing.storage import remove, write_json

from .arguments import ModelArguments, PretrainingArguments

_OUR_FILES = re.compile(rf"{CHECKPOINT_FILES.pattern}|{RUN_RECORD}|{STAGE1_FOLDER}|checkpoint-\d+|training_args\.bin")
# With another value of any of these, the rest of a run would not continue its first part. The data has a fingerprint.
_DECISIVE_FLAGS = re.compile(
    r"architecture|hidden_size|num_.*_(layers|heads)|intermediate_size|position_embedding_type|share_embeddings|"
    r"stage.*|budget|max_steps|total_batch_size|batch_ramp_share|mlm_probability|learning_rate|weight_decay|adam_.*|"
    r"max_grad_norm|seed|data_seed|max_eval_samples"
)
_LIBRARIES = ("dacbert", "torch", "transformers", "accelerate", "datasets", "tokenizers", "spacy", "numpy")


def describe_flags(model: ModelArguments, data: DataArguments, training: PretrainingArguments) -> dict[str, Any]:
    """All flags as JSON values. `to_dict` blanks out tokens."""
    return json.loads(json.dumps(asdict(model) | asdict(data) | training.to_dict(), default=str))


def describe_machine(args: TrainingArguments) -> dict[str, Any]:
    is_gpu = args.device.type == "cuda"
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "hardware": {
            "device": torch.cuda.get_device_name(args.device) if is_gpu else args.device.type,
            "machine": platform.machine(),
            "processes": args.world_size,
            "threads": torch.get_num_threads(),
        },
    }


def write_record(folder: Path, record: dict[str, Any]) -> None:
    write_json(folder / RUN_RECORD, {"format_version": RUN_FORMAT, **record})


def describe_checkpoint(folder: Path, record: dict[str, Any], with_curves: bool) -> None:
    """Put the run's record so far beside a checkpoint's weights, and the card that is made from it."""
    if with_curves:
        plot_curves(record, folder / CURVES_NAME)
    write_record(folder, record)
    write_model_card(folder)


class RunFolder:
    def __init__(self, stage_folders: dict[int, Path], flags: dict[str, Any]) -> None:
        self.stage_folders, self.flags = stage_folders, flags
        self.path = Path(flags["output_dir"])

    def unfinished_record(self) -> dict[str, Any] | None:
        """The record of the run that these flags go on with, or None if they start one. Changes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--output_dir {self.path} is a file")
        record = None if self.flags["overwrite_output_dir"] else self._stored_record()
        if self.flags["overwrite_output_dir"]:
            self._refuse_deleting_inputs()
        if record:
            for name, value in record["flags"].items():
                if _DECISIVE_FLAGS.fullmatch(name) and value != self.flags.get(name):
                    raise self.mismatch(f"--{name} {value}, not {self.flags.get(name)}")
        if chosen := self.flags["resume_from_checkpoint"]:
            pending = [folder for n, folder in self.stage_folders.items() if record and str(n) not in record["stages"]]
            if not pending or Path(chosen).resolve() not in map(Path.resolve, whole_checkpoints(pending[0]).values()):
                raise InputError(
                    f"--resume_from_checkpoint {chosen} is not a whole checkpoint of an unfinished stage in "
                    f"{self.path}. To start a new run from its weights, use --model_name_or_path"
                )
        return record

    def mismatch(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} holds an unfinished run with {difference}. To go on with it, repeat its command; "
            "to replace it, add --overwrite_output_dir"
        )

    def clear(self) -> None:
        """Delete what a run wrote, and nothing else."""
        for path in self._our_files():
            remove(path)
        if edited_card(self.path) is None:
            remove(self.path / CARD_NAME)

    def checkpoint_to_resume(self, stage: int) -> Path | None:
        whole = list(whole_checkpoints(self.stage_folders[stage]).values())
        chosen = Path(self.flags["resume_from_checkpoint"] or "").resolve()
        return next((path for path in whole if path.resolve() == chosen), whole[-1] if whole else None)

    def _stored_record(self) -> dict[str, Any] | None:
        advice = "Choose another --output_dir, or add --overwrite_output_dir"
        if (record := read_run(self.path)) is None:
            if in_the_way := self._our_files():
                raise InputError(f"{self.path} already holds {in_the_way[0].name}. {advice}")
            return None
        if record["finished"]:
            raise InputError(f"{self.path} holds a finished run. {advice}")
        has_work = record["stages"] or whole_checkpoints(self.path) or whole_checkpoints(self.path / STAGE1_FOLDER)
        return record if has_work else None

    def _our_files(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*") if _OUR_FILES.fullmatch(path.name))

    def _refuse_deleting_inputs(self) -> None:
        doomed = [path.resolve() for path in self._our_files()]
        for name in ("model_name_or_path", "tokenizer_name", "prepared_dir"):
            source = Path(self.flags[name]).resolve() if self.flags[name] else None
            if source and any(source == path.parent or source.is_relative_to(path) for path in doomed):
                raise InputError(f"--overwrite_output_dir would delete --{name} {source}. Choose another --output_dir")
