"""Sentences as overlapping windows of tokens, with the place of each word in them."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any


@dataclass
class Window:
    sentence: int
    inputs: dict[str, Any]
    pieces: dict[int, list[int]]  # for each word in it, the places of its tokens
    own: list[int] = field(default_factory=list)  # the words that are further from an edge here than in any other

    def pair_up(self, predicates: Sequence[int]) -> tuple[list[tuple[int, int]], dict[str, Any]]:
        """A predicate is paired with the words of the one window that has it nearest the middle.

        Returns:
            For each pair, its predicate's place among `predicates`, and its word. Then the role head's inputs.
        """
        places, own = {word: place for place, word in enumerate(self.pieces)}, set(self.own)
        pairs = [(column, word) for column, predicate in enumerate(predicates) if predicate in own for word in places]
        return pairs, {
            "word_starts": [first for first, *_ in self.pieces.values()],
            "pairs": [(places[predicates[column]], places[word]) for column, word in pairs],
        }


def cut_into_windows(
    sentences: Sequence[Sequence[str]], tokenize: Callable[..., list[dict[str, Any]]], room: int
) -> list[Window]:
    """The words are joined by spaces, so that they get the tokens that they would in running text.

    A word that the tokenizer drops, such as a zero-width space, is in no window.

    Args:
        tokenize: Takes texts and a tokenizer's options, and gives its rows.
        room: The tokens in a row, without the special ones.
    """
    rows = tokenize(
        [(" ".join(words),) for words in sentences],
        stride=room // 2,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
    )
    ends = [list(accumulate((len(word) + 1 for word in words), initial=-1))[1:] for words in sentences]
    windows: list[Window] = []
    homes: dict[tuple[int, int], tuple[int, Window]] = {}
    for row in rows:
        window = Window(row.pop("overflow_to_sample_mapping"), row, {})
        tokens = zip(row.pop("offset_mapping"), row.pop("special_tokens_mask"), strict=True)
        for place, ((start, _), is_added) in enumerate(tokens):
            word = bisect_right(ends[window.sentence], start)  # a space belongs to the word after it
            if not is_added and word < len(ends[window.sentence]):
                window.pieces.setdefault(word, []).append(place)
        for word, (first, *_) in window.pieces.items():
            margin = min(first, len(row["input_ids"]) - first)
            if (window.sentence, word) not in homes or margin > homes[window.sentence, word][0]:
                homes[window.sentence, word] = margin, window
        windows.append(window)
    for (_, word), (_, window) in homes.items():
        window.own.append(word)
    return windows
