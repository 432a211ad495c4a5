"""PyTorch's own variable-length FlashAttention over the chunks, for a GPU without the `flash-attn` package."""

from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

VARLEN = "dacbert_varlen"


def varlen_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    cu_seq_lens_q: Tensor | None = None,
    max_length_q: int = 0,
    **kwargs: Any,
) -> tuple[Any, None]:
    if cu_seq_lens_q is None:  # the encoder's whole rows
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    if kwargs["dropout"]:
        raise ValueError(f"{VARLEN} attention has no dropout. Use sdpa.")
    from torch.nn.attention.varlen import varlen_attn  # here, so that a checkpoint loads with an older PyTorch

    query, key, value = (states.transpose(1, 2).flatten(0, 1) for states in (query, key, value))
    return varlen_attn(query, key, value, cu_seq_lens_q, cu_seq_lens_q, max_length_q, max_length_q), None


AttentionInterface.register(VARLEN, varlen_attention)
AttentionMaskInterface.register(VARLEN, sdpa_mask)
