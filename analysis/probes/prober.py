"""The scores of a model's layers on one treebank: from the cache, or else from one pass and a fit for each layer."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from analysis.norms.encoder import Encoded, Encoder, encode
from analysis.norms.forward_pass import word_vectors
from analysis.norms.measurer import METHOD_VERSION, Measurer
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.records import Record
from base_dacbert.files.storage import digest

from .scores import score_layer
from .splits import MIN_TRAIN, Split
from .words import Words

logger = logging.getLogger(__name__)

PROBE_VERSION = 1  # raise it when the same vectors would give other scores


class LayerScores(Record):
    layers: list[dict[str, float]]  # the embedding first
    left_out: dict[int, str]  # the reason, by the sentence's place in the split
    reads_parse: bool


class Prober:
    """For the checkpoints of one run. They share a tokenizer, which may have to parse, so it runs only once."""

    def __init__(self, split: Split, as_written: bool) -> None:
        self.split, self.as_written = split, as_written
        self.content = digest(len(split.train), [(s.tokens(as_written), s.words) for s in split.sentences])
        self.rows: list[Encoded] = []

    def scores(self, measurer: Measurer, name: str) -> LayerScores:
        key = digest(METHOD_VERSION, PROBE_VERSION, measurer.fingerprint, measurer.is_untrained, self.content)
        path = measurer.options.cache / "probes" / f"{key}.json"
        with suppress(OSError, InputError):  # absent or damaged
            return LayerScores.read(path)
        check_writable(path.parent)
        encoder = measurer.encoder()
        logger.info(f"Probing {name} on {self.split.name}.")
        self.rows = self.rows or encode(encoder.tokenizer, self.split.sentences, self.as_written)
        layers = range(encoder.model.config.num_hidden_layers + 1)
        words, left_out = read_split(encoder, self.split, self.rows, layers)
        if not all(np.isfinite(part.vectors).all() for pair in words for part in pair):
            raise InputError(f"cannot probe {name}: its hidden states are not finite numbers")
        by_layer = [score_layer(train, test, encoder.device) for train, test in words]
        scores = LayerScores(layers=by_layer, left_out=left_out, reads_parse=encoder.reads_parse)
        scores.write(path)
        return scores


def read_split(
    encoder: Encoder, split: Split, rows: Sequence[Encoded], layers: Sequence[int]
) -> tuple[list[tuple[Words, Words]], dict[int, str]]:
    """For each layer, the words to fit on and to score. Then why the model cannot read the other sentences."""
    sentences = split.sentences
    left_out = {place: reason for place, row in enumerate(rows) if (reason := encoder.obstacle(sentences[place], row))}
    train, test = split.without(left_out)
    if len(train) < MIN_TRAIN or not test:
        place, reason = next(iter(left_out.items()))
        raise InputError(f"{sentences[place].where}: {reason}. {encoder.source} can read too little of {split.name}")
    border = sum(len(sentence.words) for sentence in train)
    vectors = word_vectors(encoder, [row for place, row in enumerate(rows) if place not in left_out], layers)
    return [(Words(train, layer[:border]), Words(test, layer[border:])) for layer in vectors], left_out
