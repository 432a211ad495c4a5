"""What tags and roles share: a sentence has a list of labels, and each output of the model is for one of them."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from statistics import mode
from typing import Any, NamedTuple

import datasets
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from base_dacbert.errors import InputError
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.tasks.task import Split
from training_dacbert.finetuning.arguments import TaskArguments
from training_dacbert.finetuning.encoded import Collator, tokenize
from training_dacbert.finetuning.encoders import Encoder

from .kind import TaskKind
from .windows import Window, cut_into_windows


class Output(NamedTuple):
    place: int  # among a window's outputs
    slot: int  # among its sentence's labels


class WordCollator(Collator):
    """Also pads what has an entry for each word or output."""

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        padding = {"labels": IGNORE_INDEX, "word_starts": 0, "pairs": 0}
        batch = super().__call__([{name: row[name] for name in row if name not in padding} for row in rows])
        for name in padding.keys() & rows[0].keys():
            values = [torch.tensor(row[name]) for row in rows]
            batch[name] = pad_sequence(values, batch_first=True, padding_value=padding[name])
        return batch


class WordTask(TaskKind):
    HAS_WORDS = True

    @abstractmethod
    def count_labels(self, text: Any) -> int: ...

    @abstractmethod
    def lay_out(self, window: Window, text: Any, labels: Sequence[str] | None) -> tuple[list[Output], dict[str, Any]]:
        """The outputs that are read, and the window's further inputs, with its `labels` if there are any."""

    @cached_property
    def commonest(self) -> str:
        return mode(chain.from_iterable(self.train.labels or []))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.label_names)}

    def check(self) -> None:
        nothing = self.label_names[0]  # `O`, or no role
        for split in self.dev.values():
            if self.metric != "accuracy" and set(chain.from_iterable(split.labels or [])) <= {nothing}:
                raise InputError(
                    f"{split.source}: F1 is undefined, since all {len(split):,} row(s) have only {nothing}"
                )

    def encode(self, split: Split, encoder: Encoder, args: TaskArguments) -> datasets.Dataset:
        def tokenized(texts: list[tuple[str, ...]], **options: Any) -> list[dict[str, Any]]:
            return tokenize(texts, encoder, args, **options).to_list()

        rows, room = [], args.max_seq_length - encoder.tokenizer.num_special_tokens_to_add()
        for window in cut_into_windows(list(map(self.words, split.texts)), tokenized, room):
            labels = split.labels[window.sentence] if split.labels else None
            outputs, inputs = self.lay_out(window, split.texts[window.sentence], labels)
            if outputs:
                rows.append(window.inputs | inputs | {"sentence": window.sentence, "outputs": outputs})
        if not rows:
            raise InputError(f"{split.source}: the {len(split):,} sentence(s) in use have nothing to label")
        return datasets.Dataset.from_list(rows)

    def collator(self, tokenizer: Any, removed: str | None) -> Collator:
        return WordCollator(tokenizer, removed)

    def decode(self, split: Split, rows: datasets.Dataset, chosen: np.ndarray) -> list[Any]:
        predictions = self.majority(split)  # which stays where the model has no output
        for sentence, outputs, numbers in zip(rows["sentence"], rows["outputs"], chosen.astype(int), strict=True):
            for place, slot in outputs:
                predictions[sentence][slot] = self.label_names[numbers[place]]
        return predictions

    def majority(self, split: Split) -> list[Any]:
        return [[self.commonest] * self.count_labels(text) for text in split.texts]

    def is_constant(self, predictions: Sequence[Any]) -> bool:
        return len(set(chain.from_iterable(predictions))) == 1
