"""Checkpoints in an environment where this package is not installed."""

import contextlib
import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification, Trainer, TrainingArguments

from dacbert.cli import main
from model_cards.cards import CardOptions, model_card
from tests.hub_stand_in import WRITE_TOKEN
from tests.modeling_dacbert.auto_classes import AUTO_CLASSES

TEXT = "Davis had seen Mason in the bar."
OURS = "dacbert|model_cards|preprocessing|analysis"
PRELUDE = f"""
import importlib.util, os, torch, transformers
assert importlib.util.find_spec("modeling_dacbert") is None

def load(auto_class, name):
    return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=True)

def logits(auto_class, name):
    return load(auto_class, name)(**load("AutoTokenizer", name)({TEXT!r}, return_tensors="pt")).logits
"""


def run_without(left_out, folder, script):
    """Run in a new environment that links to every installed package but those left out."""
    venv.create(folder / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder / "env")}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search(left_out, entry.name):
            (packages / entry.name).symlink_to(entry)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [folder / "env" / "bin" / "python", "-I", "-c", PRELUDE + script]
    result = subprocess.run(
        command, cwd=folder, env=environment, text=True, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def snippet(card):
    return re.search(r"```python\n(.*?)```", card, re.S)[1]


@pytest.fixture
def fine_tuned(finished_run, tokenizer, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(finished_run, id2label={0: "short", 1: "long"})
    rows = [tokenizer(text).data | {"label": label} for label, text in enumerate(["Yes.", TEXT])]
    args = TrainingArguments(tmp_path / "tuned", max_steps=2, use_cpu=True, save_strategy="no")
    trainer = Trainer(model, args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    return tmp_path / "tuned"


@pytest.mark.slow
def test_checkpoints_and_their_cards_snippets_work_by_remote_code(hub, finished_run, fine_tuned, tokenizer, tmp_path):
    for folder, name in [(finished_run, "tester/pretrained"), (fine_tuned, "tester/tuned")]:
        main(["push", str(folder), f"--hub_model_id={name}", f"--hub_token={WRITE_TOKEN}"])
    script = f"""
torch.save([
    logits("AutoModelForMaskedLM", {str(finished_run)!r}),
    logits("AutoModelForMaskedLM", "tester/pretrained"),
    logits("AutoModelForSequenceClassification", "tester/tuned"),
], "logits.pt")
for auto_class, name in {AUTO_CLASSES}.items():
    assert type(load(auto_class, {str(finished_run / "checkpoint-2")!r})).__name__ == name
load("AutoModelForSequenceClassification", "tester/tuned").save_pretrained("saved_again")
load("AutoTokenizer", "tester/tuned").save_pretrained("saved_again")
assert logits("AutoModelForSequenceClassification", "saved_again").equal(torch.load("logits.pt")[2])
"""
    script += "".join(snippet(hub.files(name)["README.md"].decode()) for name in ("tester/pretrained", "tester/tuned"))
    script += f"os.chdir({str(finished_run)!r})\n" + snippet((finished_run / "README.md").read_text())
    filled, labelled, filled_locally = run_without(OURS, tmp_path, script).splitlines()
    assert "'token_str'" in filled
    assert filled == filled_locally
    assert re.search("'label': '(short|long)'", labelled)

    inputs = tokenizer(TEXT, return_tensors="pt")
    pretrained = AutoModelForMaskedLM.from_pretrained(finished_run)(**inputs).logits
    tuned = AutoModelForSequenceClassification.from_pretrained(fine_tuned)(**inputs).logits
    assert_close(torch.load(tmp_path / "logits.pt"), [pretrained, pretrained, tuned])
    again, first = (transformers.AutoConfig.from_pretrained(path) for path in (tmp_path / "saved_again", fine_tuned))
    assert (again.auto_map, again.started_from) == (first.auto_map, "out")
    assert {path.name for path in tmp_path.glob("saved_again/*.py")} == {path.name for path in fine_tuned.glob("*.py")}


@pytest.mark.slow
def test_only_dacbert_needs_spacy(finished_run, crammed_run, tmp_path):
    script = f"""
print(logits("AutoModelForMaskedLM", {str(crammed_run)!r}).shape[-1])
try:
    logits("AutoModelForMaskedLM", {str(finished_run)!r})
except OSError as error:
    print(error)
"""
    vocabulary, message = run_without(f"{OURS}|spacy|en_core", tmp_path, script).splitlines()
    assert vocabulary == "600"
    assert "pip install spacy" in message


@pytest.mark.slow
def test_a_learned_chunker_needs_only_torch_and_transformers(learned_run, tmp_path):
    script = f"""
name = {str(learned_run)!r}
print(transformers.pipeline("fill-mask", model=name, trust_remote_code=True)("It is in [MASK] list."))
model, tokenizer = load("AutoModelForSequenceClassification", name), load("AutoTokenizer", name)
before = {{key: value.clone() for key, value in model.state_dict().items()}}
rows = [tokenizer(text).data | {{"labels": label}} for label, text in enumerate(["Yes.", "It is in the list."])]
assert sorted(rows[0]) == ["attention_mask", "input_ids", "labels"]
args = transformers.TrainingArguments("tuned", max_steps=2, use_cpu=True, disable_tqdm=True)
transformers.Trainer(model, args, train_dataset=rows, processing_class=tokenizer).train()
changed = [key for key, value in model.state_dict().items() if not value.equal(before[key])]
assert any("POBJ.stack" in key for key in changed)
assert {{weight.requires_grad for weight in model.model.chunker.parameters()}} == {{False}}  # DDP would wait for them
"""
    others = "spacy|en_core|thinc|datasets|evaluate|pandas|pyarrow|pydantic|matplotlib|scipy|scikit|sklearn"
    assert "'token_str'" in run_without(f"{OURS}|{others}", tmp_path, script)


@pytest.mark.parametrize(
    ("auto_class", "shown"),
    [
        ("AutoModel", r"torch.Size\(\[1, \d+, 32\]\)"),
        ("AutoModelForMaskedLM", "'token_str'"),
        ("AutoModelForMultipleChoice", r"tensor\(\[\[0\.\d+, 0\.\d+\]\]"),
        ("AutoModelForQuestionAnswering", r"^\[CLS\]$"),
        ("AutoModelForSequenceClassification", "'label': 'LABEL_"),
        ("AutoModelForTokenClassification", "'entity': 'LABEL_"),
    ],
)
def test_every_heads_snippet_shows_its_prediction(auto_class, shown, finished_run, tokenizer, tmp_path, capsys):
    model = getattr(transformers, auto_class).from_pretrained(finished_run)
    if auto_class == "AutoModelForQuestionAnswering":  # all tokens tie, so the answer is the first
        torch.nn.init.zeros_(model.qa_outputs.weight)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    capsys.readouterr()
    with contextlib.chdir(tmp_path):
        exec(snippet(model_card(tmp_path, "weights", CardOptions(), with_curves=False).text), {})
    assert re.search(shown, capsys.readouterr().out)
