"""Crammed BERT's transformer. The encoder and each agreement submodel are one `DacbertStack`."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .configuration_dacbert import DacbertConfig
from .tree_masks_dacbert import tree_attention

WAVELENGTH_BASE = 10_000.0  # of the original Transformer's sinusoids, and of rotary positions

Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, as wide as a head


def layer_norm(config: DacbertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)


def position_angles(position_ids: Tensor, size: int) -> Tensor:
    """(batch, tokens) -> (batch, tokens, size / 2). Computed on each call, so there is no buffer and no limit."""
    exponents = torch.arange(0, size, 2, device=position_ids.device, dtype=torch.float32) / size
    return position_ids[..., None] * WAVELENGTH_BASE**-exponents


def rotate(states: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = rotation
    return (states * cos).addcmul_(states.roll(states.shape[-1] // 2, dims=-1), sin).to(states.dtype)


class DacbertSinusoidalPositions(nn.Module):
    """Sinusoids times one learned scalar (Hua et al. 2022)."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        self.size = config.hidden_size
        self.scale = nn.Parameter(torch.empty(1))

    def forward(self, position_ids: Tensor) -> Tensor:
        angles = position_angles(position_ids, self.size)
        return self.scale * torch.cat([angles.sin(), angles.cos()], dim=-1).to(self.scale.dtype)


class DacbertMLP(nn.Module):
    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        # Two products, since joining the halves' gradients for one is slow.
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.down_proj(self.up_proj(hidden_states) * nn.functional.gelu(self.gate_proj(hidden_states)))


def eager_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    dropout: float,
    **kwargs: Any,
) -> tuple[Tensor, Tensor]:
    scores = query @ key.transpose(-1, -2) * scaling
    if attention_mask is not None:
        scores = scores + attention_mask
    weights = scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype)
    return (nn.functional.dropout(weights, dropout) @ value).transpose(1, 2), weights


def _of_neighbours(states: Tensor, neighbours: Tensor) -> Tensor:
    """(rows, heads, width, head_size) -> (rows, heads, 3 * width, head_size), for a `RunningLayout`."""
    around = states.transpose(1, 2).index_select(0, neighbours.flatten())
    return around.view(states.shape[0], -1, states.shape[1], states.shape[3]).transpose(1, 2)


class DacbertAttention(nn.Module):
    is_causal = False  # without it, transformers runs SDPA causally whenever there is no mask

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        self.config = config
        self.head_size = config.hidden_size // config.num_attention_heads
        self.qkv_proj = nn.Linear(config.hidden_size, 3 * config.hidden_size, bias=False)
        self.o_proj = nn.Linear(config.hidden_size, config.hidden_size, bias=False)

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None,
        rotation: Rotation | None,
        neighbours: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        qkv = self.qkv_proj(hidden_states).unflatten(-1, (3, -1, self.head_size))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))  # each (batch, heads, tokens, head_size)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        if neighbours is not None:
            key, value = _of_neighbours(key, neighbours), _of_neighbours(value, neighbours)

        usual = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention)
        attend: Any = tree_attention if self.config.num_masks else usual
        dropout = self.config.attention_probs_dropout_prob if self.training else 0.0
        output, weights = attend(
            self, query, key, value, attention_mask, scaling=self.head_size**-0.5, dropout=dropout, **kwargs
        )
        return self.o_proj(output.reshape(hidden_states.shape)), weights


class DacbertLayer(GradientCheckpointingLayer):
    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        self.attention_norm = layer_norm(config)
        self.attention = DacbertAttention(config)
        self.mlp_norm = layer_norm(config)
        self.mlp = DacbertMLP(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None, rotation: Rotation | None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        attended, weights = self.attention(self.attention_norm(hidden_states), attention_mask, rotation, **kwargs)
        hidden_states = hidden_states + self.dropout(attended)
        return hidden_states + self.dropout(self.mlp(self.mlp_norm(hidden_states))), weights


class DacbertStack(nn.Module):
    """From token embeddings to final states: positions, a norm, pre-norm layers and a last norm."""

    def __init__(self, config: DacbertConfig, num_layers: int) -> None:
        super().__init__()
        self.head_size = config.hidden_size // config.num_attention_heads
        self.positions = DacbertSinusoidalPositions(config) if config.position_embedding_type == "sinusoidal" else None
        self.embedding_norm = layer_norm(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.layers = nn.ModuleList(DacbertLayer(config) for _ in range(num_layers))
        self.final_norm = layer_norm(config)

    def forward(
        self,
        token_embeds: Tensor,
        position_ids: Tensor,
        attention_mask: Tensor | None,
        agreement_embeds: Tensor | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        **kwargs: Any,
    ) -> BaseModelOutput:
        rotation = None
        if self.positions is not None:
            token_embeds = token_embeds + self.positions(position_ids)
        else:
            angles = position_angles(position_ids, self.head_size)[:, None]  # (batch, 1, tokens, head_size / 2)
            rotation = (angles.cos().tile(2), torch.cat([-angles.sin(), angles.sin()], dim=-1))

        hidden_states = self.embedding_norm(token_embeds)
        if agreement_embeds is not None:  # the paper's Figure 5; both terms are normalised, so neither drowns
            hidden_states = hidden_states + agreement_embeds
        hidden_states = self.dropout(hidden_states)
        if self.training and self.layers[0].gradient_checkpointing:
            hidden_states.requires_grad_()  # or a reentrant checkpoint gives adapters above a frozen table no gradient

        layer_inputs, attentions = [], []
        for layer in self.layers:
            if output_hidden_states:
                layer_inputs.append(hidden_states)
            hidden_states, weights = layer(hidden_states, attention_mask, rotation, **kwargs)
            if output_attentions:
                attentions.append(weights)
        hidden_states = self.final_norm(hidden_states)

        return BaseModelOutput(
            last_hidden_state=hidden_states,
            hidden_states=(*layer_inputs, hidden_states) if output_hidden_states else None,
            attentions=tuple(attentions) if output_attentions else None,
        )
