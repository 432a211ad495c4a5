"""Training takes the release's course, from the start or from where the release stopped."""

from pathlib import Path

import pandas as pd
import pytest

from . import uses
from .samples import assert_as_recorded, read_json, run

# A chunker that is four steps old has near ties, so another CPU may cut a chunk differently for the later stages.
WITH_A_RAW_CHUNKER = {"three_stages", "in_stage_0"}


def assert_same_course(name, found, recorded):
    if name in WITH_A_RAW_CHUNKER:
        assert_as_recorded(found["stages"]["0"], recorded[name]["stages"]["0"])
        assert_as_recorded(found, recorded[name], tolerance=5e-3)
    else:
        assert_as_recorded(found, recorded[name])


def histories(record):
    return {number: stage["history"] for number, stage in record["stages"].items()}


def stored_results():
    return {path.stem: read_json(path) for path in Path("comparison/results").glob("*.json")}


@pytest.mark.parametrize("name", uses.NEW_RUNS)
def test_a_short_run_at_a_fixed_seed(name, copy_samples, recorded):
    copy_samples("prepared", "models")
    assert_same_course(name, uses.pretrain(uses.NEW_RUNS[name], "out"), recorded["new_runs"])


@pytest.mark.parametrize("name", uses.STOPPED_RUNS)
def test_a_stopped_run_resumes(name, copy_samples, recorded):
    folder = Path("stopped", name)
    copy_samples("inputs", "prepared", folder)
    (checkpoint,) = folder.rglob("checkpoint-*")
    before = histories(read_json(checkpoint / "run.json"))

    assert_same_course(name, uses.pretrain(uses.STOPPED_RUNS[name], folder), recorded["resumed_runs"])
    after = histories(read_json(folder / "run.json"))
    for number, history in before.items():  # a run that began anew would have the same losses, but other times
        times = [entry["seconds"] for entry in history]
        assert times and [entry["seconds"] for entry in after[number][: len(times)]] == times


def test_a_stopped_run_refuses_other_flags(copy_samples):
    copy_samples("prepared", "stopped/in_stage_2")
    with pytest.raises(SystemExit, match=r"^2$"):
        run("pretrain", uses.STOPPED_RUNS["in_stage_2"], "--learning_rate 2e-2 --output_dir stopped/in_stage_2")
    assert Path("stopped/in_stage_2/checkpoint-2/optimizer.pt").exists()


def test_fine_tuning_at_a_fixed_seed(copy_samples, recorded):
    copy_samples("inputs", "models/learned")
    assert_as_recorded(uses.fine_tune(), recorded["sweep"]["logits_after_a_new_run"])


def test_a_sweep_gains_a_seed_and_keeps_its_runs(copy_samples, recorded):
    copy_samples("inputs", "models", "sweep")
    before = read_json("sweep/results.json")["runs"]
    assert_as_recorded(uses.extend_sweep(), recorded["sweep"]["with_seed_2"])
    after = read_json("sweep/results.json")["runs"]
    assert len(after) == 2 * len(before)
    for old in before:
        assert any(old.items() <= new.items() for new in after)


def test_a_comparison_reports_the_same(copy_samples):
    copy_samples("inputs", "comparison")
    stored = pd.read_csv("comparison/differences.csv")
    Path("comparison/differences.csv").unlink()
    assert_as_recorded(uses.compare("--report_only")[stored.columns].to_dict("list"), stored.to_dict("list"))


def test_a_comparison_gains_a_seed_and_keeps_its_results(copy_samples, recorded):
    copy_samples("inputs", "prepared", "comparison")
    before, expected = stored_results(), recorded["comparison"]["with_seed_3"]
    assert_as_recorded(uses.compare()[list(expected)].to_dict("list"), expected)
    after = stored_results()
    assert after.keys() - before.keys() == {"crammed-3", "learned-3"}
    assert {name: after[name] for name in before} == before
