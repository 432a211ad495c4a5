"""What a user would write in place of `dacbert finetune`: a plain `Trainer`, or SetFit.

    python -m benchmarks.plain_classifiers {trainer,setfit} MODEL TRAIN.jsonl TEST.jsonl --output_dir out [flags]

It imports nothing of ours. A row has a `text`, and as its `label` a class's name or a list of them. The flags are those
of `TrainingArguments`, of which SetFit takes `--seed` and `--max_steps`. The test rows' labels go to `predicted.json`.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset
from sklearn.preprocessing import LabelEncoder, MultiLabelBinarizer
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)

PREDICTED = "predicted.json"


def with_trainer(name: str, texts: list[str], labels: np.ndarray, test: list[str], args: Any) -> np.ndarray:
    has_several, tokenizer = labels.ndim == 2, AutoTokenizer.from_pretrained(name)
    count = labels.shape[1] if has_several else int(labels.max()) + 1
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=count)
    targets = labels.astype(np.float32) if has_several else labels
    rows = Dataset.from_dict({**tokenizer(texts, truncation=True), "labels": targets})
    trainer = Trainer(model, args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    logits = trainer.predict(Dataset.from_dict(tokenizer(test, truncation=True))).predictions
    return logits > 0 if has_several else logits.argmax(axis=1)


def with_setfit(name: str, texts: list[str], labels: np.ndarray, test: list[str], args: Any) -> np.ndarray:
    import setfit

    model = setfit.SetFitModel.from_pretrained(name, multi_target_strategy="one-vs-rest" if labels.ndim == 2 else None)
    flags = setfit.TrainingArguments(
        args.output_dir, seed=args.seed, max_steps=args.max_steps, save_strategy="no", show_progress_bar=False
    )
    setfit.Trainer(model, flags, Dataset.from_dict({"text": texts, "label": labels})).train()
    model.save_pretrained(args.output_dir)
    return model.predict(test, as_numpy=True)


def main() -> None:
    rivals = {"trainer": with_trainer, "setfit": with_setfit}
    parser = HfArgumentParser(TrainingArguments, description=__doc__)
    parser.add_argument("rival", choices=rivals)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.set_defaults(save_strategy="no", disable_tqdm=True)
    args, given = parser.parse_args_into_dataclasses()

    train, test = (pd.read_json(path, lines=True, dtype=False) for path in (given.train, given.test))
    coding = MultiLabelBinarizer() if isinstance(train.label[0], list) else LabelEncoder()
    set_seed(args.seed)
    found = rivals[given.rival](given.model, list(train.text), coding.fit_transform(train.label), list(test.text), args)
    Path(args.output_dir, PREDICTED).write_text(json.dumps(list(coding.inverse_transform(found))))


if __name__ == "__main__":
    main()
