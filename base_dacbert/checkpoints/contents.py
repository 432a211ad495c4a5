"""What a checkpoint's folder holds, read without loading the model."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

import modeling_dacbert
from base_dacbert.errors import InputError
from base_dacbert.files.storage import checksum, digest
from modeling_dacbert.remote_code_dacbert import CODE_FILES, public_name

STAGE_FOLDERS = {0: "chunker", 1: "stage1"}  # below a run's folder, for the stages before its last
BEGUN_MARK = ".begun"  # in a checkpoint that is being saved, which a stopped run may delete as its own
MILESTONES = "milestones"  # below a run's folder: `step-N`, with weights that the run keeps but cannot resume from
KEPT_HEADS = "training/heads.safetensors"  # in a result. Some servers read any such file beside the config

# The names of a checkpoint's files, for one that has no list: from the first release, or from a user's own script.
_CODE = sorted(path.name for path in Path(modeling_dacbert.__file__).parent.glob(CODE_FILES))
TOKENIZER_AND_CODE = "|".join([r"tokenizer(_config)?\.json", *map(re.escape, _CODE)])
MODEL_FILES = re.compile(rf"{TOKENIZER_AND_CODE}|config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
TRAINER_FILES = re.compile(
    r"training_args\.bin|trainer_state\.json|(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth|"
    r"heads\.safetensors"  # those that only training uses
)


class _LogLine(BaseModel):
    step: int


class _TrainerState(BaseModel):
    """The fields that we read."""

    global_step: int
    best_model_checkpoint: str | None = None
    log_history: list[_LogLine] = []


def whole_checkpoints(folder: Path) -> dict[int, Path]:
    """The `checkpoint-N` folders that were saved to the end, by step, oldest first. `Trainer` writes its state last."""
    whole = {}
    for path in folder.glob("checkpoint-*"):
        if state := read_trainer_state(path):
            whole[state["global_step"]] = path
    return dict(sorted(whole.items()))


def weights_by_step(run: Path) -> dict[int, Path]:
    """The weights that a run has kept from along its way, oldest first: its milestones and its whole checkpoints."""
    steps = {path: path.name.removeprefix("step-") for path in (run / MILESTONES).glob("step-*")}
    milestones = {
        int(step): path for path, step in steps.items() if step.isdecimal() and (path / "config.json").exists()
    }
    return dict(sorted((whole_checkpoints(run) | milestones).items()))


def read_trainer_state(folder: Path) -> dict[str, Any] | None:
    try:
        state = read_json(folder / "trainer_state.json")
        checked = _TrainerState.model_validate(state, strict=True)
    except (OSError, InputError, ValidationError):
        return None
    return checked.model_dump() | state


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object")
    return content


def weights_digest(folder: Path) -> str:
    """Ties a record or a card to the weights that it was made for."""
    return digest([checksum(path) for path in sorted(folder.glob("model*.safetensors"))])


def parser_package(parser: str | None) -> str | None:
    """The name under which others would install a tokenizer's parser, even if here it is a folder."""
    name = public_name(parser)
    return name and re.sub(r"-\d[\w.]*$", "", name)
