"""One batch to record the graph on, and batches of other shapes to check it on."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .heads import CHOICES, ROLES, Head

Inputs = dict[str, Tensor]

_RECORDED = ["Davis had seen Mason in the bar.", "It rained.", "She gave the old map to a man who was very busy."]
_LONG = "While the crew slept below, the captain, who had not trusted the chart, turned the ship towards the coast. "
_CHECKED: list[list[Any]] = [
    ["Yes"],
    [""],
    ["Prices fell in March, but nobody could say why.", "Go!", "The cat is on the mat.", "42", "We want to leave."],
    [("Who wrote the letter?", "The letter was written by her brother."), ("Is it late?", "No.")],
    [_LONG * 12, "A short one."],
]
_MOST_TOKENS = 300  # past the usual training length, and still quick


def recorded_batch(tokenizer: Any, head: Head, limit: int | None) -> Inputs:
    return _batch(_RECORDED, tokenizer, head, limit, choices=2)


def checked_batches(tokenizer: Any, head: Head, limit: int | None) -> Iterator[Inputs]:
    for texts in _CHECKED:
        yield _batch(texts, tokenizer, head, limit, choices=3)


def _batch(texts: list[Any], tokenizer: Any, head: Head, limit: int | None, choices: int) -> Inputs:
    longest = min(_MOST_TOKENS, limit or _MOST_TOKENS)
    inputs = dict(
        tokenizer(texts, padding=True, truncation=True, max_length=longest, verbose=False, return_tensors="pt")
    )
    if head is CHOICES:
        return {name: torch.stack([rows.roll(n, 0) for n in range(choices)], dim=1) for name, rows in inputs.items()}
    if head is ROLES:  # each token but the first as a word, and the first and the last of them as predicates
        rows, tokens = inputs["input_ids"].shape
        words = torch.arange(tokens - 1)
        inputs["word_starts"] = (words + 1).repeat(rows, 1)
        inputs["pairs"] = torch.cartesian_prod(words[[0, -1]], words).repeat(rows, 1, 1)
    return inputs
