"""From the name that a user gives to the model that it means, and to the files beside its weights."""

import logging
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from base_dacbert.errors import InputError

from .finetuning_records import FINETUNING_RECORD, FinetuningRecord

logger = logging.getLogger(__name__)


def model_in(name: str) -> str:
    """The output folder of `finetune` or `glue` stands for its best model. Any other name stays as it is."""
    folder = Path(name)
    if not folder.is_dir() or (folder / "config.json").exists():
        return name
    records = {path.parent: FinetuningRecord.read(path) for path in folder.glob(f"models/*/*/{FINETUNING_RECORD}")}
    if not records:
        return name
    if len(tasks := sorted({record.task for record in records.values()})) > 1:
        raise InputError(f"{name} has models for {', '.join(tasks)}. Name one of them, such as {min(records)}")
    best = max(sorted(records), key=lambda path: fmean(score or 0 for score in records[path].run.scores.values()))
    reason = f", which has the best dev score of its {len(records)} models" if len(records) > 1 else ""
    logger.info(f"Using {best}{reason}.")
    return str(best)


def file_of(name: str, filename: str) -> Path | None:
    """A file in a model's folder, or in its repository on the Hub, if it has that file."""
    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    with suppress(EntryNotFoundError):
        return Path(hf_hub_download(name, filename))
    return None
