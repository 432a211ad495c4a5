import re

import pytest

from benchmarks import gpu, race
from tests.support import pretrain, read_record


def test_a_part_that_fails_is_reported_and_the_others_go_on(capsys):
    def broken():
        yield "half done"
        raise MemoryError("no room")

    assert gpu.report({"first": broken, "second": lambda: iter(["fine"])}) == ["first"]
    assert re.fullmatch(r"first .*\nFAILED: no room\n\nsecond .*\nfine\n\n", capsys.readouterr().out)


def test_the_race_scores_a_model_as_its_own_run_does(tree_data, tmp_path):

    flags = [f"--prepared_dir={tree_data.folder}", "--recipe=syntax-tiny", "--num_hidden_layers=1", "--max_steps=1"]
    pretrain(tmp_path, *flags, "--use_cpu")
    assert race.held_out_loss(tmp_path, tree_data) == pytest.approx(
        read_record(tmp_path)["stages"]["2"]["validation"]["loss"]
    )


def test_ours_gets_its_share_of_the_best_plain_runs_time_less_its_own_start(tree_data, monkeypatch, crammed_run):
    budgets = []

    def timed(*argv):
        flags = dict(word[2:].split("=") for word in map(str, argv) if "=" in word)
        budgets.extend([flags["budget"]] if "budget" in flags else [])
        if "budget" in flags:
            race.Path(flags["output_dir"]).symlink_to(crammed_run)
        return {"0.1": 300, "0.2": 100}.get(flags.get("learning_rate"), 10)

    monkeypatch.setattr(race, "timed", timed)
    monkeypatch.setattr(race, "held_out_loss", lambda folder, _: 5 if folder.name == "plain-0.2" else 6)
    *_, last = race.race(tree_data.folder, "syntax-tiny", 10, [0.1, 0.2], [0.5], {})
    assert budgets == ["40.0s"] and "| 10 | 0.10 |" in last
