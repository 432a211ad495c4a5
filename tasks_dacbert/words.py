"""What the kinds that label words share: a sentence is read in overlapping windows, with each word's place in them."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from base_dacbert.encoder import Encoder, parser_of
from base_dacbert.errors import InputError
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.word_columns import write_columns
from preprocessing.words import split_words

from .calibration import fit_temperature
from .task import (
    Answer,
    AnswerFlags,
    Example,
    Inputs,
    Kind,
    Outputs,
    RowMaker,
    Split,
    Task,
    rounded,
    tidy_text,
    with_backend,
)

WINDOW = 128  # tokens, unless a kind or a flag asks for more
RIVALS = 8  # of a word's logits, the highest are kept to calibrate on
_STANDS_APART = r"[\p{P}$+<=>^`|~\p{Han}\p{Hiragana}\p{Katakana}]"


def word_text(word: str) -> str:
    """A word that fits in a cell. One that is only white space stays a word, since it has a label."""
    return " ".join(tidy_text(word).encode(errors="replace").decode().split()) or "\u00a0"


@dataclass
class Window:
    sentence: int
    inputs: Inputs
    pieces: dict[int, list[int]]  # for each word in it, the places of its tokens
    own: list[int] = field(default_factory=list)  # the words that are further from an edge here than in any other
    is_whole: bool = True  # whether it is its sentence's only one


def cut_into_windows(sentences: Sequence[Sequence[str]], maker: RowMaker) -> list[Window]:
    """The words are joined by spaces, so that they get the tokens that they would in running text.

    A word that the tokenizer drops, such as a zero-width space, is in no window.
    """
    ends = [list(accumulate((len(word) + 1 for word in words), initial=-1))[1:] for words in sentences]
    windows: list[Window] = []
    homes: dict[tuple[int, int], tuple[int, Window]] = {}
    for row in maker.windows([" ".join(words) for words in sentences]):
        window = Window(row["_text"], row, {})
        tokens = zip(row.pop("offset_mapping"), row.pop("special_tokens_mask"), strict=True)
        for place, ((start, _), is_added) in enumerate(tokens):
            word = bisect_right(ends[window.sentence], start)  # a space belongs to the word after it
            if not is_added and word < len(ends[window.sentence]):
                window.pieces.setdefault(word, []).append(place)
        for word, (first, *_) in window.pieces.items():
            margin = min(first, len(row["input_ids"]) - first)
            if (window.sentence, word) not in homes or margin > homes[window.sentence, word][0]:
                homes[window.sentence, word] = margin, window
        if windows and windows[-1].sentence == window.sentence:
            windows[-1].is_whole = window.is_whole = False
        windows.append(window)
    for (_, word), (_, window) in homes.items():
        window.own.append(word)
    return windows


class Output(NamedTuple):
    place: int  # among a window's outputs
    slot: int  # among its sentence's labels


class WordKind(Kind):
    """A sentence has a list of labels, and each output of the model is for one of them."""

    HAS_WORDS = True
    NOTHING: ClassVar[str]  # the label that F1 does not count

    @abstractmethod
    def lay_out(self, window: Window, text: Any, labels: Sequence[str]) -> tuple[list[Output], Inputs]:
        """The outputs that are read, and the window's further inputs, with its `labels` unless these are empty."""

    def number_of(self, label: str) -> int:
        return self._numbers.get(label, IGNORE_INDEX)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.labels)}

    def check(self, dev: Split) -> None:
        if np.mean([label not in self._numbers for label in chain.from_iterable(dev.labels)]) > 0.5:
            raise InputError(f"{dev.source}: most of its labels are not in the training file")
        if self.metric != "accuracy" and set(chain.from_iterable(dev.labels)) <= {self.NOTHING}:
            raise InputError(f"{dev.source}: F1 is undefined, since the sentences in use have only {self.NOTHING}")

    def tokenizer(self, encoder: Encoder) -> Any:
        """Files have a space before a full stop, and running text has none. A tokenizer that can tell the two apart
        is made to split off punctuation, as BERT's does, or a pipeline would give the model tokens that it never saw.
        """
        tokenizer = encoder.word_tokenizer
        own = tokenizer.backend_tokenizer.pre_tokenizer
        if tokenizer.tokenize("in.") == tokenizer.tokenize("in .") or parser_of(tokenizer) or own is None:
            return tokenizer
        # A space is now put before each word, and is no character of the text that an offset should leave out.
        rules = tokenizer.backend_tokenizer.to_str().replace('"trim_offsets":true', '"trim_offsets":false')
        backend, marks = Tokenizer.from_str(rules), pre_tokenizers.Split(Regex(_STANDS_APART), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), marks, own])
        splitting = with_backend(tokenizer, backend)
        return splitting if splitting.tokenize("it is in.") == tokenizer.tokenize("it is in .") else tokenizer

    def usual_length(self, task: Task, tokenizer: Any) -> int:
        return WINDOW

    def encode(self, texts: Sequence[Any], labels: Sequence[Any], maker: RowMaker) -> list[Inputs]:
        rows = []
        for window in cut_into_windows([list(map(word_text, self.strings(text))) for text in texts], maker):
            outputs, inputs = self.lay_out(window, texts[window.sentence], labels[window.sentence] if labels else ())
            if outputs:
                rows.append(window.inputs | inputs | {"_outputs": outputs})
        return rows

    def reduce(self, logits: Tensor) -> Tensor:
        probability, number = logits.softmax(dim=-1).max(dim=-1, keepdim=True)
        return torch.cat([number.float(), probability, logits.topk(min(RIVALS, logits.shape[-1])).values], dim=-1)

    def calibrate(self, model: PreTrainedModel, dev: Split, rows: Sequence[Inputs], outputs: Outputs) -> Outputs:
        logits = [output[place, 2:] for row, output in zip(rows, outputs, strict=True) for place, _ in row["_outputs"]]
        is_right = [dev.labels[sentence][slot] == label for sentence, slot, label, _ in self.choices(rows, outputs)]
        fit_temperature(model, np.array(logits), np.array(is_right))
        return outputs

    def choices(self, rows: Sequence[Inputs], outputs: Outputs) -> Iterator[tuple[int, int, str, float]]:
        """For each output that is read: its sentence, its slot, the best label and that label's probability."""
        for row, best in zip(rows, map(np.ndarray.tolist, outputs), strict=True):
            for place, slot in row["_outputs"]:
                yield row["_text"], slot, self.labels[int(best[place][0])], rounded(best[place][1])

    @classmethod
    def of_model(cls, config: PreTrainedConfig, flags: AnswerFlags) -> Self:
        return super().of_model(config, replace(flags, language=flags.language or getattr(config, "language", None)))

    def words_of(self, example: Example) -> tuple[str, ...]:
        if example.words is not None:
            return tuple(example.words)
        (text,) = example.texts
        if self.flags.split_at_spaces:
            return tuple(text.split())
        return tuple(text[start:end] for start, end in split_words(text, self.flags.language or "en"))

    @abstractmethod
    def as_lines(self, example: Example, answer: Answer) -> Iterable[Sequence[str]]:
        """The cells of a sentence's lines in a CoNLL file."""

    def write_lines(self, path: Path, answered: Iterable[tuple[Example, Answer]]) -> None:
        write_columns(path, (self.as_lines(*pair) for pair in answered))
