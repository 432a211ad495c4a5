"""What `finetune` does by default for a user with one file, who wants one good model."""

import json
import random
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModelForSequenceClassification, TrainerControl, pipeline

import dacbert
from tasks_dacbert.calibration import fit_temperature
from tasks_dacbert.task import Split
from tests.inference_dacbert.test_export import in_onnx
from tests.support import saved
from tests.tasks_dacbert.test_end_to_end import encoder  # noqa: F401
from training_dacbert.finetuning import sweep
from training_dacbert.finetuning.callbacks import BestEpoch

FILLERS = ["the", "a", "is", "in", "of", "to", "and", "for", "it", "that"]


def rows_of(counts, seed=0):
    """A row's label is the word that ends it."""
    chance = random.Random(seed)
    labels = [label for label, count in counts.items() for _ in range(count)]
    return [{"text": " ".join([*chance.choices(FILLERS, k=5), label]), "label": label} for label in labels]


@pytest.fixture
def finetune(encoder, tmp_path):  # noqa: F811
    def run(*files, model=encoder, **flags):
        usual = {"learning_rate": 5e-3, "cache_dir": tmp_path, "use_cpu": True, "output_dir": tmp_path / "out"}
        return dacbert.finetune(model, *files, **usual | flags)

    return run


def test_each_class_gives_its_share_of_the_dev_rows_and_copies_stay_together(caplog):
    labels = [0] * 100 + [1] * 30 + [2] * 5 + [3] * 2
    texts = [(f"text {number}",) for number in range(len(labels))]
    train, dev = Split("a.csv", texts * 2, labels * 2).held_out(lambda label: [label])
    assert Counter(dev.labels) == {0: 20, 1: 6, 2: 2} and len(train) + len(dev) == 2 * len(labels)
    assert set(train.texts).isdisjoint(dev.texts) and dev.source == "a.csv, held out"
    assert "The dev rows lack 1 of the 4 classes" in caplog.text
    train, dev = Split("a.csv", [*texts[:100], *[("thanks",)] * 100], [0] * 200).held_out(lambda label: [label])
    assert len(dev) == 20 and ("thanks",) not in dev.texts
    pairs = list(combinations(range(7), 2))  # no label is the rarest of many rows
    assert len(Split("a.csv", texts[: len(pairs)], pairs).held_out(set)[1]) >= 2
    with pytest.raises(dacbert.InputError, match="too few different rows to hold some out"):
        Split("a.csv", texts[:4] * 9, labels[:4] * 9).held_out(lambda label: [label])


def test_one_file_gives_a_model_a_test_score_and_a_report(finetune, tmp_path):
    test = [row | {"id": 7} for row in rows_of({"class": 5, "list": 5}, seed=1)]
    model = finetune(rows_of({"class": 100, "list": 20}), test_file=test)
    out = model.output_dir
    dev_table, test_table = (out / "results.md").read_text().split("| model ")[1:]
    assert "held out" in dev_table and "linear on frozen small" in dev_table
    assert [line.split("|")[2].strip() for line in test_table.splitlines() if "| small" in line] == ["100.00"]
    assert pd.read_table(out / "reports/small/dev.tsv")["label"].value_counts().tolist() == [10, 2]
    assert list(pd.read_table(out / "predictions/small/custom.tsv")) == ["index", "prediction", "text", "label", "id"]
    assert pipeline("text-classification", str(out), device="cpu")(test[-1]["text"])[0]["label"] == "list"


def test_a_rare_class_is_not_given_up(finetune, tmp_path):
    """The word `name` is a sure sign of the rare class in neither file, but makes it ten times as likely."""
    rows = [{"text": "class", "label": "common"}] * 180 + [{"text": "name", "label": "common"}] * 20
    rows += [{"text": "name", "label": "rare"}] * 12
    found = {}
    for balance in (True, False):
        model = finetune(rows, rows, balance_classes=balance, max_steps=60, output_dir=tmp_path / str(balance))
        found[balance] = dacbert.predict(model, ["name"]).labels[0], (model.output_dir / "results.md").read_text()
    assert found[True][0] == "rare" and "never predicts" not in found[True][1]
    assert "its classes are balanced" in found[True][1] and "are balanced" not in found[False][1]
    assert found[False][0] == "common" and "small never predicts rare" in found[False][1]


def test_the_dev_rows_with_wrong_labels_come_first_and_shared_rows_are_counted(finetune, caplog):
    train, dev = rows_of({"class": 30, "name": 30}), rows_of({"class": 10, "name": 10}, seed=1)
    dev[4] = {"text": "=the class", "label": "name"}
    out = finetune(train, [*dev, *train[:2]], max_steps=150).output_dir / "reports/small"
    assert pd.read_table(out / "dev.tsv").iloc[0].tolist()[:3] == ["'=the class", "name", "class"]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in (out / "classes.md").read_text().splitlines()]
    assert rows[2:4] == [["class", "11", "12", "91.7", "100.0", "95.7"], ["name", "11", "10", "100.0", "90.9", "95.2"]]
    assert "2 of the 22 rows of" in caplog.text


def test_entities_are_scored_by_type(finetune):
    words, tags = ["the", "class", "name", "is", "list"], ["O", "B-A", "I-A", "O", "B-B"]
    dev = [{"words": words, "tags": tags}, {"words": words, "tags": ["O", "B-A", "O", "O", "B-B"]}]
    out = finetune([{"words": words, "tags": tags}] * 4, dev, max_steps=40).output_dir / "reports/small"
    wrong = pd.read_table(out / "dev.tsv")[:2][["text", "label", "predicted"]].to_numpy().tolist()
    assert sorted(wrong) == [["the [class name] is list", "(none)", "A"], ["the [class] name is list", "A", "(none)"]]
    assert "|      2 |         2 |      50.0 |   50.0 |" in (out / "classes.md").read_text()


@pytest.mark.parametrize(
    "scores, rows, kept",
    [
        ([0.5, 0.9, 0.9, None, 0.7, 0.8], 50, 3),
        ([0.8, 0.72, 0.74, 0.72, 0.72, 0.72], 50, 6),  # four rows of 50 are chance
        ([0.7, 0.7, 0.8, 0.76, 0.77, 0.76], 2000, 3),
        ([1, 1, 0.98, 0.98, 0.98, 0.98], 50, 6),
        ([0.8, 0.8, 0.72, 0.66, 0.62, 0.58], 50, 3),  # each is held against the best, not the one that is kept
    ],
)
def test_the_last_epoch_that_is_not_clearly_worse_is_kept_and_three_worse_ones_stop_the_run(scores, rows, kept):
    model, control = torch.nn.Linear(1, 1), TrainerControl()
    best, stops = BestEpoch(iter(scores).__next__, rows, patience=3), []
    for epoch in range(1, 7):
        model.weight.data.fill_(epoch)
        state = SimpleNamespace(epoch=epoch, num_train_epochs=9, global_step=epoch, max_steps=9)
        best.on_epoch_end(None, state, control, model=model)
        stops.append(control.should_training_stop)
    best.on_train_end(None, state, control, model=model)
    assert stops == [False] * 5 + [kept == 3] and model.weight.item() == best.epoch == kept


def test_another_metric_needs_no_new_run(finetune, monkeypatch):
    train, dev = rows_of({"class": 20, "name": 20}), rows_of({"class": 9, "name": 3}, seed=1)
    dev[0]["label"] = "name"
    assert finetune(train, dev, max_steps=60).score == pytest.approx(11 / 12)
    monkeypatch.setattr(sweep, "fine_tune", None)
    model = finetune(train, dev, max_steps=60, metric_name="f1")
    assert (model.metric, model.score) == ("f1", pytest.approx(6 / 7))
    assert json.loads((model.folder / "finetuning.json").read_text())["run"]["scores"]["custom"] == model.score
    assert finetune(train, dev, max_steps=60).score == pytest.approx(11 / 12)


def test_an_overconfident_head_is_calibrated_in_its_weights():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
    model.config, model[0].weight.data = SimpleNamespace(num_labels=2), torch.eye(2)
    fit_temperature(model, np.tile([6.0, 0.0], (1000, 1)), np.arange(1000) < 800)
    assert model(torch.tensor([6.0, 0.0])).softmax(dim=0)[0].item() == pytest.approx(0.8, abs=0.01)


def test_the_folder_is_its_latest_model_and_edits_are_kept(finetune, bert):
    rows = rows_of({"class": 2, "name": 2})
    out = finetune(rows, rows, max_steps=1).output_dir
    for name in ("config.json", "reports/small/dev.tsv"):
        (out / name).write_text((out / name).read_text() + "\n")
    rows = rows_of({"好": 2, "list": 2})
    finetune(rows, rows, max_steps=1, overwrite_output_dir=True, variants=["pretrained", "untrained"])
    assert AutoModelForSequenceClassification.from_pretrained(out).config.id2label == {0: "list", 1: "好"}
    assert {path.name for path in out.rglob("kept-*")} == {"kept-1-config.json", "kept-1-dev.tsv"}
    finetune(rows, rows, max_steps=1, model=bert)
    assert not (out / "config.json").exists()


def test_running_text_is_not_scored_as_if_its_last_words_were_tags(finetune, tmp_path):
    rows = [{"words": ["the", "class", "is"], "tags": ["D", "N", "V"]}]
    out = finetune(rows, rows, test_file=saved(tmp_path, "a.txt", "the class is\n"), max_steps=1).output_dir
    assert "Test scores" not in (out / "results.md").read_text() and (out / "predictions/small/custom.conll").exists()


@pytest.mark.slow
def test_a_sentence_encoder_stays_one(finetune, encoder, tmp_path):  # noqa: F811
    layers = [modules.Transformer(str(encoder), max_seq_length=10), modules.Pooling(32, "cls"), modules.Normalize()]
    SentenceTransformer(modules=layers, device="cpu").save(str(tmp_path / "sentences"))
    rows, texts = rows_of({"class": 2, "name": 2}), ["the class", "a name " * 30]
    model = finetune(rows, rows, model=tmp_path / "sentences", max_steps=2, max_seq_length=64)
    vectors, theirs = dacbert.embed(model, texts).vectors, SentenceTransformer(str(model.output_dir), device="cpu")
    assert theirs.max_seq_length == 10 and vectors == pytest.approx(theirs.encode(texts), abs=1e-5)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert "pipeline_tag: text-classification" in (model.folder / "README.md").read_text()
    dacbert.export(model, tmp_path / "onnx", encoder_only=True)
    assert in_onnx(tmp_path / "onnx", texts, "sentence_embedding") == pytest.approx(vectors, abs=1e-5)
