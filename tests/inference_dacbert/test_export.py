import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import dacbert
from dacbert.cli import main
from modeling_dacbert import (
    DacbertForMultipleChoice,
    DacbertForQuestionAnswering,
    DacbertForTokenClassification,
    DacbertTokenizer,
    EncoderForSemanticRoles,
)
from tests.support import error_of, small_model

TEXTS = [["Names"], ["", "."], ["The function returns a value.", "It is true.", "We call the method of a class. " * 9]]
ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "spacy", "dacbert", "modeling_dacbert"]))
import onnxruntime, tokenizers

tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
session = onnxruntime.InferenceSession("model.onnx")
for texts in json.loads(sys.argv[1]):
    rows = tokenizer.encode_batch(texts)
    inputs = {"input_ids": [row.ids for row in rows], "attention_mask": [row.attention_mask for row in rows]}
    print(session.run(None, inputs)[0].tolist())
"""


def in_onnx(folder, texts, output="logits"):
    """As a user without transformers would run it."""
    session, rows = (
        onnxruntime.InferenceSession(folder / "model.onnx"),
        Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts),
    )
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {given.name: [getattr(row, fields[given.name]) for row in rows] for given in session.get_inputs()}
    return session.run([output], inputs)[0]


def outputs_of(model, tokenizer, texts):
    with torch.no_grad():
        return model(**tokenizer(texts, padding=True, return_tensors="pt", verbose=False))[0].numpy()


@pytest.mark.slow
def test_a_model_with_a_learned_chunker_runs_without_torch(learned_run, tmp_path):
    main(["export", f"--model_name_or_path={learned_run}", f"--output_dir={tmp_path}", "--encoder_only"])
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "export.json"}
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()

    printed = subprocess.check_output([sys.executable, "-c", ALONE, json.dumps(TEXTS)], cwd=tmp_path, text=True)
    model, tokenizer = AutoModel.from_pretrained(learned_run), AutoTokenizer.from_pretrained(learned_run)
    assert model.chunker.predict(tokenizer(TEXTS[-1][-1], return_tensors="pt")["input_ids"]).any()
    for line, texts in zip(printed.splitlines(), TEXTS, strict=True):
        np.testing.assert_allclose(json.loads(line), outputs_of(model, tokenizer, texts), atol=1e-4)


@pytest.mark.slow
def test_a_model_that_needs_spacy_takes_its_chunks_as_an_input(tokenizer, tmp_path, capsys):
    model = small_model(
        DacbertForTokenClassification, agreement_types=["SV"], num_submodel_layers=1, num_hidden_layers=1
    )
    model.save_pretrained(tmp_path / "tagger")
    tokenizer.save_pretrained(tmp_path / "tagger")
    main(["export", f"--model_name_or_path={tmp_path / 'tagger'}", f"--output_dir={tmp_path / 'onnx'}"])
    assert "dacbert add-chunker" in capsys.readouterr().out
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    for texts in TEXTS:
        inputs = AutoTokenizer.from_pretrained(tmp_path / "onnx")(texts, padding=True, return_tensors="np")
        np.testing.assert_allclose(session.run(None, dict(inputs))[0], outputs_of(model, tokenizer, texts), atol=1e-4)


@pytest.mark.parametrize(
    "kind, outputs",
    [
        (DacbertForQuestionAnswering, {"start_logits": ["batch", "tokens"], "end_logits": ["batch", "tokens"]}),
        (DacbertForMultipleChoice, {"logits": ["batch", "choices"]}),
        (EncoderForSemanticRoles, {"logits": ["batch", "word_pairs", 2]}),
    ],
)
@pytest.mark.slow
def test_each_head_is_exported(kind, outputs, data, tmp_path):
    small_model(kind, agreement_types=[], num_hidden_layers=1).save_pretrained(tmp_path / "model")
    DacbertTokenizer.from_pretrained(data.folder, parser=None).save_pretrained(tmp_path / "model")
    exported = dacbert.export(tmp_path / "model", tmp_path / "onnx")
    assert exported.outputs == outputs
    assert exported.difference < 1e-4


@pytest.fixture
def classifier(bert, tmp_path):
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(bert, num_hidden_layers=1, hidden_size=64, initializer_range=0.05)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "classifier")
    AutoTokenizer.from_pretrained(bert).save_pretrained(tmp_path / "classifier")
    return tmp_path / "classifier"


def test_int8_is_smaller_and_close(classifier, tmp_path):
    exported = dacbert.export(classifier, tmp_path / "onnx", int8=True)
    assert list(exported.inputs) == ["input_ids", "token_type_ids", "attention_mask"]
    assert exported.path.stat().st_size < (classifier / "model.safetensors").stat().st_size / 2
    assert 0 < exported.int8_error < 0.1
    assert json.loads((tmp_path / "onnx" / "tokenizer.json").read_text())["truncation"]["max_length"] <= 100


def test_rotary_positions_take_any_batch_in_int8(bert, tmp_path):
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = AutoConfig.for_model("modernbert", vocab_size=600, pad_token_id=0, **shape)
    AutoModel.from_config(config).save_pretrained(tmp_path / "model")
    inputs = ["input_ids", "attention_mask"]
    AutoTokenizer.from_pretrained(bert, model_input_names=inputs).save_pretrained(tmp_path / "model")
    assert dacbert.export(tmp_path / "model", tmp_path / "onnx", int8=True).int8_error < 0.1


def test_a_graph_that_differs_from_the_model_is_not_written(classifier, tmp_path, monkeypatch, capsys):
    def wrong(**inputs):
        return {"logits": torch.ones(len(inputs["input_ids"]), 2)}

    monkeypatch.setattr("inference_dacbert.export.Graph.write", lambda *_: [])
    monkeypatch.setattr("inference_dacbert.export.ExportedModel", lambda _: wrong)
    assert "nothing was written" in error_of(
        capsys, "export", f"--model_name_or_path={classifier}", f"--output_dir={tmp_path / 'onnx'}"
    )
    assert not (tmp_path / "onnx").exists()


@pytest.mark.slow
def test_what_cannot_be_exported_is_refused(learned_run, tmp_path, capsys):
    def refusal(model, folder):
        return error_of(capsys, "export", f"--model_name_or_path={model}", f"--output_dir={folder}")

    assert "and no encoder" in refusal(learned_run / "chunker", tmp_path)
    assert "holds a checkpoint" in refusal(learned_run, learned_run)
