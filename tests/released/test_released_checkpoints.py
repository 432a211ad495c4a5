"""The release's checkpoints compute what they did, and can still be shared."""

import subprocess
import sys

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

import modeling_dacbert

from . import model_outputs, uses
from .model_outputs import CHECKPOINTS, TEXTS, outputs_of
from .samples import assert_as_recorded, read_json, run


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_outputs_with_the_installed_package(name, unpacked, recorded):
    assert_as_recorded(outputs_of(unpacked / name, CHECKPOINTS[name], modeling_dacbert), recorded["checkpoints"][name])


@pytest.mark.slow
def test_outputs_with_the_checkpoints_own_code(unpacked, recorded, tmp_path):
    """In another process, since transformers prefers the classes that are registered in this one."""
    command = [sys.executable, "-P", model_outputs.__file__, unpacked, tmp_path / "outputs.json"]
    subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    assert_as_recorded(read_json(tmp_path / "outputs.json"), recorded["checkpoints"])


@pytest.mark.parametrize("name", ["models/spacy", "models/learned", "models/crammed"])
def test_the_bare_encoder_gives_the_same_states(name, unpacked, recorded):
    inputs = AutoTokenizer.from_pretrained(unpacked / name)(TEXTS, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(unpacked / name)(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
    assert_as_recorded(states.tolist(), recorded["checkpoints"][name]["last_hidden_state"])


@pytest.mark.parametrize("name", ["models/spacy", "models/learned"])
def test_explanations(name, unpacked, recorded):
    assert_as_recorded(uses.explain(unpacked / name), recorded["explanations"][name])


def test_a_stored_chunker_goes_into_a_stored_checkpoint(copy_samples):
    copy_samples("models")
    run("add-chunker --model_name_or_path models/spacy --chunker_name_or_path models/learned/chunker --output_dir both")
    parts = load_file("models/spacy/model.safetensors")
    parts |= {f"model.{name}": value for name, value in load_file("models/learned/chunker/model.safetensors").items()}
    assert_close(load_file("both/model.safetensors"), parts, atol=0, rtol=0)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_dry_run_of_pushing_a_checkpoint(name, copy_samples, capsys):
    copy_samples(name)
    run(f"push {name} --hub_model_id someone/sample --dry_run")
    shown = capsys.readouterr().out
    for expected in ("someone/sample", "model.safetensors", "config.json", "tokenizer.json", "auto_dacbert.py"):
        assert expected in shown
    # Only a record that is still accepted for these weights gives curves, or scores in the card's metadata.
    assert ("model-index" if name.startswith("sweep") else "curves.png") in shown
