"""Text that a model's vocabulary cannot spell still gives figures, but they mean nothing."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

MOST_UNKNOWN = 0.05  # of the tokens; text in a vocabulary's own script has far fewer
SAMPLE_SIZE, SAMPLE_CHARS = 2000, 2000

Item = TypeVar("Item")


def unknown_share(tokenizer: Any, items: Sequence[Item], text_of: Callable[[Item], str]) -> float:
    """From a sample that is spread evenly over the items."""
    places = np.linspace(0, len(items) - 1, min(len(items), SAMPLE_SIZE), dtype=int)
    texts = [text_of(items[place])[:SAMPLE_CHARS].encode(errors="replace").decode() for place in places]
    if tokenizer.is_fast:  # past DACBERT's own tokenizer, which would parse
        rows = [row.ids for row in tokenizer.backend_tokenizer.encode_batch(texts, add_special_tokens=False)]
    else:
        rows = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    ids = [number for row in rows for number in row if number != tokenizer.pad_token_id]
    return ids.count(tokenizer.unk_token_id) / max(1, len(ids))


def unknown_token_warnings(
    tokenizer: Any, model: str, source: str, items: Sequence[Item], text_of: Callable[[Item], str]
) -> list[str]:
    """One, or none."""
    if (share := unknown_share(tokenizer, items, text_of)) <= MOST_UNKNOWN:
        return []
    return [
        f"{share:.0%} of the tokens of {source} are unknown to {model}, which reads them all as {tokenizer.unk_token}. "
        "Its figures say little about that text. Choose a model whose vocabulary has this script."
    ]
