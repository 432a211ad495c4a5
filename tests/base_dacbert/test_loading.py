import json
import shutil

import pytest
from transformers import AutoModel

import dacbert
from base_dacbert.checkpoints.loading import load_whole
from modeling_dacbert import DacbertModel
from tests.support import error_of, small_model, zero_a_run_of_bytes


@pytest.fixture
def checkpoint(tokenizer, tmp_path):
    small_model().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_a_file_that_is_cut_short_gets_one_line(checkpoint, name, capsys):
    (checkpoint / name).write_bytes((checkpoint / name).read_bytes()[:100])
    line = error_of(capsys, "explain", f"--model_name_or_path={checkpoint}", "It works.").splitlines()[-1]
    assert f"cannot use the model {checkpoint}" in line


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("config.json", {"hidden_size": "wide"}, "hidden_size"),
        ("config.json", {"hidden_size": 32}, "does not have the shape that config.json gives it"),
        ("config.json", {"num_hidden_layers": 3}, "of the encoder's weights"),
        ("config.json", {"dtype": "zz"}, "zz"),
        ("tokenizer.json", {"added_tokens": 1}, ""),
        ("tokenizer.json", {"normalizer": {"type": "Unknown"}}, "Normalizer"),
    ],
)
def test_settings_that_do_not_fit_are_bad_input(checkpoint, name, change, reason):
    (checkpoint / name).write_text(json.dumps(json.loads((checkpoint / name).read_text()) | change))
    with pytest.raises(dacbert.InputError, match=f"cannot use the model .*{reason}"):
        dacbert.explain(checkpoint, "It works.")


@pytest.mark.parametrize("bug", [AttributeError, KeyError, RuntimeError, TypeError])
def test_our_own_bug_is_not_blamed_on_the_user(checkpoint, bug, monkeypatch):
    def fail(self):
        raise bug("ours")

    monkeypatch.setattr(DacbertModel, "post_init", fail)
    with pytest.raises(bug, match="ours"):
        dacbert.explain(checkpoint, "It works.")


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
        load_whole(AutoModel, str(name))
    assert caplog.text.count("changed after the run saved it") == 1
