"""A role, or none, for each pair of a given predicate and a word."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

from sklearn.metrics import f1_score
from transformers import AutoModel, PreTrainedModel

from modeling_dacbert import EncoderForSemanticRoles
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.tasks.columns import write_columns
from preprocessing.tasks.roles import NO_ROLE, load_roles, with_roles
from preprocessing.tasks.task import Split
from training_dacbert.finetuning.arguments import TaskArguments
from training_dacbert.finetuning.encoders import Encoder

from .windows import Window
from .words import Output, WordTask


class RoleTask(WordTask):
    DESCRIPTION = "semantic roles"
    PREDICTIONS_SUFFIX = ".conllu"
    HEAD = EncoderForSemanticRoles

    @classmethod
    def read(cls, name: str, args: TaskArguments) -> Self:
        args.refuse(
            ["text_column_names", "label_column_name", "do_regression", "metric_name"], "has no effect on roles"
        )
        return cls(**vars(load_roles(name, args.files, args)))

    def words(self, text: Any) -> Sequence[str]:
        return text.words

    def count_labels(self, text: Any) -> int:
        return len(text.predicates) * len(text.words)

    def lay_out(self, window: Window, text: Any, labels: Sequence[str] | None) -> tuple[list[Output], dict[str, Any]]:
        pairs, inputs = window.pair_up(text.predicates)
        slots = [column * len(text.words) + word for column, word in pairs]
        if labels is not None:
            inputs["labels"] = [self.numbers.get(labels[slot], IGNORE_INDEX) for slot in slots]
        return [Output(place, slot) for place, slot in enumerate(slots)], inputs

    def new_model(self, encoder: Encoder) -> PreTrainedModel:
        bare = encoder.model(AutoModel, self.label_names)
        return EncoderForSemanticRoles(bare.config, bare)

    def score(self, split: Split, predictions: Sequence[Any]) -> float | None:
        gold, predicted = list(chain(*split.labels or [])), list(chain(*predictions))
        roles = sorted({*gold, *predicted} - {NO_ROLE})
        return float(f1_score(gold, predicted, labels=roles, average="micro", zero_division=0))

    def write_predictions(self, path: Path, split: Split, predictions: Sequence[Any]) -> None:
        write_columns(path, map(with_roles, split.texts, predictions))
