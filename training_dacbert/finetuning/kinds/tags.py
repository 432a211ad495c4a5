"""A tag for each word."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

from seqeval.metrics import f1_score
from sklearn.metrics import accuracy_score
from transformers import AutoModelForTokenClassification

from base_dacbert.errors import InputError
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.tasks.columns import write_columns
from preprocessing.tasks.tags import ENTITY_F1, continuation, load_tags
from preprocessing.tasks.task import Split
from training_dacbert.finetuning.arguments import TaskArguments

from .windows import Window
from .words import Output, WordTask


class TagTask(WordTask):
    DESCRIPTION = "tagged words"
    PREDICTIONS_SUFFIX = ".conll"
    HEAD = AutoModelForTokenClassification

    @classmethod
    def read(cls, name: str, args: TaskArguments) -> Self:
        args.refuse(["do_regression"], "has no effect on tags")
        if len(args.text_column_names) > 1 or args.metric_name not in (None, "accuracy", "f1"):
            raise InputError("tags take one column in --text_column_names, and accuracy or f1 as --metric_name")
        columns = (next(iter(args.text_column_names), None), args.label_column_name)
        return cls(**vars(load_tags(name, args.files, *columns, args.metric_name, args)))

    def count_labels(self, text: Any) -> int:
        return len(text)

    def lay_out(self, window: Window, text: Any, labels: Sequence[str] | None) -> tuple[list[Output], dict[str, Any]]:
        """A word's first piece answers for it. The others are taught too, since a pipeline reads them all."""
        outputs = [Output(window.pieces[word][0], word) for word in window.own]
        if labels is None:
            return outputs, {}
        numbers = [IGNORE_INDEX] * len(window.inputs["input_ids"])
        for first, word in outputs:
            later = continuation(labels[word]) if self.metric == ENTITY_F1 else labels[word]
            for place in window.pieces[word]:
                numbers[place] = self.numbers.get(labels[word] if place == first else later, IGNORE_INDEX)
        return outputs, {"labels": numbers}

    def score(self, split: Split, predictions: Sequence[Any]) -> float | None:
        gold = list(map(list, split.labels or []))
        if self.metric == ENTITY_F1:
            return float(f1_score(gold, list(predictions), zero_division=0))
        return float(accuracy_score(list(chain(*gold)), list(chain(*predictions))))

    def write_predictions(self, path: Path, split: Split, predictions: Sequence[Any]) -> None:
        sentences = zip(split.texts, predictions, strict=True)
        write_columns(path, (zip(words, tags, strict=True) for words, tags in sentences))
