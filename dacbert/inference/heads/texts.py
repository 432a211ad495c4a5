"""A class, several classes or a score for each text, or pair of texts."""

import re
from functools import cached_property

import numpy as np
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from base_dacbert.checkpoints.finetuning_records import FinetuningRecord
from dacbert.inference.examples import Example, Needs
from dacbert.inference.runner import Advance

from .head import Answer, Head, rounded

THRESHOLD = 0.5  # for a model that may give a text several labels


class TextHead(Head):
    ARCHITECTURE = "ForSequenceClassification"
    MODEL = AutoModelForSequenceClassification

    @classmethod
    def needs(cls, record: FinetuningRecord | None) -> Needs:
        return Needs(record.is_pair, trained_on=record.text_column_names) if record else Needs(is_pair=None)

    @property
    def has_several_labels(self) -> bool:
        return self.config.problem_type == "multi_label_classification"

    @property
    def gives_scores(self) -> bool:
        return self.config.problem_type == "regression" or (len(self.labels) == 1 and not self.has_several_labels)

    @cached_property
    def classes(self) -> list[int] | list[str]:
        """A config has only names, but a data frame's whole numbers should equal their predictions."""
        are_numbers = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in self.labels)
        return list(map(int, self.labels)) if are_numbers else self.labels

    @cached_property
    def columns(self) -> list[str]:
        if self.gives_scores:
            return ["predicted_score"] if len(self.labels) == 1 else [f"predicted_{label}" for label in self.labels]
        each = [f"probability_{label}" for label in self.labels] if self.args.all_probabilities else []
        if self.has_several_labels:
            return ["predicted_labels", "probabilities", *each]
        return ["predicted_label", "probability", *each]

    def answer(self, examples: list[Example], advance: Advance) -> list[Answer]:
        rows = self.runner.tokenize([example.tidied for example in examples])
        outputs = self.runner.run(rows, self._reduce, advance)
        return [dict(zip(self.columns, self._cells(values), strict=True)) for values in outputs]

    def _reduce(self, logits: Tensor, _: Tensor) -> Tensor:
        return logits if self.gives_scores else logits.sigmoid() if self.has_several_labels else logits.softmax(dim=-1)

    def _cells(self, values: np.ndarray) -> list[object]:
        if self.gives_scores:
            return list(map(rounded, values))
        each = map(rounded, values) if self.args.all_probabilities else ()
        if self.has_several_labels:
            chosen = np.flatnonzero(values > THRESHOLD)
            return [[self.classes[number] for number in chosen], list(map(rounded, values[chosen])), *each]
        return [self.classes[values.argmax()], rounded(values.max()), *each]
