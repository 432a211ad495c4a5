import json
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import classifiers, plain_classifiers
from dacbert.cli import main
from tasks_dacbert.task import TaskArguments


def test_the_score_is_macro_f1_for_classes_and_micro_f1_for_several_labels():
    assert classifiers.f1(["a", "a", "a", "b"], ["a"] * 4) == pytest.approx((6 / 7 + 0) / 2)
    assert classifiers.f1([["a", "b"], ["a"], []], [["a"], ["a"], ["c"]]) == pytest.approx(2 / 3)


@pytest.mark.parametrize("labels", [["7", "10"], [["a", "b"], ["c"]]], ids=["classes", "several"])
def test_the_plain_trainer_can_learn_the_rows_and_sees_no_test_label(labels, bert, tmp_path, monkeypatch):
    texts = [f"{text} {number}" for number in range(5) for text in ("the value is returned", "a list of names")]
    rows = pd.DataFrame({"text": texts, "label": labels * 5})
    rows.to_json(path := str(tmp_path / "rows.jsonl"), orient="records", lines=True)
    train, test = classifiers.read_rows(TaskArguments(train_file=path, validation_file=path), None)
    pd.testing.assert_frame_equal(train, rows)
    flags, predicted = [], []

    def in_this_process(module, *argv):
        argv = list(map(str, argv))
        if module == "dacbert":
            return main([*argv, "--num_train_epochs=1", "--diagnose=false"]) or 1
        assert "label" not in pd.read_json(argv[3], lines=True)
        monkeypatch.setattr(sys, "argv", ["plain", *argv, "--learning_rate=1e-2", "--num_train_epochs=40"])
        plain_classifiers.main()
        flags.append(argv[4:-2])
        predicted.extend(json.loads(Path(argv[-1].partition("=")[2], "predicted.json").read_text()))
        return 2

    monkeypatch.setattr(classifiers, "timed", in_this_process)
    _, _, *lines = classifiers.table(str(bert), train, test, seeds=[1], setfit_steps=0)
    assert [line.split(" | ")[-1] for line in lines] == ["1 |", "2 |", "2 |"]
    assert flags[0] == [] and {"--num_train_epochs=1.0", "--per_device_train_batch_size=16"} <= set(flags[1])
    assert predicted == labels * 10 and lines[1].split(" | ")[1] == "100.00"
