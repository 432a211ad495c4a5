"""A stage's `checkpoint-N` folders, and whether what a run saved is still whole."""

import re
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open
from transformers import TrainerControl, TrainerState

from base_dacbert.checkpoints.contents import BEGUN_MARK, read_trainer_state, weights_digest
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.errors import InputError
from base_dacbert.files.saved_files import SAVED_FILES, changed_file, set_aside
from base_dacbert.files.storage import digest
from training_dacbert.saved_models import remove_model

_NAME = re.compile(r"checkpoint-([0-9]+)")
_NOT_READ_ON_RESUMING = (".py", ".png", "training_args.bin")


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first, whole or not. A user's `checkpoint-best` is not among them."""
    steps = {path: int(name[1]) for path in folder.glob("checkpoint-*/") if (name := _NAME.fullmatch(path.name))}
    return sorted(steps, key=steps.__getitem__)


def was_saved_to_the_end(checkpoint: Path) -> bool:
    """`Trainer` writes its state last, and the record follows it."""
    return (checkpoint / RUN_RECORD).exists() or read_trainer_state(checkpoint) is not None


def remove_checkpoint(checkpoint: Path) -> None:
    if not any((checkpoint / name).exists() for name in (RUN_RECORD, SAVED_FILES, BEGUN_MARK)):
        set_aside(checkpoint, "has no record of being this run's own")
        return
    (checkpoint / BEGUN_MARK).unlink(missing_ok=True)
    remove_model(checkpoint, RUN_RECORD)
    if checkpoint.exists():
        set_aside(checkpoint, "is deleted, but for files that are not listed as dacbert's own")


def damaged_file(folder: Path) -> str | None:
    """Of a checkpoint or of a stage's result."""
    if (folder / SAVED_FILES).exists():
        return changed_file(folder, _NOT_READ_ON_RESUMING)
    # Without a list, the record still has the weights' checksum, and PyTorch's archives have their own.
    try:
        record = RunRecord.read_if_there(folder / RUN_RECORD)
        safe_open(folder / "model.safetensors", "np")
    except InputError:
        return RUN_RECORD
    except (SafetensorError, OSError):
        return "model.safetensors"
    if record and record.weights != weights_digest(folder):
        return "model.safetensors"
    if not _NAME.fullmatch(folder.name):
        return None
    if not _has_whole_state(folder, record):
        return "trainer_state.json"
    # Without its optimiser, `Trainer` would resume in silence, with a new one.
    archives = [folder / "optimizer.pt", folder / "scheduler.pt", *folder.glob("rng_state*.pth")]
    return next((path.name for path in archives if not _is_whole_archive(path)), None)


def _has_whole_state(checkpoint: Path, record: RunRecord | None) -> bool:
    """The record, where there is one, has a copy of the log and the clock."""
    try:
        state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))
        clock = state.stateful_callbacks["Clock"]["attributes"]
        counts = (state.global_step, clock["steps"], clock["rows"], clock["seconds"])
        TrainerControl(**state.stateful_callbacks["TrainerControl"]["args"])
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return False
    if not record:
        return True
    stage = record.last_stage
    recorded = (stage.steps, stage.steps, stage.tokens // record.data.row_length, stage.seconds)
    return digest(counts, state.log_history) == digest(recorded, stage.history)


def _is_whole_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, OSError, ValueError, EOFError, RuntimeError):
        return False
