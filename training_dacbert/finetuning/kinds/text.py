"""A class or a score for each text, or pair of texts."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any, Self

import datasets
import numpy as np
from torch import Tensor
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from base_dacbert.long_texts import without_excess
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.tasks.own_task import load_own_task
from preprocessing.tasks.task import Split
from training_dacbert.finetuning import metrics
from training_dacbert.finetuning.arguments import TaskArguments
from training_dacbert.finetuning.encoded import tokenize
from training_dacbert.finetuning.encoders import Encoder
from training_dacbert.finetuning.reports.submission import write_submission

from .kind import TaskKind

# `Trainer` counts the labels of all micro-batches but those of -100, so such a score becomes the float beside it.
_NEXT_TO_IGNORED = float(np.nextafter(np.float32(IGNORE_INDEX), np.float32(0)))


class TextTask(TaskKind):
    DESCRIPTION = "labelled texts"
    PREDICTIONS_SUFFIX = ".tsv"
    HEAD = AutoModelForSequenceClassification

    @classmethod
    def read(cls, name: str, args: TaskArguments) -> Self:
        columns = (args.text_column_names or ["text"], args.label_column_name or "label")
        task = load_own_task(name, args.files, *columns, args.do_regression, args.metric_name, args)
        return cls(**vars(task))

    @property
    def is_pair(self) -> bool:
        return len(self.train.texts[0]) == 2

    def check(self) -> None:
        metrics.check_metric(self)

    def encode(self, split: Split, encoder: Encoder, args: TaskArguments) -> datasets.Dataset:
        texts = [without_excess(encoder.tokenizer, of_row, args.max_seq_length) for of_row in split.texts]
        rows = tokenize(texts, encoder, args)
        if split.labels is None:
            return rows
        labels = [_NEXT_TO_IGNORED if np.float32(label) == IGNORE_INDEX else label for label in split.labels]
        return rows.add_column("labels", labels, new_fingerprint="labelled")

    def new_model(self, encoder: Encoder) -> PreTrainedModel:
        problem_type = "single_label_classification" if self.label_names else "regression"
        return encoder.model(self.HEAD, self.label_names or ["score"], problem_type)

    def choose(self, logits: Tensor) -> Tensor:
        return logits.argmax(dim=-1) if self.label_names else logits[:, 0]

    def decode(self, split: Split, rows: datasets.Dataset, chosen: np.ndarray) -> list[Any]:
        return (chosen.astype(int) if self.label_names else chosen).tolist()

    def score(self, split: Split, predictions: Sequence[Any]) -> float | None:
        return metrics.score(self, split, predictions)

    def majority(self, split: Split) -> list[Any]:
        return [mode(self.train.labels or [])] * len(split)

    def write_predictions(self, path: Path, split: Split, predictions: Sequence[Any]) -> None:
        write_submission(path, self, np.array(predictions))
