import json
import re
import shutil
import tarfile

import pytest

from base_dacbert.checkpoints.finetuning_records import FinetuningRecord, SweepRecord
from base_dacbert.checkpoints.run_record import RunRecord
from base_dacbert.errors import InputError
from tests.released.samples import V1
from tests.support import SHORT_RUN, error_of


def damage(path, field, value):
    """`...` deletes the field."""
    record = part = json.loads(path.read_text())
    *above, last = field.split(".")
    for name in above:
        part = part[name]
    part[last] = value
    if value is ...:
        del part[last]
    path.write_text(json.dumps(record))


@pytest.mark.parametrize(
    "field, value",
    [("finished", ...), ("flags.seed", ...), ("stages.2.steps", "many"), ("data.rows", None), ("data.row_length", 0)],
)
def test_a_damaged_run_record_is_named_with_its_field(finished_run, data, tmp_path, capsys, field, value):
    folder = shutil.copytree(finished_run, tmp_path / "out")
    damage(folder / "run.json", field, value)
    resume = ["pretrain", f"--output_dir={folder}", f"--prepared_dir={data.folder}", *SHORT_RUN]
    for command in (resume, ["push", folder, "--hub_model_id=you/model", "--dry_run"]):
        assert re.fullmatch(rf".*run\.json is damaged at the field {field}: .*\n", error_of(capsys, *command))


def test_a_damaged_record_of_prepared_data_is_named_with_its_field(data, tmp_path, capsys):
    folder = shutil.copytree(data.folder, tmp_path / "rows")
    damage(folder / "prepared.json", "chunks.SV.count", ...)
    message = error_of(capsys, "pretrain", f"--output_dir={tmp_path / 'out'}", f"--prepared_dir={folder}", *SHORT_RUN)
    assert "prepared.json is damaged at the field chunks.SV.count" in message


def test_a_checkpoints_record_must_hold_a_stage(finished_run, tmp_path, capsys):
    folder = shutil.copytree(finished_run, tmp_path / "out")
    damage(folder / "run.json", "stages", {})
    assert "run.json is damaged: stages is empty" in error_of(capsys, "push", folder, "--hub_model_id=a/b", "--dry_run")


@pytest.mark.parametrize(
    "name, field, fault",
    [
        ("results.json", "models", "runs.0 names a model or a task"),
        ("results.json", "settings", "at the field settings.lr_scheduler_type"),
        ("finetuning.json", "splits", "splits lacks"),
    ],
)
def test_a_damaged_record_of_fine_tuning_is_named_with_its_field(tmp_path, name, field, fault):
    with tarfile.open(V1 / "samples.tar.xz") as archive:
        member = next(member for member in archive if member.name.startswith("sweep") and member.name.endswith(name))
        (tmp_path / name).write_bytes(archive.extractfile(member).read())
    damage(tmp_path / name, field, {})
    with pytest.raises(InputError, match=f"{name} is damaged.*{fault}"):
        (SweepRecord if name == "results.json" else FinetuningRecord).read(tmp_path / name)


def test_a_record_is_written_as_it_was_read(finished_run, tmp_path):
    RunRecord.read(finished_run / "run.json").write(tmp_path / "run.json")
    assert (tmp_path / "run.json").read_text() == (finished_run / "run.json").read_text()
