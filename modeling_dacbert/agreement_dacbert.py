"""The agreement submodels, and the embedding that joins their outputs (the paper's Figure 4)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .chunk_layout_dacbert import ROW_WIDTH, ChunkLayout
from .configuration_dacbert import DacbertConfig
from .layers_dacbert import DacbertStack, layer_norm
from .running_layout_dacbert import RunningLayout
from .varlen_dacbert import VARLEN

Layout = ChunkLayout | RunningLayout


def attends_by_edges(config: DacbertConfig) -> bool:
    """FlashAttention takes the edges of the chunks in place of a mask."""
    return "flash" in config._attn_implementation or config._attn_implementation == VARLEN


class DacbertSubmodel(nn.Module):
    """A shallow Crammed BERT that reads each chunk of one type on its own."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        self.config = config
        self.tok_embeddings = None if config.share_embeddings else nn.Embedding(config.vocab_size, config.hidden_size)
        self.stack = DacbertStack(config, config.num_submodel_layers)

    def forward(
        self, input_ids: Tensor | None, shared_embeds: Tensor | None, layout: Layout, **kwargs: Any
    ) -> BaseModelOutput:
        """States are `(rows, width, hidden)`. Reads `shared_embeds` if the table is shared, or else `input_ids`."""
        if self.tok_embeddings is None:
            assert shared_embeds is not None
            token_embeds = nn.functional.embedding(layout.token_index, shared_embeds.flatten(0, 1))
        else:
            assert input_ids is not None
            token_embeds = self.tok_embeddings(input_ids.flatten()[layout.token_index])
        isolation = self._isolate_chunks(layout, token_embeds.dtype)
        return self.stack(token_embeds, layout.position_ids, **isolation, **kwargs)

    def _isolate_chunks(self, layout: Layout, dtype: torch.dtype) -> dict[str, Any]:
        """The attention arguments that keep the chunks of a row from seeing each other."""
        if isinstance(layout, RunningLayout):
            return {"attention_mask": _additive(layout.is_apart, dtype), "neighbours": layout.neighbours}
        if attends_by_edges(self.config):
            return {
                "attention_mask": None,
                "cu_seq_lens_q": layout.edges,
                "cu_seq_lens_k": layout.edges,
                "max_length_q": ROW_WIDTH,
                "max_length_k": ROW_WIDTH,
            }
        chunk = (layout.position_ids == 0).cumsum(dim=1)
        apart = chunk[:, None, :, None] != chunk[:, None, None, :]  # (rows, 1, ROW_WIDTH, ROW_WIDTH)
        return {"attention_mask": _additive(apart, dtype)}


def _additive(is_apart: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(is_apart, dtype=dtype).masked_fill(is_apart, -torch.inf)


class DacbertAgreementEmbedding(nn.Module):
    """Per token, a weighted sum of its states in all the chunks that cover it, normalised; zero if none does.

    The paper leaves its "agreement attention score" undefined. Here it is linear in the state, with a softmax over
    the covering chunks.
    """

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        self.scores = nn.ModuleDict(
            {name: nn.Linear(config.hidden_size, 1, bias=False) for name in config.agreement_types}
        )
        self.norm = layer_norm(config)

    def forward(
        self, states: dict[str, Tensor], layouts: Mapping[str, Layout], num_tokens: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`(num_tokens, hidden)` for the flattened batch, then the score and weight of each type's slots in turn."""
        # Slots left over go to one extra token, which is dropped at the end.
        tokens = (layouts[name].token_index.where(layouts[name].is_token, num_tokens) for name in states)
        token = torch.cat([of_type.flatten() for of_type in tokens])
        scores = torch.cat([self.scores[name](state).flatten() for name, state in states.items()]).float()

        per_token = scores.new_zeros(num_tokens + 1)
        highest = (per_token - torch.inf).scatter_reduce(0, token, scores.detach(), "amax")
        weights = (scores - highest[token]).exp()
        weights = weights / per_token.scatter_add(0, token, weights).index_select(0, token)

        slot_states = torch.cat([state.flatten(0, 1) for state in states.values()])  # (slots, hidden)
        summed = slot_states.new_zeros(num_tokens + 1, slot_states.shape[1])
        # Not `index_add`, whose ONNX form is not safe for repeated indices.
        weighted = weights[:, None].to(summed.dtype) * slot_states
        summed = summed.scatter_add(0, token[:, None].expand_as(weighted), weighted)
        is_covered = highest > -torch.inf
        return (self.norm(summed) * is_covered[:, None])[:num_tokens], scores, weights
