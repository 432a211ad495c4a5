from itertools import count
from types import SimpleNamespace

from torch.testing import assert_close

from analysis.probe_study import LiveProbe
from tests.support import SHORT_RUN, error_of, pretrain, weights
from training_dacbert.pretraining import schedule


def test_the_uas_is_logged_outside_the_budget_and_changes_no_weight(
    finished_run, data, treebank, tmp_path, monkeypatch, capsys
):
    ticks, uas = count(), LiveProbe.uas
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=ticks.__next__))
    monkeypatch.setattr(LiveProbe, "uas", lambda *args: [next(ticks) for _ in range(100)] and uas(*args))
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--eval_steps=4", "--save_strategy=no"]
    stages = pretrain(tmp_path, *flags, f"--probe_treebank={treebank}")["stages"]
    scores = [entry["eval_probe_uas"] for entry in stages["2"]["history"] if "eval_loss" in entry]
    assert len(scores) == 2 and f"UAS {scores[-1]:.1%}" in capsys.readouterr().out
    assert "probe_uas" not in stages["1"]["validation"] and stages["2"]["seconds"] < 100
    assert "probe" not in (tmp_path / "README.md").read_text()
    assert_close(weights(tmp_path), weights(finished_run), atol=0, rtol=0)


def test_a_bad_treebank_stops_the_run_before_its_text_is_read(tmp_path, capsys):
    flags = ["--recipe=tiny", "--train_file=missing.txt", f"--output_dir={tmp_path}", "--probe_treebank=no.conllu"]
    assert "no.conllu is not a file" in error_of(capsys, "pretrain", *flags)
