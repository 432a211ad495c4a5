"""Watch a model learn syntax: a small head finder, fitted anew on the model as it is in memory."""

import copy
from typing import Any

from analysis.norms.encoder import Encoder, encode, for_split_words
from analysis.norms.measurement import Request
from analysis.norms.options import Options
from base_dacbert.errors import InputError, reported_as

from .head_finder import HeadFinder
from .prober import read_split
from .splits import Split, split_treebank

MAX_TRAIN, MAX_TEST = 1000, 500  # sentences


def read_live_split(treebank: str, options: Options) -> Split:
    """It needs no tokenizer, so a bad treebank can be refused before a corpus is prepared."""
    first, *others = options.reader().read(treebank, needs_trees=True)
    if others:
        raise InputError(f"{treebank} holds several treebanks, such as {first.name} and {others[0].name}. Name one")
    return split_treebank(first, MAX_TRAIN, MAX_TEST, spare_test=True)


class LiveProbe:
    def __init__(self, split: Split, tokenizer: Any) -> None:
        with reported_as("cannot probe the model", ValueError):
            self.tokenizer = for_split_words(copy.deepcopy(tokenizer))
        self.split, self.rows = split, encode(self.tokenizer, split.sentences, as_written=False)

    def uas(self, model: Any) -> float:
        """On held-out sentences, from the layer two thirds of the way up. `model` is unwrapped, and may have a head.

        The model's mode and gradients, and every global random state, stay as they were.
        """
        encoder, was_training = Encoder("the model", model.base_model, self.tokenizer), model.training
        layer = Request().layer_among(model.config.num_hidden_layers)
        model.eval()
        try:
            ((train, test),), _ = read_split(encoder, self.split, self.rows, [layer])
        finally:
            model.train(was_training)
        return float((HeadFinder(train, encoder.device).find(test).preferred == test.heads).mean())
