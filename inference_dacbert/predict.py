"""Label each row of an input with a fine-tuned model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from transformers.hf_argparser import HfArg

from base_dacbert.devices import refuse_launcher
from base_dacbert.encoder import Encoder
from base_dacbert.errors import InputError, counted
from preprocessing.tables import write_table
from tasks_dacbert.kinds import kind_of_model
from tasks_dacbert.task import Answer, AnswerFlags, Example, Guess, RowMaker

from .inputs import InferenceArguments, Needs, Source
from .runner import Advance, Runner, count_cut, cut_notice

logger = logging.getLogger(__name__)

TABLE_SUFFIXES = (".jsonl", ".csv", ".tsv")

Answered = tuple[Example, Answer]


@dataclass
class PredictArguments(AnswerFlags, InferenceArguments):
    output_file: str | None = HfArg(
        default=None, help="A .jsonl, .csv or .tsv file; also .conll for tags, and .conllu for roles and trees."
    )


def run_predict(args: PredictArguments) -> None:
    refuse_launcher()
    args.require_files()
    predictor = Predictor(args)
    source = Source(args, predictor.needs)
    predictor.write(source, predictor.answers(source), predictor.added_columns(source))


class Predictor:
    """Creating it checks the flags and the model."""

    def __init__(self, args: PredictArguments) -> None:
        self.encoder = encoder = Encoder.open(args.model_name_or_path, args.trust_remote_code, parser=args.parser)
        record = encoder.finetuning
        if not (kind := kind_of_model(encoder.architecture, record.kind if record else None)):
            if record and record.kind:
                raise InputError(f"{encoder.name} is for a kind of task, {record.kind}, that is not registered")
            raise InputError(
                f"{encoder.name} is a {encoder.architecture or 'model of no stated class'}, which gives no classes, "
                "scores, tags or trees. Train a head with `dacbert finetune`, or get its vectors with `dacbert embed`"
            )
        self.output = args.output([*TABLE_SUFFIXES, *filter(None, [kind.CONLL_SUFFIX])])
        self.kind, self.truncated = kind.of_model(encoder.config, args), 0
        is_pair = record.is_pair if record else False if kind.HAS_WORDS else None
        self.needs = Needs(kind, is_pair, record.text_column_names if record else ())
        tokenizer = encoder.word_tokenizer if kind.HAS_WORDS else encoder.tokenizer
        reads_all = getattr(encoder.config, "reads_windows", False) and not args.max_seq_length
        self.maker = RowMaker(tokenizer, encoder.length(args.max_seq_length or trained_length(encoder)), reads_all)
        self.runner = Runner.open(encoder, kind.HEAD.loader, tokenizer, args, list(kind.HEAD.outputs))

    def guess(self, texts: Sequence[Any], advance: Advance = lambda _: None) -> list[Guess]:
        rows = self.kind.encode(texts, [], self.maker)
        self.truncated += count_cut(rows)
        return self.kind.decode(texts, rows, self.runner.run(rows, lambda logits, _: self.kind.reduce(logits), advance))

    def answer(self, examples: Sequence[Example], advance: Advance = lambda _: None) -> Iterator[Answered]:
        texts = list(map(self.kind.text_of, examples))
        for example, text, guess in zip(examples, texts, self.guess(texts, advance), strict=True):
            yield example, self.kind.answer(example, text, guess)

    def answers(self, source: Source) -> Iterator[Answered]:
        for group, advance in self.runner.groups(source):
            yield from self.answer(group, advance)
        if self.truncated:
            logger.warning(cut_notice(self.truncated, source.size, self.kind.WHEN_CUT, self.maker.max_length))

    def added_columns(self, source: Source) -> dict[str, str]:
        """For each key of an answer, a name that no column of the input has."""
        names = {}
        for key in self.kind.columns:
            if key != "words" or not source.has_words_column:
                free = (name for name in chain([key], (f"{key}_{n}" for n in count(2))) if name not in source.columns)
                names[key] = next(free)
                if names[key] != key:
                    logger.warning(f"The input has a column {key}, so the new one is called {names[key]}.")
        return names

    def write(self, source: Source, answers: Iterable[Answered], added: dict[str, str]) -> None:
        assert self.output
        formulas, suffix = 0, self.output.path.suffix.lower()
        with self.output.writing() as scratch:
            if suffix in TABLE_SUFFIXES:
                table = scratch.with_suffix(suffix)  # which sets its format
                formulas = write_table(table, [*source.columns, *added.values()], as_rows(answers, added))
                table.replace(scratch)
            else:
                self.kind.write_lines(scratch, answers)
        if formulas:
            logger.warning(f"{counted(formulas, 'cell')} got a ' in front, for a spreadsheet's sake. .jsonl adds none.")
        logger.info(f"The predictions for {counted(source.size, 'row')} are in {self.output.path}")


def trained_length(encoder: Encoder) -> int:
    """The tokens that a model with a head reads at once: as in fine-tuning, or else its usual number."""
    length = (encoder.finetuning and encoder.finetuning.flags.max_seq_length) or encoder.usual_length
    return min(length, encoder.position_limit or length)


def as_rows(answers: Iterable[Answered], added: dict[str, str]) -> Iterator[dict[str, Any]]:
    return (example.columns | {name: answer[key] for key, name in added.items()} for example, answer in answers)
