import json
import re
import shutil

import pytest

from base_dacbert.checkpoints.run_record import RunRecord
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


def test_a_record_is_written_as_it_was_read(finished_run, tmp_path):
    RunRecord.read(finished_run / "run.json").write(tmp_path / "run.json")
    assert (tmp_path / "run.json").read_text() == (finished_run / "run.json").read_text()
