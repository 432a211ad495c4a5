"""What `finetune` says of a saved model beyond its dev score: a linear baseline, the test score, and a diagnosis."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModel

from base_dacbert.checkpoints.finetuning_records import Scores
from base_dacbert.errors import InputError, first_line
from inference_dacbert.predict import PredictArguments, Predictor
from inference_dacbert.runner import Runner
from tasks_dacbert.task import OWN_TASK, Outcome, RowMaker, Split, Task, UnknownLabel

from .run import Candidate

logger = logging.getLogger(__name__)

BASELINE_ROWS = 5000  # of training


def labelled_test(task: Task, path: str | None) -> Split | None:
    """A test file needs no labels, so one that cannot be read as the dev file is only gets predictions."""
    if not (path and task.read_labelled):
        return None
    try:
        task.kind.check(split := task.read_labelled(Path(path)))
    except InputError as error:
        level = logging.WARNING if isinstance(error, UnknownLabel) else logging.INFO
        logger.log(level, f"The test file gets predictions but no score: {first_line(error)}")
        return None
    task.warn_of_copies(split)
    return split


class Assessment:
    """Its scores have the task's own metric under `OWN_TASK`, and the further ones by name."""

    def __init__(self, candidate: Candidate, task: Task, flags: PredictArguments) -> None:
        self.candidate, self.kind, self.flags, self.predictor = candidate, task.kind, flags, Predictor(flags)
        self.outcomes: list[Outcome] = list(task.kind.outcomes(task.dev[OWN_TASK], self.predictor.guess))
        is_pretrained = candidate.variant == "pretrained"
        self._baseline = task.kind.baseline(task.train.sample(BASELINE_ROWS), self._vectors) if is_pretrained else None

    def of_model(self, split: Split) -> Scores:
        return self._scores(split, self._labels(split.texts))

    def of_baseline(self, split: Split) -> Scores | None:
        return self._scores(split, self._baseline(split)) if self._baseline else None

    def _scores(self, split: Split, guessed: Sequence[Any]) -> Scores:
        return {OWN_TASK: self.kind.score(split, guessed), **self.kind.details(split, guessed, self._labels)}

    def _labels(self, texts: Sequence[Any]) -> list[Any]:
        return [guess.label for guess in self.predictor.guess(texts)]

    @cached_property
    def _frozen(self) -> Runner:
        """The encoder as it was before fine-tuning."""
        return Runner.open(
            self.candidate.encoder, AutoModel, self.candidate.tokenizer, self.flags, ["last_hidden_state"]
        )

    def _vectors(self, texts: Sequence[Any]) -> np.ndarray:
        """Each text's mean state. A pair is read as one row."""
        rows = RowMaker(self.candidate.tokenizer, self.predictor.maker.max_length).rows(texts)
        return np.stack(
            self._frozen.run(rows, lambda states, mask: (states * mask[..., None]).sum(1) / mask.sum(1)[:, None])
        )
