"""The learned chunker: a small network, distilled from the parser, that predicts `chunk_lengths` from token ids."""

import torch
from torch import Tensor, nn

from .chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS
from .configuration_dacbert import DacbertConfig

POINTER_SIZE = 32
LONGEST = max(MAX_CHUNK_LENGTHS)


class DacbertChunkerLayer(nn.Module):
    """A gated convolution over a token and the two that lie `dilation` away."""

    def __init__(self, size: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size)
        # Conv2d takes states as they lie in memory, channels last, where Conv1d would copy them.
        self.conv = nn.Conv2d(size, 2 * size, (1, 3), padding=(0, dilation), dilation=(1, dilation))

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        normed = self.norm(states) * is_token[..., None]  # so that padding reads as the row's end does
        return states + nn.functional.glu(self.conv(normed[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1))[:, 0]


class DacbertChunker(nn.Module):
    """For each type, each token points at the last token of the chunk that it starts, or at none."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        assert config.chunker is not None
        size, self.boundary_ids = config.chunker["hidden_size"], config.chunker["boundary_token_ids"]
        self.tok_embeddings = nn.Embedding(config.vocab_size, size)
        self.embedding_norm, self.final_norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.layers = nn.ModuleList(DacbertChunkerLayer(size, dilation) for dilation in config.chunker["dilations"])
        self.readout = nn.Linear(size, len(AGREEMENT_TYPES) * (2 * POINTER_SIZE + 1 + LONGEST))

    @torch.no_grad()
    def predict(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """`chunk_lengths` for these ids. No chunk holds padding, `[CLS]` or `[SEP]`."""
        return self(input_ids, attention_mask).argmax(dim=-1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """`(batch, tokens, 4, 1 + LONGEST)`: a score for each length from 0."""
        is_token = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        states = self.embedding_norm(self.tok_embeddings(input_ids))
        for layer in self.layers:
            states = layer(states, is_token)
        states = self.readout(self.final_norm(states)).unflatten(-1, (len(AGREEMENT_TYPES), -1))
        as_first, as_last, of_length = states.transpose(1, 2).split([POINTER_SIZE, POINTER_SIZE, 1 + LONGEST], dim=-1)

        width, device = input_ids.shape[1], input_ids.device
        last = torch.arange(width, device=device)[:, None] + torch.arange(LONGEST, device=device)  # (tokens, LONGEST)
        pairs = as_first @ as_last.transpose(-1, -2)  # (batch, 4, tokens, tokens)
        pointers = pairs.gather(-1, last.clamp(max=width - 1).expand(*pairs.shape[:2], -1, -1))
        pointers = torch.where(self._may_be_chunk(input_ids, is_token), pointers * POINTER_SIZE**-0.5, -torch.inf)
        return (of_length + nn.functional.pad(pointers, (1, 0))).transpose(1, 2)

    def _may_be_chunk(self, input_ids: Tensor, is_token: Tensor) -> Tensor:
        """`(batch, 4, tokens, LONGEST)`: whether the span of each length from 1 is within its limit and its text."""
        for boundary in self.boundary_ids:
            is_token = is_token & (input_ids != boundary)
        steps = torch.arange(LONGEST, device=input_ids.device, dtype=torch.int8)
        ahead = nn.functional.pad(is_token, (0, LONGEST - 1)).unfold(1, LONGEST, 1)  # (batch, tokens, LONGEST)
        room = torch.where(ahead, LONGEST, steps).amin(dim=-1)
        return steps < torch.stack([room.clamp(max=limit) for limit in MAX_CHUNK_LENGTHS], dim=1)[..., None]
