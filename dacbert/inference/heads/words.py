"""What tags and roles share: texts are split into words, and read in windows as they were in training."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from analysis.norms.encoder import for_split_words
from base_dacbert.checkpoints.loading import loading_model
from dacbert.inference.arguments import PredictArguments
from dacbert.inference.examples import Example
from dacbert.inference.runner import Advance, Inputs, Runner
from modeling_dacbert.parsing_dacbert import cut_at_sentences
from preprocessing.tasks.task import word_text
from preprocessing.treebanks.raw_sentences import MAX_LINE_CHARS, load_pipeline
from training_dacbert.finetuning.kinds.windows import Window, cut_into_windows

from .head import Head, rounded


class WordHead(Head):
    def __init__(self, runner: Runner, args: PredictArguments) -> None:
        super().__init__(runner, args)
        with loading_model(runner.name):
            for_split_words(runner.tokenizer).truncation_side = "right"

    @cached_property
    def splitter(self) -> Any:
        return load_pipeline(f"blank:{self.args.language or getattr(self.config, 'language', None) or 'en'}")

    def words_of(self, example: Example) -> list[str]:
        if example.words is not None:
            return list(example.words)
        text = " ".join(example.texts[0].split())
        if self.args.split_at_spaces:
            return text.split()
        pieces = (text[start:end].strip() for start, end in cut_at_sentences(text, MAX_LINE_CHARS))
        with self.splitter.memory_zone():  # or spaCy keeps every word that it has seen
            return [token.text for piece in pieces for token in self.splitter.tokenizer(piece)]

    def windows(self, sentences: Sequence[Sequence[str]]) -> list[Window]:
        room = self.runner.max_length - self.runner.tokenizer.num_special_tokens_to_add()
        return cut_into_windows([list(map(word_text, words)) for words in sentences], self.runner.tokenize, room)

    def choose(self, rows: Sequence[Inputs], advance: Advance) -> list[Any]:
        """For each row, an array with the best label's number and its probability for each of the model's outputs."""
        return self.runner.run(rows, _best_labels, advance)

    def label_and_probability(self, choice: Sequence[float]) -> tuple[str, float]:
        return self.labels[int(choice[0])], rounded(choice[1])


def _best_labels(logits: Tensor, _: Tensor) -> Tensor:
    probabilities, numbers = logits.softmax(dim=-1).max(dim=-1)
    return torch.stack([numbers.float(), probabilities], dim=-1)
