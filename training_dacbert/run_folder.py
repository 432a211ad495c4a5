"""A run's `--output_dir`: its record, its resumable checkpoints, and the rule that nothing is overwritten unasked."""

import json
import platform
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from preprocessing.arguments import DataArguments
from preprocessing.errors import InputError
from preprocessing.storage import read_versioned_json, remove, write_json

from .arguments import ModelArguments, PretrainingArguments
from .stages import STAGE1_FOLDER

RUN_FORMAT = 1
RECORD_NAME = "run.json"
CURVES_NAME = "curves.png"

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_OUR_FILES = re.compile(
    rf"{RECORD_NAME}|{CURVES_NAME}|{STAGE1_FOLDER}|{_CHECKPOINT.pattern}|config\.json|model.*\.safetensors.*|"
    r"tokenizer(_config)?\.json|training_args\.bin"
)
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


def describe_machine(args: PretrainingArguments) -> dict[str, Any]:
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
            if not pending or Path(chosen).resolve() not in map(Path.resolve, _checkpoints(pending[0])):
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

    def write(self, record: dict[str, Any]) -> None:
        write_json(self.path / RECORD_NAME, {"format_version": RUN_FORMAT, **record})

    def checkpoint_to_resume(self, stage: int) -> Path | None:
        whole = _checkpoints(self.stage_folders[stage])
        chosen = Path(self.flags["resume_from_checkpoint"] or "").resolve()
        return next((path for path in whole if path.resolve() == chosen), whole[-1] if whole else None)

    def _stored_record(self) -> dict[str, Any] | None:
        advice = "Choose another --output_dir, or add --overwrite_output_dir"
        if not (self.path / RECORD_NAME).exists():
            if in_the_way := self._our_files():
                raise InputError(f"{self.path} already holds {in_the_way[0].name}. {advice}")
            return None
        record = read_versioned_json(self.path / RECORD_NAME, RUN_FORMAT)
        if record["finished"]:
            raise InputError(f"{self.path} holds a finished run. {advice}")
        has_work = record["stages"] or _checkpoints(self.path) or _checkpoints(self.path / STAGE1_FOLDER)
        return record if has_work else None

    def _our_files(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*") if _OUR_FILES.fullmatch(path.name))

    def _refuse_deleting_inputs(self) -> None:
        doomed = [path.resolve() for path in self._our_files()]
        for name in ("model_name_or_path", "tokenizer_name", "prepared_dir"):
            source = Path(self.flags[name]).resolve() if self.flags[name] else None
            if source and any(source == path.parent or source.is_relative_to(path) for path in doomed):
                raise InputError(f"--overwrite_output_dir would delete --{name} {source}. Choose another --output_dir")


def _checkpoints(folder: Path) -> list[Path]:
    """The whole ones, oldest first. `Trainer` writes its state last."""
    whole = {}
    for path in folder.glob("checkpoint-*"):
        try:
            whole[json.loads((path / "trainer_state.json").read_text(encoding="utf-8"))["global_step"]] = path
        except (OSError, ValueError):
            continue
    return [whole[step] for step in sorted(whole)]
