"""Label each row of an input with a fine-tuned model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any

from base_dacbert.checkpoints.finding import finetuning_of, model_in
from base_dacbert.errors import InputError
from preprocessing.tasks.columns import write_columns

from .arguments import PredictArguments
from .examples import Example
from .heads.head import Answer, Head
from .heads.roles import RoleHead
from .heads.tags import TagHead
from .heads.texts import TextHead
from .outputs import TABLE_SUFFIXES, output_path, write_table
from .runner import Advance, Runner, open_config
from .sources import open_source
from .streaming import stream

logger = logging.getLogger(__name__)

HEADS: tuple[type[Head], ...] = (TextHead, TagHead, RoleHead)

Answered = tuple[Example, Answer]


class Prediction:
    """Creating it checks the flags, the whole input and the model. `rows` stand in for `--input_file`."""

    def __init__(self, args: PredictArguments, rows: Sequence[dict[str, Any]] | None = None) -> None:
        name = model_in(args.model_name_or_path)
        kind = head_of(name, args)
        self.path = output_path(args, (*TABLE_SUFFIXES, *kind.CONLL_SUFFIXES))
        record = finetuning_of(name)
        self.source = open_source(args, kind.needs(record), rows, args.skip_broken)
        self.runner = Runner(name, kind.MODEL, args, record.flags.max_seq_length if record else None)
        self.head = kind(self.runner, args)
        added = [name for name in self.head.columns if name != "words" or not self.source.has_words_column]
        self.names = _beside(added, self.source.columns)

    def answers(self) -> Iterator[Answered]:
        def answer(group: list[Example], advance: Advance) -> Iterable[Answered]:
            return zip(group, self.head.answer(group, advance), strict=True)

        return chain.from_iterable(stream(self.source, self.runner, answer))

    def as_row(self, example: Example, answer: Answer) -> dict[str, Any]:
        return example.columns | {name: answer[key] for key, name in self.names.items()}

    def write(self, answers: Iterable[Answered]) -> None:
        assert self.path
        if self.path.suffix.lower() in TABLE_SUFFIXES:
            columns = [*self.source.columns, *self.names.values()]
            write_table(self.path, columns, (self.as_row(*answered) for answered in answers))
        else:
            write_columns(self.path, (self.head.as_lines(*answered) for answered in answers))
        logger.info(f"The predictions for {self.source.size:,} row(s) are in {self.path}")


def run_predict(args: PredictArguments) -> None:
    args.require_files()
    prediction = Prediction(args)
    prediction.write(prediction.answers())


def head_of(name: str, args: PredictArguments) -> type[Head]:
    architecture = (open_config(name, args).architectures or ["model of no stated class"])[0]
    for kind in HEADS:
        if architecture.endswith(kind.ARCHITECTURE):
            return kind
    raise InputError(
        f"{name} is a {architecture}, which gives no classes, scores, tags or roles. "
        "Train a head with `dacbert finetune`, or get its vectors with `dacbert embed`"
    )


def _beside(added: Sequence[str], own: Sequence[str]) -> dict[str, str]:
    """A name for each added column that no column of the input has."""
    names = {}
    for name in added:
        names[name] = next(free for free in chain([name], (f"{name}_{n}" for n in count(2))) if free not in own)
        if names[name] != name:
            logger.warning(f"The input has a column {name}, so the new one is called {names[name]}.")
    return names
