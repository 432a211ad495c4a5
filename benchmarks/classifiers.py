"""How good a classifier do the defaults of `dacbert finetune` give, and how soon, beside SetFit and a plain `Trainer`?

    python -m benchmarks.classifiers MODEL TRAIN TEST --seeds 1 2 3

The files are read as `finetune` reads them. Each rival is timed as a whole process that trains, saves its model and
labels the test rows. The score is macro F1, or micro F1 where a row has several labels. It needs `pip install setfit`.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import dacbert
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD, FinetuningRecord
from tasks_dacbert.kinds import read_task
from tasks_dacbert.task import OWN_TASK, TaskArguments
from training_dacbert.finetuning.reports import mean_and_deviation

from .plain_classifiers import PREDICTED
from .timing import timed

OURS = "`dacbert finetune`"


def read_rows(files: TaskArguments, rows: int | None) -> Iterator[pd.DataFrame]:
    """Those to train on and those to test on, with the labels' names."""
    task = read_task(files).sample(rows, None)
    names = task.kind.labels
    for split in (task.train, task.dev[OWN_TASK]):
        labels = [[names[one] for one in of] if isinstance(of, tuple) else names[of] for of in split.labels]
        yield pd.DataFrame({"text": [text for (text,) in split.texts], "label": labels})


def f1(true: list[Any], found: list[Any]) -> float:
    """`predict` gives a class that is named by a number as that number."""
    if not isinstance(true[0], list):
        return f1_score(true, list(map(str, found)), average="macro")
    found = [list(map(str, labels)) for labels in found]
    coding = MultiLabelBinarizer().fit(true + found)
    return f1_score(coding.transform(true), coding.transform(found), average="micro")


def rivals_of(ours: FinetuningRecord, setfit_steps: int) -> dict[str, list[str]]:
    """The arguments of the plain script for each."""
    like_ours = [f"--learning_rate={ours.run.learning_rate}", f"--num_train_epochs={ours.flags.num_train_epochs}"]
    like_ours += [f"--per_device_train_batch_size={ours.flags.batch_size}", "--warmup_steps=0.1"]
    rivals = {"`Trainer`": ["trainer"], "`Trainer` with our rate, warm-up, batch and epochs": ["trainer", *like_ours]}
    return rivals | (
        {f"SetFit, {setfit_steps} steps": ["setfit", f"--max_steps={setfit_steps}"]} if setfit_steps else {}
    )


def table(model: str, train: pd.DataFrame, test: pd.DataFrame, seeds: Sequence[int], setfit_steps: int) -> list[str]:
    scores, seconds = defaultdict(list), defaultdict(list)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            train_file, test_file, out = (Path(scratch, name) for name in ("train.jsonl", "test.jsonl", "ours"))
            train.to_json(train_file, orient="records", lines=True)
            test[["text"]].to_json(test_file, orient="records", lines=True)
            flags = [f"--model_name_or_path={model}", f"--train_file={train_file}", f"--test_file={test_file}"]
            seconds[OURS].append(timed("dacbert", "finetune", *flags, f"--seed={seed}", f"--output_dir={out}"))
            scores[OURS].append(f1(list(test.label), list(dacbert.predict(out, list(test.text), quiet=True).labels)))
            record = FinetuningRecord.read(next(out.glob(f"models/*/*/{FINETUNING_RECORD}")))
            for number, (name, (rival, *flags)) in enumerate(rivals_of(record, setfit_steps).items()):
                flags += [f"--seed={seed}", f"--output_dir={(out := Path(scratch, str(number)))}"]
                seconds[name].append(timed("benchmarks.plain_classifiers", rival, model, train_file, test_file, *flags))
                scores[name].append(f1(list(test.label), json.loads((out / PREDICTED).read_text())))
    body = [f"| {name} | {mean_and_deviation(scores[name])} | {fmean(seconds[name]):.0f} |" for name in scores]
    return ["| | F1 | seconds |", "| --- | ---: | ---: |", *body]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("--text_column_names", nargs=1, default=[])
    parser.add_argument("--max_train_samples", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument(
        "--setfit_steps", type=int, default=200, help="-1 for its default of all pairs, 0 for no SetFit."
    )
    args = parser.parse_args()
    files = TaskArguments(train_file=args.train, validation_file=args.test, text_column_names=args.text_column_names)
    train, test = read_rows(files, args.max_train_samples)
    print(*table(args.model, train, test, args.seeds, args.setfit_steps), sep="\n")


if __name__ == "__main__":
    main()
