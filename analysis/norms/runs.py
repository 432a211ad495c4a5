"""Find the checkpoints of a training run, and tell which of a study's models are steps of one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from base_dacbert.checkpoints.contents import read_trainer_state, whole_checkpoints
from base_dacbert.checkpoints.names import short_labels
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.errors import InputError
from base_dacbert.files.storage import checksum

from .study import Runs


def with_checkpoints(sources: Sequence[str]) -> list[str]:
    """Each run's folder becomes its whole checkpoints and, once it has finished, its final model."""
    models = []
    for source in sources:
        folder = Path(source)
        kept = whole_checkpoints(folder)
        if kept and not any(folder.glob("*.safetensors")):
            models += [str(path) for path in kept.values()]
        else:
            last_step = _step(folder)
            models += [*(str(path) for step, path in kept.items() if step != last_step), source]
    return models


def find_runs(labels: Mapping[str, str]) -> Runs:
    """The runs of which `labels`, by source, has two steps or more."""
    found: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for source, label in labels.items():
        folder = Path(source).resolve()
        if (folder / "config.json").is_file() and (step := _step(folder)) is not None:
            home = folder.parent if folder.match("checkpoint-*") else folder
            found[str(home), _origin(folder)][step] = label
    found = {key: dict(sorted(steps.items())) for key, steps in found.items() if len(steps) > 1}
    names, runs = short_labels([run for run, _ in found]), Runs()
    for number, ((run, _), steps) in enumerate(found.items(), start=1):
        runs[f"{names[run]} ({number})" if names[run] in runs else names[run]] = steps
    return runs


def _step(folder: Path) -> int | None:
    if state := read_trainer_state(folder):
        return state.get("global_step")
    record = _record(folder)
    return record.last_stage.steps if record and record.stages else None


def _origin(folder: Path) -> str:
    """What tells apart the checkpoints of two runs that share a folder. A resumed run keeps its time of preparation."""
    record = _record(folder)
    return str(record.preparation_seconds) if record else checksum(folder / "config.json")


def _record(folder: Path) -> RunRecord | None:
    with suppress(InputError):  # the weights can be studied without it
        return RunRecord.read_if_there(folder / RUN_RECORD)
    return None
