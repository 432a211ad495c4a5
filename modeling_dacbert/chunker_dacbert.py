"""The learned chunker: a small network, distilled from the parser, that predicts `chunk_lengths` from token ids."""

import torch
from torch import Tensor, nn

from .chunk_layout_dacbert import is_being_recorded
from .chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS
from .configuration_dacbert import DacbertConfig
from .running_layout_dacbert import LONGEST, unbroken_spans

POINTER_SIZE = 32
BLOCK = 32  # tokens whose pointers are scored in one product
FEW_VALUES = 20_480  # for a single row of up to so many, PyTorch's convolution on a CPU is twice as slow as a product


class DacbertChunkerLayer(nn.Module):
    """A gated convolution over a token and the two that lie `dilation` away."""

    def __init__(self, size: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size)
        # Conv2d takes states as they lie in memory, channels last, where Conv1d would copy them.
        self.conv = nn.Conv2d(size, 2 * size, (1, 3), padding=(0, dilation), dilation=(1, dilation))

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        normed = self.norm(states) * is_token[..., None]  # so that padding reads as the row's end does
        return states + nn.functional.glu(self._convolve(normed))

    def _convolve(self, states: Tensor) -> Tensor:
        if is_being_recorded() or len(states) > 1 or states.numel() > FEW_VALUES:
            return self.conv(states[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        reach = self.conv.dilation[1]
        padded = nn.functional.pad(states, (0, 0, reach, reach))
        taps = torch.stack([padded[:, : -2 * reach], states, padded[:, 2 * reach :]], dim=-1)
        return nn.functional.linear(taps.flatten(2), self.conv.weight.flatten(1), self.conv.bias)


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
        as_first, as_last, of_length = states.split([POINTER_SIZE, POINTER_SIZE, 1 + LONGEST], dim=-1)

        pointers = _products_ahead(as_first.flatten(0, 1), as_last.flatten(0, 1)).unflatten(0, input_ids.shape)
        pointers = torch.where(self._may_be_chunk(input_ids, is_token), pointers * POINTER_SIZE**-0.5, -torch.inf)
        return of_length + nn.functional.pad(pointers, (1, 0))

    def _may_be_chunk(self, input_ids: Tensor, is_token: Tensor) -> Tensor:
        """`(batch, tokens, 4, LONGEST)`: whether the span of each length from 1 is within its limit and its text."""
        for boundary in self.boundary_ids:
            is_token = is_token & (input_ids != boundary)
        steps = torch.arange(LONGEST, device=input_ids.device)
        return unbroken_spans(is_token)[:, :, None] & torch.stack([steps < limit for limit in MAX_CHUNK_LENGTHS])


def _products_ahead(first: Tensor, last: Tensor) -> Tensor:
    """From two of `(tokens, 4, size)`, `(tokens, 4, LONGEST)`: each token's `first` times the `last` of the next ones.

    A block of tokens is multiplied only with those that it can reach, so the cost is linear in the text's length.
    """
    count, reach, device = first.shape[0], BLOCK + LONGEST - 1, first.device
    block_starts = torch.arange(count // BLOCK + 2, device=device)[:, None] * BLOCK  # a single one would not export
    places = (block_starts + torch.arange(reach, device=device)).clamp(max=count - 1)
    pairs = first[places[:, :BLOCK]].transpose(1, 2) @ last[places].permute(0, 2, 3, 1)  # (blocks, 4, BLOCK, reach)
    band = torch.arange(BLOCK, device=device)[:, None] + torch.arange(LONGEST, device=device)
    ahead = pairs.gather(-1, band.expand(*pairs.shape[:2], -1, -1)).transpose(1, 2).flatten(0, 1)
    return ahead.index_select(0, torch.arange(count, device=device))
