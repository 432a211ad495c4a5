"""What is probed for each model that a user names: its checkpoints, and one untrained copy."""

from dataclasses import dataclass, replace
from pathlib import Path

from analysis.norms.measurer import Measurer
from analysis.norms.options import Options
from base_dacbert.checkpoints.contents import whole_checkpoints
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord


@dataclass(frozen=True)
class Subject:
    """`step` and `tokens` count in the run's last stage. They are None for a model that is not from `pretrain`."""

    measurer: Measurer
    step: int | None = None
    tokens: int | None = None


def find_subjects(source: str, label: str, options: Options, last_only: bool, control: bool) -> list[Subject]:
    """The oldest first, and the untrained copy last. A run that is still going has only its checkpoints."""
    folder, by_step = Path(source), {}
    if (folder / RUN_RECORD).is_file():
        for path in [*whole_checkpoints(folder).values(), folder]:
            record = RunRecord.read_if_there(path / RUN_RECORD)
            if record and record.stages and any(path.glob("*.safetensors")):
                by_step[record.last_stage.steps] = (path, record.last_stage.tokens)
    steps = sorted(by_step)[-1:] if last_only else sorted(by_step)
    subjects = [Subject(Measurer.open(str(by_step[step][0]), options, label), step, by_step[step][1]) for step in steps]
    subjects = subjects or [Subject(Measurer.open(source, options, label))]
    if control:
        subjects.append(Subject(replace(subjects[-1].measurer, label=untrained(label), is_untrained=True), 0, 0))
    return subjects


def untrained(label: str) -> str:
    return f"{label} (untrained)"
