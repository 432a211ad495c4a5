"""The sentences of a treebank that probes are fitted on, and those that they are scored on."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from base_dacbert.errors import InputError
from preprocessing.treebanks.conllu import Sentence
from preprocessing.treebanks.reader import Treebank

from .words import evenly

MIN_TRAIN = 50  # sentences
HELD_OUT_SHARE = 0.3
_PART = re.compile(r"-ud-(train|dev|test)[^/\\]*, (line|sentence) \d+$")  # in a sentence's `where`


@dataclass(frozen=True)
class Split:
    name: str
    train: list[Sentence]
    test: list[Sentence]
    description: str

    def __post_init__(self) -> None:
        if len(self.train) < MIN_TRAIN or not self.test:
            raise InputError(
                f"{(self.test or self.train)[-1].where}: {self.name} is too small to probe. It gives {len(self.train)} "
                f"sentence(s) to fit on and {len(self.test)} to score, and it takes at least {MIN_TRAIN} and 1"
            )

    @property
    def sentences(self) -> list[Sentence]:
        return self.train + self.test

    def without(self, places: Container[int]) -> tuple[list[Sentence], list[Sentence]]:
        """`train` and `test`, but for the sentences at those places of `sentences`."""
        train = [sentence for place, sentence in enumerate(self.train) if place not in places]
        return train, [sentence for place, sentence in enumerate(self.test, len(self.train)) if place not in places]


def split_treebank(treebank: Treebank, max_train: int, max_test: int, spare_test: bool = False) -> Split:
    """By its own files, or else with its last sentences held out, which keeps documents whole.

    Args:
        spare_test: Score on the dev file, where there are all three.
    """
    parts: dict[str, list[Sentence]] = {"train": [], "dev": [], "test": []}
    for sentence in treebank.sentences:
        parts[match[1] if (match := _PART.search(sentence.where)) else "train"].append(sentence)
    names = [name for name, sentences in parts.items() if sentences]
    if len(names) > 1:
        fitted, scored = names[0], names[1 if spare_test else -1]
        train, test, sources = parts[fitted], parts[scored], (f"the {fitted} file", f"the {scored} file")
    else:
        border = len(treebank.sentences) - round(HELD_OUT_SHARE * len(treebank.sentences))
        train, test = list(treebank.sentences[:border]), list(treebank.sentences[border:])
        sources = (f"the first {1 - HELD_OUT_SHARE:.0%}", "the rest")
    train, test = _sample(train, max_train), _sample(test, max_test)
    description = f"fitted on {len(train):,} sentences of {sources[0]}, and scored on {len(test):,} of {sources[1]}"
    return Split(treebank.name, train, test, description)


def _sample(sentences: Sequence[Sentence], most: int) -> list[Sentence]:
    return [sentences[place] for place in evenly(len(sentences), most)]
