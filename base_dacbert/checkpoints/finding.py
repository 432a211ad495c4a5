"""From the name that a user gives to the model that it means and to its files, without loading it."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from base_dacbert.errors import InputError, first_line
from base_dacbert.files.output_folder import MODEL_COPY, OutputFolder
from base_dacbert.files.storage import checksum, digest

from .finetuning_records import FINETUNING_RECORD, SWEEP_RECORD, FinetuningRecord, Run, SweepRecord

logger = logging.getLogger(__name__)

GRAPH_NAME = "model.onnx"
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", GRAPH_NAME)  # the first kind that is there is read
_SETTINGS = ("config.json", "tokenizer*.json", "vocab.*", "merges.txt", "*.model")
_CHECKS_OF_FILES = ("configuration_dacbert", "tokenization_dacbert")  # they refuse a file's nonsense with a ValueError

Result = TypeVar("Result")


def unusable(name: str, reason: str) -> InputError:
    return InputError(f"cannot use the model {name}: {reason}")


def from_files(name: str, read: Callable[..., Result], *args: Any, **options: Any) -> Result:
    """Call a library's reader on a model. A file that is absent or damaged, or a Hub out of reach, gets one line."""
    try:
        return read(name, *args, **options)
    except Exception as error:  # the libraries meet nonsense in a file with whichever error comes first
        if _is_our_bug(error):
            raise
        reason = first_line(error)
        if isinstance(error, OSError | HFValidationError) and not Path(name).exists():
            reason = f"there is no such folder, and the Hub did not give it ({reason})"
        elif Path(name).is_dir() and not Path(name, "config.json").exists():
            reason = "no config.json"
        raise unusable(name, reason) from error


def _is_our_bug(error: Exception) -> bool:
    """It is if we called the library wrongly, or if it arose while the library ran the code of our model."""
    _, *called = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
    if not called or (isinstance(error, TypeError) and "unexpected keyword argument" in str(error)):
        return True
    if called[-1].endswith(_CHECKS_OF_FILES):
        return not isinstance(error, ValueError)
    return any(module.endswith("_dacbert") and not module.endswith(_CHECKS_OF_FILES) for module in called)


def model_in(name: str) -> str:
    """The output folder of `finetune` or `glue` stands for its best model. Any other name stays as it is."""
    folder, config = Path(name), Path(name, "config.json")
    if not folder.is_dir():
        return name
    if config.is_file() and checksum(config) != (OutputFolder(folder, MODEL_COPY).listed() or {}).get(config.name):
        return name  # a checkpoint, and not a sweep's copy of its only model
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
    return FinetuningRecord.read(path) if (path := file_of(name, FINETUNING_RECORD)) else None


def file_of(name: str, filename: str, is_vital: bool = False) -> Path | None:
    """A file in a model's folder, or in its repository on the Hub, if it has that file."""
    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    try:
        return Path(from_files(name, hf_hub_download, filename))
    except InputError as error:
        if not isinstance(absence := error.__cause__, EntryNotFoundError):
            raise
        if isinstance(absence.__cause__, HfHubHTTPError) and absence.__cause__.response.status_code == 404:
            return None  # a mirror's answer, which the client does not record
    if is_vital and try_to_load_from_cache(name, filename) is None:  # the cache also records which files are absent
        logger.warning(f"The Hub does not say whether {name} has a {filename}, so none is used. Is it out of reach?")
    return None


def short_labels(sources: Sequence[str], resolve: bool = True) -> dict[str, str]:
    """Each source's last name, with as many of its parents' as it takes to tell them apart."""
    parts = {s: (Path(s).resolve() if resolve and Path(s).exists() else Path(s)).parts for s in sources}
    parts = {source: path for path, source in {path: source for source, path in parts.items()}.items()}
    labels = {}
    for source, path in parts.items():
        others = [other for other in parts.values() if other != path]
        depth = next((n for n in range(1, len(path)) if all(other[-n:] != path[-n:] for other in others)), len(path))
        labels[source] = "-".join(path[-depth:]).strip("/-")
    return labels


def model_fingerprint(name: str) -> str:
    """Of a folder's weights, config and tokenizer; on the Hub, the commit."""
    folder = Path(name)
    if not folder.is_dir():
        return Path(from_files(name, hf_hub_download, "config.json")).parent.name
    if not (weights := next((pattern for pattern in _WEIGHTS if any(folder.glob(pattern))), None)):
        raise unusable(name, "it has no weights")
    return digest({path.name: checksum(path) for pattern in (weights, *_SETTINGS) for path in folder.glob(pattern)})
