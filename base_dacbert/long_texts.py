# FORWARDER
"""A fast tokenizer keeps all that it truncates, and for a pair, each piece of one text with each of the other."""

from typing import Any

SHORT_CHARS, MOST_CHARS = 8, 1000  # for each token of the limit


def without_excess(tokenizer: Any, texts: tuple[str, ...], max_length: int) -> tuple[str, ...]:
    """Each text up to twice the tokens that a row has room for, so that it still counts as too long."""
    if not tokenizer.is_fast or tokenizer.truncation_side != "right":
        return texts
    return tuple(
        _start(tokenizer.backend_tokenizer, text[: MOST_CHARS * max_length], 2 * max_length)
        if len(text) > SHORT_CHARS * max_length
        else text
        for text in texts
    )


def _start(backend: Any, text: str, tokens: int) -> str:
    backend.no_truncation()  # transformers sets it anew at each call
    encoded = backend.encode(text, add_special_tokens=False)
    return text[: encoded.offsets[tokens][1]] if sum(encoded.attention_mask) > tokens else text
