import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from torch.testing import assert_close
from transformers import (
    AutoModelForMaskedLM,
    BertModel,
    ModernBertConfig,
    ModernBertModel,
    PreTrainedModel,
    RobertaConfig,
)

import dacbert
from base_dacbert.checkpoints import finding
from base_dacbert.checkpoints.contents import weights_by_step
from base_dacbert.encoder import Encoder
from base_dacbert.errors import InputError
from dacbert.cli import main
from modeling_dacbert import DacbertModel
from tests.support import error_of, saved, small_model, zero_a_run_of_bytes


@pytest.fixture
def checkpoint(tokenizer, tmp_path):
    small_model().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def bert_copy(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "bert")


def open_whole(folder):
    encoder = Encoder.open(str(folder))
    return encoder.tokenizer, encoder.load()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_a_file_that_is_cut_short_gets_one_line(checkpoint, name, capsys):
    (checkpoint / name).write_bytes((checkpoint / name).read_bytes()[:100])
    line = error_of(capsys, "explain", f"--model_name_or_path={checkpoint}", "It works.").splitlines()[-1]
    assert f"cannot use the model {checkpoint}" in line


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("config.json", {"hidden_size": "wide"}, "hidden_size"),
        ("config.json", {"hidden_size": 18}, "multiple of twice"),
        ("config.json", {"hidden_size": 32}, "does not have the shape that config.json gives it"),
        ("config.json", {"num_hidden_layers": 3}, "of the encoder's weights"),
        ("config.json", {"dtype": "zz"}, "zz"),
        ("tokenizer.json", {"added_tokens": 1}, ""),
        ("tokenizer.json", {"normalizer": {"type": "Unknown"}}, "Normalizer"),
    ],
)
def test_settings_that_do_not_fit_are_bad_input(checkpoint, name, change, reason):
    (checkpoint / name).write_text(json.dumps(json.loads((checkpoint / name).read_text()) | change))
    with pytest.raises(InputError, match=f"cannot use the model .*{reason}"):
        open_whole(checkpoint)


@pytest.mark.parametrize("bug", [AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError])
def test_our_own_bug_is_not_blamed_on_the_user(checkpoint, bug, monkeypatch):
    def fail(self):
        raise bug("ours")

    monkeypatch.setattr(DacbertModel, "post_init", fail)
    with pytest.raises(bug, match="ours"):
        open_whole(checkpoint)


def test_nor_is_our_wrong_use_of_a_library(checkpoint, bert, monkeypatch):
    with pytest.raises(TypeError, match="no_such_option"):
        Encoder.open(str(bert)).load(no_such_option=1)
    monkeypatch.setattr(DacbertModel, "post_init", lambda _: torch.nn.Dropout(2))
    with pytest.raises(ValueError, match="dropout probability"):
        open_whole(checkpoint)


def test_a_traceback_is_shown_on_request(tmp_path, monkeypatch, capsys):
    command = ["explain", f"--model_name_or_path={tmp_path}", "It works."]
    monkeypatch.delenv("DACBERT_TRACEBACK", raising=False)
    (line,) = error_of(capsys, *command).splitlines()
    monkeypatch.setenv("DACBERT_TRACEBACK", "1")
    shown = error_of(capsys, *command)
    assert shown.startswith("Traceback") and "in from_pretrained" in shown and shown.endswith(f"{line}\n")


def test_weights_with_zeroed_bytes_are_named_once(crammed_run, tmp_path, caplog):
    folder = shutil.copytree(crammed_run, tmp_path / "model")
    zero_a_run_of_bytes(folder / "model.safetensors")
    for name in (crammed_run, folder, folder):
        open_whole(name)
    assert caplog.text.count("changed after the run saved it") == 1


def test_no_kernel_is_asked_of_the_hub(bert, monkeypatch):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, wanted, *__, **___: asked.append(wanted))
    open_whole(bert)
    assert asked and not any(asked)


def test_weights_in_a_bin_file_are_read(bert, bert_copy):
    torch.save(load_file(bert / "model.safetensors"), bert_copy / "pytorch_model.bin")
    assert Encoder.open(str(bert_copy)).fingerprint == Encoder.open(str(bert)).fingerprint
    (bert_copy / "model.safetensors").unlink()
    encoder = Encoder.open(str(bert_copy))
    assert_close(encoder.load().state_dict(), BertModel.from_pretrained(bert).state_dict())
    assert encoder.fingerprint != Encoder.open(str(bert)).fingerprint


def test_a_bin_file_that_holds_more_than_tensors_is_refused(bert_copy):
    (bert_copy / "model.safetensors").unlink()
    torch.save({"weight": Path("not a tensor")}, bert_copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="Weights only load failed"):
        open_whole(bert_copy)


def test_a_head_that_the_checkpoint_lacks_is_new_only_on_request(bert):
    encoder = Encoder.open(str(bert))
    assert "cls.predictions.bias" in encoder.load_noting_new(AutoModelForMaskedLM).new_weights
    with pytest.raises(InputError, match="of the head's weights"):
        encoder.load(AutoModelForMaskedLM)


def test_the_limit_on_length_follows_the_positions(bert, bert_copy, checkpoint):
    RobertaConfig(max_position_embeddings=66, num_hidden_layers=1).save_pretrained(bert_copy)
    stock, roberta, ours = (Encoder.open(str(folder)) for folder in (bert, bert_copy, checkpoint))
    assert (stock.length(None), roberta.position_limit, ours.length(9999)) == (100, 64, 9999)
    with pytest.raises(InputError, match="--max_seq_length 65 is more than the 64"):
        roberta.length(65)


@pytest.mark.parametrize(("maker", "dropout"), [("dacbert", 0.25), ("others", 0.0)])
def test_a_modernbert_keeps_its_rotary_bases_and_only_ours_gets_dropout(maker, dropout, tmp_path):
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = ModernBertConfig(**shape, global_rope_theta=500.0, local_rope_theta=70.0, pretrained_with=maker)
    ModernBertModel(config).save_pretrained(tmp_path)
    encoder = Encoder.open(str(tmp_path)).for_finetuning(0.25)
    for model in (encoder.load(), encoder.load(config=encoder.config), encoder.untrained()):
        stored = json.loads(model.config.to_json_string())
        assert (stored["global_rope_theta"], stored["local_rope_theta"]) == (500, 70)
    assert model.config.mlp_dropout == model.config.attention_dropout == dropout


def test_a_sentence_encoder_keeps_its_pooling_prompt_and_length(bert, tmp_path):
    modules = [Transformer(str(bert), max_seq_length=12), Pooling(16, ["max", "cls"]), Dense(32, 8), Normalize()]
    model = SentenceTransformer(modules=modules, prompts={"q": "name: "}, default_prompt_name="q", device="cpu")
    model.save(str(tmp_path), create_model_card=False)
    texts, encoder = ["It is.", "The class has a true value in the list. " * 3], Encoder.open(str(tmp_path))
    pooling, cut = encoder.pooling(), {"truncation": True, "max_length": encoder.length(None)}
    inputs = encoder.tokenizer(list(map(pooling.text, texts)), padding=True, return_tensors="pt", **cut)
    vectors = pooling(encoder.load()(**inputs)[0], inputs["attention_mask"])
    assert_close(vectors, model.encode(texts, convert_to_tensor=True))
    assert str(pooling) == "max and cls pooling, normalised"


def test_the_output_folder_of_finetune_is_its_model_everywhere(bert, treebank, tmp_path, capsys):
    rows = saved(tmp_path, "a.csv", "text,label\n" + "It is.,yes\nIt is not.,no\n" * 10)
    out = tmp_path / "out"
    flags = [f"--train_file={rows}", f"--validation_file={rows}", "--max_steps=1", "--seed=1", f"--output_dir={out}"]
    main(["finetune", f"--model_name_or_path={bert}", *flags])
    (model,) = out.glob("models/*/*")
    assert Encoder.open(str(out)).name == dacbert.Ranker.fit(treebank, out).model == str(model)
    assert list(dacbert.study_norms(treebank, out, control=False).controls) == ["out"]
    main(["push", str(out), "--hub_model_id=a/b", "--dry_run"])
    assert 'pipeline("text-classification"' in capsys.readouterr().out


def test_a_runs_milestones_and_whole_checkpoints_are_found_by_step(tmp_path):
    for name in ("milestones/step-20", "milestones/step-100", "milestones/step-best", "checkpoint-130"):
        saved(tmp_path, f"{name}/config.json", "{}")
    saved(tmp_path, "checkpoint-120/trainer_state.json", '{"global_step": 120}')
    found = {step: path.name for step, path in weights_by_step(tmp_path).items()}
    assert list(found.items()) == [(20, "step-20"), (100, "step-100"), (120, "checkpoint-120")]


@pytest.mark.parametrize("status, is_in_doubt", [(404, False), (503, True), (None, True)])
def test_a_mirror_that_lacks_a_file_is_not_out_of_reach(monkeypatch, caplog, status, is_in_doubt):
    def download(*_):
        response = SimpleNamespace(status_code=status, headers={}, request=None)
        raise LocalEntryNotFoundError("") from HfHubHTTPError("", response=response) if status else None

    monkeypatch.setattr(finding, "hf_hub_download", download)
    assert finding.file_of("owner/absent", "modules.json", is_vital=True) is None
    assert ("out of reach" in caplog.text) == is_in_doubt
