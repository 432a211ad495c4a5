import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from transformers import AutoModel, AutoTokenizer

import dacbert
from base_dacbert.checkpoints import finding
from base_dacbert.pooling import modules_of
from dacbert.cli import main
from inference_dacbert import runner
from tests.support import error_of, saved

from .test_export import in_onnx

TEXTS = ["It is.", "", "The class has a true value in the list.", "A name, and a module. " * 3, "No"]


def command(model, input_file, *flags):
    files = [f"--input_file={input_file}", f"--output_file={input_file.with_suffix('.npy')}"]
    return ["embed", f"--model_name_or_path={model}", *files, "--use_cpu", *flags]


@pytest.fixture
def older_layout(bert, tmp_path):
    """As most sentence-transformers models on the Hub have it."""
    folder = shutil.copytree(bert, tmp_path / "model")
    parts = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(parts.items())
    ]
    pooling = {"word_embedding_dimension": 16, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    saved(folder, "modules.json", json.dumps(modules))
    saved(folder, "1_Pooling/config.json", json.dumps(pooling))
    saved(folder, "sentence_bert_config.json", json.dumps({"max_seq_length": 16, "do_lower_case": False}))
    return folder


@pytest.mark.parametrize("name", ["bert", "finished_run"])
def test_each_line_gets_the_mean_of_its_states(name, request, tmp_path, monkeypatch):
    folder, lines = request.getfixturevalue(name), saved(tmp_path, "new.txt", "\n".join(TEXTS))
    monkeypatch.setattr(runner, "GROUP_ROWS", 3)
    main(command(folder, lines, "--max_seq_length=64"))
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        expected = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(dim=0) for text in TEXTS]
    vectors = np.load(tmp_path / "new.npy")
    assert vectors.dtype == np.float32
    assert_allclose(vectors, torch.stack(expected), atol=1e-4)


def test_the_pooling_normalisation_and_length_of_the_hubs_models(older_layout, tmp_path):
    result = dacbert.embed(older_layout, TEXTS, output_file=tmp_path / "a.npy")
    assert_allclose(result, SentenceTransformer(str(older_layout), device="cpu").encode(TEXTS), atol=1e-5)
    assert repr(result) == "Vectors of width 16 (cls pooling, normalised) for 5 rows, of which 1 was truncated."


def test_every_pooling_with_a_dense_layer_and_a_prompt(bert, tmp_path):
    modes = Pooling.POOLING_MODES[::-1]
    modules = [Transformer(str(bert), max_seq_length=20), Pooling(16, modes), Dense(16 * len(modes), 8), Normalize()]
    model = SentenceTransformer(modules=modules, prompts={"q": "name: "}, default_prompt_name="q", device="cpu")
    model.save(str(tmp_path), create_model_card=False)
    texts = [text for text in TEXTS if text]
    assert_allclose(dacbert.embed(tmp_path, texts), model.encode(texts), atol=1e-5)


def test_flags_override_the_models_own_pooling(older_layout, bert):
    changed = dacbert.embed(older_layout, TEXTS, pooling="mean", normalize=False, max_seq_length=100)
    assert_allclose(changed, dacbert.embed(bert, TEXTS), atol=1e-6)


def test_a_shortened_vector_is_normalised_on_request(older_layout):
    saved(older_layout, "config_sentence_transformers.json", '{"truncate_dim": 4}')
    vectors = dacbert.embed(older_layout, TEXTS, normalize=True).vectors
    assert vectors.shape == (5, 4) and np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


def test_a_pooling_that_is_out_of_reach_is_not_lost_in_silence(monkeypatch, caplog):
    monkeypatch.setattr(finding, "hf_hub_download", Mock(side_effect=LocalEntryNotFoundError("offline")))
    monkeypatch.setattr(finding.logger, "handlers", [caplog.handler])
    modules_of("someone/encoder")
    assert "whether someone/encoder has a modules.json" in caplog.text


def test_a_row_that_just_fits_is_not_counted_as_truncated(bert):
    assert dacbert.embed(bert, ["a " * count for count in (5, 6, 7)], max_seq_length=8).truncated == 1


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("modules.json", '[{"type": "models.LSTM", "path": "1"}]', "its module models.LSTM needs"),
        ("modules.json", "[", "its modules.json is damaged"),
        ("1_Pooling/config.json", '{"embedding_dimension": 16, "pooling_mode": "median"}', "median"),
    ],
)
def test_a_pooling_that_cannot_be_honoured_is_refused(name, content, message, older_layout, tmp_path, capsys):
    saved(older_layout, name, content)
    assert message in error_of(capsys, *command(older_layout, saved(tmp_path, "a.txt", "It is.")))


def test_no_row_is_left_out(bert, tmp_path, capsys):
    table = saved(tmp_path, "a.csv", "id,text\n1,It is.\n2,It is, too.\n")
    assert "line 3: 3 cells" in error_of(capsys, *command(bert, table))
    assert "no row can be left out" in error_of(capsys, *command(bert, table, "--skip_broken"))
    assert list(tmp_path.iterdir()) == [table]


def test_an_empty_row_has_a_vector_in_its_place(bert, tmp_path):
    vectors = dacbert.embed(bert, saved(tmp_path, "a.tsv", "id\ttext\n1\tIt is.\n\t\n3\tNo\n"))
    assert_allclose(vectors, dacbert.embed(bert, ["It is.", "", "No"]), atol=1e-6)


def test_a_users_own_array_is_not_replaced(bert, tmp_path, capsys):
    np.save(tmp_path / "a.npy", [7])
    assert "would be lost" in error_of(capsys, *command(bert, saved(tmp_path, "a.txt", "It is.")))
    assert np.load(tmp_path / "a.npy").tolist() == [7]


def test_the_graph_of_a_sentence_encoder_gives_the_same_vectors(older_layout, tmp_path):
    config = json.loads((older_layout / "config.json").read_text()) | {"architectures": ["BertForMaskedLM"]}
    saved(older_layout, "config.json", json.dumps(config | {"num_hidden_layers": 1}))
    saved(older_layout, "config_sentence_transformers.json", '{"prompts": {"q": "name: "}, "default_prompt_name": "q"}')
    texts, exported = [text for text in TEXTS if text], dacbert.export(older_layout, tmp_path / "onnx")
    assert exported.max_length == 16
    assert_allclose(
        in_onnx(tmp_path / "onnx", texts, "sentence_embedding"), dacbert.embed(older_layout, texts), atol=1e-5
    )
