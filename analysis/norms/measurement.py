"""What one pass of a model over a treebank gives."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from base_dacbert.files.cache_entries import is_whole, new_entry
from preprocessing.treebanks.reader import Treebank

from .sentence_tables import Excluded

NORMS = ("cls", "root", "mean", "norm_of_mean", "mean_padded")
PADDED_BATCH = 16  # the batches, in file order, whose padding gives the paper's MEAN
FOLDS = 5


@dataclass(frozen=True)
class Request:
    """What to measure beyond the usual norms.

    Args:
        padded: `mean_padded`.
        vectors: Each sentence's mean word vector, at `vector_layer`.
        probe: With `vectors`, also the sums from which a ranker fits its regressions on words at that layer.
        words: With `vectors`, also every word's own vector at that layer, the sentences' words end to end.
        vector_layer: By default, two thirds of the way up, where syntax is easiest to read.
    """

    padded: bool = False
    vectors: bool = False
    probe: bool = False
    words: bool = False
    vector_layer: int | None = None

    @property
    def tags(self) -> list[str]:
        """A stored measurement that has all of them will do."""
        tags = ["norms", *(name for name in ("padded", "vectors", "probe", "words") if getattr(self, name))]
        return [*tags, f"layer{self.vector_layer}"] if self.vectors else tags

    def layer_among(self, num_layers: int) -> int:
        return round(2 * num_layers / 3) if self.vector_layer is None else self.vector_layer


@dataclass(frozen=True)
class Measurement:
    """
    Args:
        arrays: Each norm as `(sentences, layers + 1)`, and what else was requested. NaN for a sentence left out.
        left_out: The reason, by the sentence's place.
        reads_parse: Whether the model is given a dependency parse with its input.
    """

    arrays: dict[str, np.ndarray]
    left_out: dict[int, str]
    reads_parse: bool

    @property
    def norms(self) -> dict[str, np.ndarray]:
        return {name: self.arrays[name] for name in NORMS if name in self.arrays}

    def excluded_rows(self, treebank: Treebank, model: str) -> list[Excluded]:
        sentences = ((treebank.sentences[place], reason) for place, reason in self.left_out.items())
        return [(treebank.name, sentence.sent_id, sentence.where, model, reason) for sentence, reason in sentences]

    def save(self, path: Path) -> None:
        notes = json.dumps({"left_out": list(self.left_out.items()), "reads_parse": self.reads_parse})
        arrays: dict[str, Any] = self.arrays | {"notes": np.array(notes)}
        with new_entry(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Measurement | None":
        """None if the file is absent or damaged."""
        if not is_whole(path):
            return None
        with np.load(path) as file:
            arrays = dict(file)
        notes = json.loads(arrays.pop("notes").item())
        return cls(arrays, dict(notes["left_out"]), notes["reads_parse"])


def fold_numbers(lengths: Sequence[int]) -> np.ndarray:
    """Contiguous folds, given each sentence's number of words.

    They keep most documents whole, and the translations of a sentence in one fold.
    """
    counts = np.array([1 if words > 1 else 0 for words in lengths])
    return np.minimum((counts.cumsum() - counts) * FOLDS // max(1, counts.sum()), FOLDS - 1)
