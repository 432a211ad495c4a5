"""What each stored checkpoint computes. As a script, it uses the checkpoints' own code and writes a JSON file."""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

TEXTS = ["The baker put the key on the shelf.", "She said that the old boat was very dry."]
CHECKPOINTS = {
    "models/spacy": "AutoModelForMaskedLM",
    "models/learned": "AutoModelForMaskedLM",
    "models/crammed": "AutoModelForMaskedLM",
    "models/learned/chunker": "DacbertForChunking",
    "models/learned/stage1": "DacbertForChunkMaskedLM",
    "models/spacy/stage1": "DacbertForChunkMaskedLM",
    "sweep/models/spacy/custom": "AutoModelForSequenceClassification",
    "sweep/models/crammed-syntax/custom": "AutoModelForSequenceClassification",
}
LOGIT_STRIDE = 16  # keeps the record small


def load(folder, class_name, package):
    """With the classes of `package`, or with the checkpoint's own code if that is None."""
    trust = {"trust_remote_code": package is None}
    if class_name.startswith("Auto"):
        model, report = getattr(transformers, class_name).from_pretrained(folder, output_loading_info=True, **trust)
    else:
        reference = f"auto_dacbert.{class_name}"
        kind = getattr(package, class_name) if package else get_class_from_dynamic_module(reference, folder)
        model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert type(model).__module__.startswith("modeling_dacbert" if package else "transformers_modules")
    return model, transformers.AutoTokenizer.from_pretrained(folder, **trust)


@torch.no_grad()
def outputs_of(folder, class_name, package):
    model, tokenizer = load(str(folder), class_name, package)
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    ids, is_token = inputs["input_ids"], inputs["attention_mask"].bool()
    if class_name == "DacbertForChunking":
        one_token_chunks = torch.where(is_token, 1, -100)[..., None].repeat(1, 1, 4)
        outputs = {
            "loss": model(**inputs, labels=one_token_chunks).loss,
            "loss_of_no_chunks": model(**inputs, labels=one_token_chunks.clamp(max=0)).loss,
        }
    elif class_name == "DacbertForChunkMaskedLM":
        outputs = {"loss": model(**inputs, labels=ids.where(is_token, -100)).loss}
    else:
        result = model(**inputs, output_hidden_states=True)
        outputs = {
            "logits": result.logits[is_token][:, ::LOGIT_STRIDE] if result.logits.ndim == 3 else result.logits,
            "first_hidden_state": result.hidden_states[0][is_token],
            "last_hidden_state": result.hidden_states[-1][is_token],
        }
    return {name: value.tolist() for name, value in {**inputs, **outputs}.items()}


if __name__ == "__main__":
    sys.modules["modeling_dacbert"] = None  # as if it were not installed
    samples, output_file = map(Path, sys.argv[1:])
    found = {name: outputs_of(samples / name, class_name, None) for name, class_name in CHECKPOINTS.items()}
    output_file.write_text(json.dumps(found), encoding="utf-8")
