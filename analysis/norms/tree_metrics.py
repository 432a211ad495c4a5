"""Mean dependency distance (MDD) and mean hierarchical distance (MHD), under named conventions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from base_dacbert.errors import InputError
from preprocessing.treebanks.conllu import Sentence

METRICS = ("mdd", "mhd")


@dataclass(frozen=True)
class Convention:
    name: str
    description: str
    counts_punctuation: bool
    root_depth: int
    counts_root: bool  # in the mean depth

    def measure(self, sentence: Sentence) -> tuple[float, float] | None:
        """MDD and MHD, or None for a sentence with no dependency to measure."""
        heads = [word.head or 0 for word in sentence.words]
        if not self.counts_punctuation:
            heads = _without(heads, [word.is_punctuation and word.head != 0 for word in sentence.words])
        if len(heads) < 2:
            return None
        mdd = fmean(distance for distance in distances(heads) if distance > 0)
        mhd = fmean(depth for depth in depths(heads) if depth > 0 or self.counts_root) + self.root_depth
        return mdd, mhd


CONVENTIONS = {
    "paper": Convention("paper", "the paper's Table 1: punctuation counts, and the root is at depth 2", True, 2, True),
    "liu": Convention(
        "liu", "Liu's: no punctuation, the root at depth 0, and both means over the other words", False, 0, False
    ),
}


def find_convention(name: str | None) -> Convention:
    name = (name or "paper").lower()
    if name not in CONVENTIONS:
        raise InputError(f"the convention must be {' or '.join(CONVENTIONS)}, not {name!r}")
    return CONVENTIONS[name]


def distances(heads: Sequence[int]) -> list[int]:
    """How far each word is from its head; 0 for the root. Heads are counted from 1."""
    return [abs(head - word) if head else 0 for word, head in enumerate(heads, start=1)]


def depths(heads: Sequence[int]) -> list[int]:
    """How many edges lie between each word and the root."""
    known = {0: -1}
    for word in range(1, len(heads) + 1):
        path = [word]
        while path[-1] not in known:
            path.append(heads[path[-1] - 1])
        known |= {step: known[path[-1]] + edges for edges, step in enumerate(reversed(path))}
    return [known[word] for word in range(1, len(heads) + 1)]


def _without(heads: Sequence[int], is_dropped: Sequence[bool]) -> list[int]:
    """The tree of the other words, numbered anew. A dropped word's dependents move up to its head."""
    new_number = [0, *accumulate(0 if dropped else 1 for dropped in is_dropped)]
    kept = []
    for head, dropped in zip(heads, is_dropped, strict=True):
        while head and is_dropped[head - 1]:
            head = heads[head - 1]
        if not dropped:
            kept.append(new_number[head])
    return kept
