"""From the name that a user gives to the model that it means, and to the files beside its weights."""

import logging
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

from base_dacbert.errors import InputError

from .finetuning_records import FINETUNING_RECORD, SWEEP_RECORD, FinetuningRecord, Run, SweepRecord
from .loading import loading_model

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
    sweep = SweepRecord.read_if_there(folder / SWEEP_RECORD)
    trained = [path for path, record in records.items() if not record.is_untrained] or list(records)
    best = max(sorted(trained), key=lambda path: _mean_score(records[path].run, sweep.runs if sweep else []))
    reason = f", which has the best mean dev score of {len(trained)} models" if len(trained) > 1 else ""
    logger.info(f"Using {best}{reason}.")
    return str(best)


def _mean_score(saved: Run, runs: list[Run]) -> float:
    """Over the seeds of a model, at its best learning rate."""
    alike = [run for run in runs if (run.model, run.task, run.removed) == (saved.model, saved.task, None)]
    by_rate = defaultdict[float, list[float]](list)
    for run in alike or [saved]:
        by_rate[run.learning_rate] += (score or 0 for score in run.scores.values())
    return max(map(fmean, by_rate.values()))


def finetuning_of(name: str) -> FinetuningRecord | None:
    with loading_model(name):
        path = file_of(name, FINETUNING_RECORD)
    return FinetuningRecord.read(path) if path else None


def file_of(name: str, filename: str, is_vital: bool = False) -> Path | None:
    """A file in a model's folder, or in its repository on the Hub, if it has that file."""
    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    try:
        return Path(hf_hub_download(name, filename))
    except EntryNotFoundError as error:
        if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404:
            return None  # a mirror's answer, which the client does not record
    if is_vital and try_to_load_from_cache(name, filename) is None:  # the cache also records which files are absent
        logger.warning(f"The Hub does not say whether {name} has a {filename}, so none is used. Is it out of reach?")
    return None
