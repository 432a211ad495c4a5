"""What a sweep needs of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import datasets
import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from preprocessing.tasks.task import Split, Task
from training_dacbert.finetuning.arguments import TaskArguments
from training_dacbert.finetuning.encoded import Collator
from training_dacbert.finetuning.encoders import Encoder


class TaskKind(Task, ABC):
    """A task's rows, with the way to learn them. Predictions have the form of a split's labels."""

    DESCRIPTION: ClassVar[str]
    PREDICTIONS_SUFFIX: ClassVar[str]
    HEAD: ClassVar[Any]  # its `from_pretrained` opens a saved model
    HAS_WORDS: ClassVar[bool] = False  # whether the text comes split into them

    @classmethod
    @abstractmethod
    def read(cls, name: str, args: TaskArguments) -> Self:
        """From the user's own files."""

    @property
    def is_pair(self) -> bool:
        return False

    def words(self, text: Any) -> Sequence[str]:
        """The strings that the model reads of a row."""
        return text

    def check(self) -> None:
        """Refuse, before any training, a sample of the rows that cannot be scored."""

    @abstractmethod
    def encode(self, split: Split, encoder: Encoder, args: TaskArguments) -> datasets.Dataset:
        """Unpadded, so that each batch is padded only as far as it needs."""

    def new_model(self, encoder: Encoder) -> PreTrainedModel:
        return encoder.model(self.HEAD, self.label_names)

    def collator(self, tokenizer: Any, removed: str | None) -> Collator:
        return Collator(tokenizer, removed)

    def choose(self, logits: Tensor) -> Tensor:
        """A batch's answers, so that its logits need not be kept."""
        return logits.argmax(dim=-1)

    @abstractmethod
    def decode(self, split: Split, rows: datasets.Dataset, chosen: np.ndarray) -> list[Any]:
        """The predictions, from what was chosen for each of the split's encoded rows."""

    @abstractmethod
    def score(self, split: Split, predictions: Sequence[Any]) -> float | None:
        """None where the metric is undefined."""

    @abstractmethod
    def majority(self, split: Split) -> list[Any]:
        """The predictions that give the commonest training label everywhere."""

    def is_constant(self, predictions: Sequence[Any]) -> bool:
        return len(set(predictions)) == 1

    @abstractmethod
    def write_predictions(self, path: Path, split: Split, predictions: Sequence[Any]) -> None: ...
