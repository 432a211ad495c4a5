"""What `predict` needs of a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from base_dacbert.checkpoints.finetuning_records import FinetuningRecord
from dacbert.inference.arguments import PredictArguments
from dacbert.inference.examples import Example, Needs
from dacbert.inference.runner import Advance, Runner

Answer = dict[str, Any]  # the columns that a row gains


class Head(ABC):
    ARCHITECTURE: ClassVar[str]  # how the name of a checkpoint's class ends
    MODEL: ClassVar[Any]  # its `from_pretrained` opens the checkpoint
    CONLL_SUFFIXES: ClassVar[tuple[str, ...]] = ()  # of the files that `as_lines` can fill

    def __init__(self, runner: Runner, args: PredictArguments) -> None:
        self.runner, self.args, self.config = runner, args, runner.model.config
        self.labels = [self.config.id2label.get(n, f"LABEL_{n}") for n in range(self.config.num_labels)]

    @classmethod
    @abstractmethod
    def needs(cls, record: FinetuningRecord | None) -> Needs: ...

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The keys of an answer, in order."""

    @abstractmethod
    def answer(self, examples: list[Example], advance: Advance) -> list[Answer]: ...

    def as_lines(self, example: Example, answer: Answer) -> Iterable[Sequence[str]]:
        """The cells of a sentence's lines in a CoNLL file."""
        raise NotImplementedError


def rounded(number: Any) -> float:
    """To the digits that single precision has."""
    return float(f"{number:.6g}")
