"""A tagger from transformers alone, as a yardstick for `dacbert finetune`. It imports nothing of ours.

python -m benchmarks.plain_tagger MODEL train.conll dev.conll --output_dir out [flags of TrainingArguments]
"""

import re
from pathlib import Path
from typing import Any

from seqeval.metrics import f1_score
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)

Sentence = list[list[str]]  # a word and its tag for each line


def read(path: Path) -> list[Sentence]:
    blocks = re.split(r"\n\s*\n", path.read_text(encoding="utf-8").strip())
    return [[line.split("\t") for line in block.split("\n")] for block in blocks]


def encode(sentence: Sentence, tokenizer: Any, names: list[str]) -> Any:
    """As `run_ner.py --label_all_tokens` does: a word's later pieces continue its entity."""
    row = tokenizer([word for word, _ in sentence], is_split_into_words=True, truncation=True)
    row["labels"], previous = [], None
    for word in row.word_ids():
        if word is None:
            row["labels"].append(-100)
        else:
            tag = sentence[word][1]
            row["labels"].append(names.index(re.sub("^B-", "I-", tag) if word == previous else tag))
        previous = word
    return row


def main() -> None:
    parser = HfArgumentParser(TrainingArguments, description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs=2, type=Path)
    parser.set_defaults(lr_scheduler_type="cosine", warmup_steps=0.1, weight_decay=0.01, save_strategy="no")
    parser.set_defaults(per_device_train_batch_size=16, learning_rate=5e-5, num_train_epochs=5, seed=1)
    args, given = parser.parse_args_into_dataclasses()

    train, dev = map(read, given.files)
    names = sorted({tag for sentence in train for _, tag in sentence})
    set_seed(args.seed)
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    model = AutoModelForTokenClassification.from_pretrained(given.model, num_labels=len(names), use_kernels=False)
    train_rows, dev_rows = ([encode(sentence, tokenizer, names) for sentence in split] for split in (train, dev))
    trainer = Trainer(model, args, DataCollatorForTokenClassification(tokenizer), [row.data for row in train_rows])
    trainer.train()

    args.train_sampling_strategy = "random"  # grouping would shuffle the predictions too
    best = trainer.predict([row.data for row in dev_rows]).predictions.argmax(axis=-1)
    predicted = [
        [names[numbers[span.start]] if (span := row.word_to_tokens(word)) else "O" for word in range(len(sentence))]
        for sentence, row, numbers in zip(dev, dev_rows, best, strict=True)
    ]
    print(f"Entity F1: {100 * f1_score([[tag for _, tag in sentence] for sentence in dev], predicted):.2f}")


if __name__ == "__main__":
    main()
