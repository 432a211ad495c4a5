import tarfile

from . import uses
from .samples import V1, assert_as_recorded, read_json


def test_a_stopped_run_of_version_2_resumes(copy_samples, recorded):
    copy_samples("prepared")
    with tarfile.open(V1.parent / "v2" / "run.tar.xz") as archive:
        archive.extractall(filter="data")
    before = read_json("run/checkpoint-2/run.json")
    assert_as_recorded(uses.pretrain(uses.STOPPED_RUNS["in_stage_2"], "run"), recorded["resumed_runs"]["in_stage_2"])
    after = read_json("run/run.json")
    assert (before["format_version"], after["stretch_rows"]) == (2, 2048)
    assert after["stages"]["2"]["history"][:2] == before["stages"]["2"]["history"]


def test_a_run_of_version_1_keeps_dealing_single_rows(copy_samples):
    copy_samples("prepared", "stopped/in_stage_2")
    uses.pretrain(uses.STOPPED_RUNS["in_stage_2"], "stopped/in_stage_2")
    assert read_json("stopped/in_stage_2/run.json").get("stretch_rows", 1) == 1
