"""A task goes through `finetune`, and `predict`, a stock pipeline and the ONNX graph then agree."""

import json
from itertools import product

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertModel, pipeline

import dacbert
from tasks_dacbert.kinds import KINDS
from tasks_dacbert.task import OWN_TASK, Guess, Kind, Sign, Split, Task
from tasks_dacbert.text import Texts
from tests.inference_dacbert.test_export import in_onnx
from tests.support import saved

NOUNS = ["class", "name", "list", "module"]


@pytest.fixture(scope="module")
def encoder(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "small"
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    shape |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=600, max_position_embeddings=200, **shape)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(bert).save_pretrained(folder)
    return folder


@pytest.fixture
def finetune(encoder, tmp_path):
    def run(rows, **flags):
        flags = {"seed": 1, "max_steps": 80, "learning_rate": 1e-2, "cache_dir": tmp_path, "use_cpu": True} | flags
        return dacbert.finetune(encoder, rows, rows, output_dir=tmp_path / "out", **flags)

    return run


def test_scores_keep_their_own_scale(finetune, tmp_path):
    texts, depths = [f"The {noun} is here." for noun in NOUNS], [-10_994.5, -8_376.5, -7_290.5, -5_550.5]
    model = finetune([{"text": text, "label": depth} for text, depth in zip(texts, depths, strict=True)])
    predicted = dacbert.predict(model, texts).labels
    assert predicted == pytest.approx(depths, abs=100)
    piped = pipeline("text-classification", str(model), device="cpu")(texts)
    assert [answer["score"] for answer in piped] == pytest.approx(predicted, abs=0.1)
    dacbert.export(model, tmp_path / "onnx")
    assert in_onnx(tmp_path / "onnx", texts)[:, 0] == pytest.approx(predicted, abs=0.1)
    (run,) = json.loads((model.output_dir / "results.json").read_text())["runs"]
    assert run["errors"][OWN_TASK] == pytest.approx(np.abs(np.subtract(predicted, depths)).mean(), abs=0.01)
    assert "mean absolute error" in (model.output_dir / "results.md").read_text()


def test_a_row_gets_all_its_labels(finetune, tmp_path):
    labels = [sorted({first, second} - {"list"}) for first, second in product(NOUNS, NOUNS)]
    texts = [f"The {first} has a {second}." for first, second in product(NOUNS, NOUNS)]
    rows = [{"text": text, "label": "/".join(of_row)} for text, of_row in zip(texts, labels, strict=True)]
    model = finetune(rows, label_separator="/", max_steps=400, learning_rate=4e-3, test_file=rows)
    assert (model.metric, model.score, dacbert.predict(model, texts).labels) == ("micro_f1", 1, labels)
    piped = pipeline("text-classification", str(model), device="cpu")(texts, top_k=None)
    assert [sorted(one["label"] for one in answers if one["score"] > 0.5) for answers in piped] == labels
    dacbert.export(model, tmp_path / "onnx")
    assert [np.array(model.labels)[row > 0].tolist() for row in in_onnx(tmp_path / "onnx", texts)] == labels
    assert (
        (model.output_dir / "predictions/small/custom.tsv").read_text().splitlines()[1].startswith('0\t"[""class""]"\t')
    )


def test_a_long_text_is_read_to_its_end(finetune):
    rows = [{"text": "a " * 250 + f"{word} " * 100, "label": word} for word in ("true", "false")]
    predictions = dacbert.predict(finetune(rows), rows)
    assert predictions.labels == ["true", "false"] and predictions.truncated == 0


def test_with_a_given_length_each_cut_is_counted(finetune, caplog):
    rows = [{"text": "a " * 150 + f"{word} " * 30, "label": word} for word in ("true", "false")]
    model = finetune([*rows, {"text": "true " * 300, "label": "true"}], max_seq_length=200)
    assert model.score == 1 and dacbert.predict(model, rows).truncated == 0
    for said in (caplog.text, (model.output_dir / "results.md").read_text()):
        assert "small, train: 1 of 3 rows was truncated to 200 tokens" in said and "small, dev: 1 of 3" in said
    with pytest.raises(dacbert.InputError, match="--max_seq_length 201 is more than the 200 of"):
        finetune(rows, max_seq_length=201)


def test_a_sweep_keeps_the_length_that_it_began_with(finetune):
    rows = [{"text": word, "label": word} for word in ("true", "false")]
    finetune(rows, max_seq_length=128, max_steps=1)
    assert (
        json.loads((finetune(rows, max_steps=1).folder / "finetuning.json").read_text())["flags"]["max_seq_length"]
        == 128
    )


class YesOrNo(Kind):
    """A kind that the package does not have. Its files have a + or a - before each text."""

    DESCRIPTION, HEAD, CARD = "answers", Texts.HEAD, Texts.CARD._replace(purpose="a model that says yes or no")
    columns = ("predicted_yes",)

    @classmethod
    def sign(cls, args):
        return Sign("it ends in .yn") if args.files[0].suffix == ".yn" else None

    @classmethod
    def read(cls, args):
        def split(path):
            lines = path.read_text().splitlines()
            return Split(str(path), [(line[1:],) for line in lines], ["-+".index(line[0]) for line in lines])

        return Task(cls(("no", "yes"), "hits"), split(args.files[0]), {OWN_TASK: split(args.files[1])})

    def encode(self, texts, labels, maker):
        return [row | ({"labels": labels[row["_text"]]} if labels else {}) for row in maker.rows(texts)]

    def reduce(self, logits):
        return logits

    def decode(self, texts, rows, outputs):
        return [Guess(int(logits.argmax())) for logits in outputs]

    def score(self, dev, guessed):
        return float(np.equal(dev.labels, guessed).mean())

    def majority(self, train, dev):
        return [0] * len(dev)

    def answer(self, example, text, guess):
        return {"predicted_yes": bool(guess.label)}


def test_a_kind_is_added_from_outside_the_package(finetune, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "yes_or_no", YesOrNo)
    model = finetune(saved(tmp_path, "a.yn", "+It is true.\n-It is false.\n"), test_file=["It is true."])
    assert (model.metric, model.score, model.majority) == ("hits", 1, 0.5)
    assert dacbert.predict(model, ["It is false.", "It is true."]).labels == [False, True]
    assert (
        model.output_dir / "predictions/small/custom.tsv"
    ).read_text() == "index\tprediction\ttext\n0\tTrue\tIt is true.\n"
    monkeypatch.delitem(KINDS, "yes_or_no")
    with pytest.raises(dacbert.InputError, match="yes_or_no, that is not registered"):
        dacbert.predict(model, ["It is."])
