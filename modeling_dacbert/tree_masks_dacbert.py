"""Syntax Crammed BERT, the paper's second baseline: attention along the edges of the dependency tree.

Its input is `syntax_ids`, `(batch, tokens, 3)`: the number of the token's word, of that word's head (0 for a root), and
of its text within a pair, all counted from 1. Special tokens and padding have zeros.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

SYNTAX_COLUMNS = 3


def find_words(words: Iterable[Any]) -> Iterator[tuple[int, int, int]]:
    """Yield `(words to its head, start, end)`, the last two in characters, for each parsed spaCy token."""
    return ((word.head.i - word.i, word.idx, word.idx + len(word)) for word in words)


def align_words(words: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Turn rows from `find_words` into one text's `syntax_ids`, given its tokens' offsets `(tokens, 2)`."""
    if not len(words):
        return np.zeros((len(offsets), SYNTAX_COLUMNS), dtype=np.int64)
    word = np.searchsorted(words[:, 2], offsets[:, 0], side="right").clip(max=len(words) - 1)
    to_head = words[word, 0]
    return np.stack([word + 1, np.where(to_head == 0, 0, word + 1 + to_head), np.ones_like(word)], axis=1)


def tree_masks(syntax_ids: Tensor | None, attention_mask: Tensor | None, shape: Sequence[int]) -> Tensor:
    """`(batch, 5, tokens, tokens)`: whom each token sees as parent, child, sibling, in the other text, and at all."""
    if syntax_ids is None or syntax_ids.shape != (*shape, SYNTAX_COLUMNS):
        raise ValueError(
            f"Syntax Crammed BERT needs `syntax_ids` of shape {(*shape, SYNTAX_COLUMNS)} beside `input_ids`. "
            "The checkpoint's own tokenizer returns both."
        )
    is_token = torch.ones_like(syntax_ids[..., 0]) if attention_mask is None else attention_mask.long()
    word, head, text = (syntax_ids * is_token[..., None]).permute(2, 0, 1)[..., None]  # each (batch, tokens, 1)
    are_words = (text > 0) & (text.mT > 0)
    same_text = are_words & (text == text.mT)
    parent = same_text & (head == word.mT)
    sibling = same_text & (head == head.mT) & (head > 0) & (word != word.mT)
    anyone = is_token.bool()[:, None].expand_as(parent)
    return torch.stack([parent, parent.mT, sibling, are_words & ~same_text, anyone], dim=1)


def tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, masks: Tensor, scaling: float, dropout: float
) -> tuple[Tensor, Tensor]:
    """Attend once per mask, and divide the sum by the root of their number. The cross-text mask counts for pairs only.

    The projections are shared, so summing the weights equals summing the outputs.
    """
    scores = (query @ key.mT * scaling).float()
    weights = torch.zeros_like(scores)
    for mask in masks[:, :, None].unbind(1):  # (batch, 1, tokens, tokens)
        # Multiplying by the mask gives zero to a token that has nobody to attend to.
        weights = weights + scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=-1) * mask
    is_pair = masks[:, 3].flatten(1).any(dim=1)
    weights = (weights * torch.where(is_pair, 5.0, 4.0).rsqrt()[:, None, None, None]).to(value.dtype)
    return (nn.functional.dropout(weights, dropout) @ value).transpose(1, 2), weights
