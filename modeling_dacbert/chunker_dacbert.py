"""The learned chunker: a small network, distilled from the parser, that predicts `chunk_lengths` from token ids."""

import torch
from torch import Tensor, nn

from .chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS
from .configuration_dacbert import DacbertConfig

POINTER_SIZE = 32
LONGEST = max(MAX_CHUNK_LENGTHS)


class DacbertChunker(nn.Module):
    """A bidirectional LSTM. For each type, each token points at the last token of the chunk that it starts, or at none.

    Pointing spares the network from counting word pieces, as it must to classify the length.
    """

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__()
        assert config.chunker is not None
        size, self.boundary_ids = config.chunker["hidden_size"], config.chunker["boundary_token_ids"]
        self.tok_embeddings = nn.Embedding(config.vocab_size, size)
        self.norm = nn.LayerNorm(size)
        input_sizes = [size, *[2 * size] * (config.chunker["num_layers"] - 1)]
        self.rightwards, self.leftwards = (nn.ModuleList(nn.LSTM(n, size) for n in input_sizes) for _ in range(2))
        self.readout = nn.Linear(2 * size, len(AGREEMENT_TYPES) * (2 * POINTER_SIZE + 1 + LONGEST))

    @torch.compiler.disable
    @torch.no_grad()
    def predict(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """`chunk_lengths` for these ids. No chunk holds padding, `[CLS]` or `[SEP]`."""
        return self(input_ids, attention_mask).argmax(dim=-1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """`(batch, tokens, 4, 1 + LONGEST)`: a score for each length from 0."""
        is_token = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        states = self.readout(self._read(input_ids, is_token)).unflatten(-1, (len(AGREEMENT_TYPES), -1))
        as_first, as_last, of_length = states.transpose(1, 2).split([POINTER_SIZE, POINTER_SIZE, 1 + LONGEST], dim=-1)

        width, device = input_ids.shape[1], input_ids.device
        last = torch.arange(width, device=device)[:, None] + torch.arange(LONGEST, device=device)  # (tokens, LONGEST)
        pairs = as_first @ as_last.transpose(-1, -2)  # (batch, 4, tokens, tokens)
        pointers = pairs.gather(-1, last.clamp(max=width - 1).expand(*pairs.shape[:2], -1, -1))
        pointers = torch.where(self._may_be_chunk(input_ids, is_token), pointers * POINTER_SIZE**-0.5, -torch.inf)
        return (of_length + nn.functional.pad(pointers, (1, 0))).transpose(1, 2)

    def _read(self, input_ids: Tensor, is_token: Tensor) -> Tensor:
        """Each direction reads a row's tokens before its padding, wherever that is, so that padding changes nothing."""
        rows = torch.arange(len(input_ids), device=input_ids.device)
        rightwards = (~is_token).byte().argsort(dim=1, stable=True).T
        leftwards = is_token.byte().argsort(dim=1, stable=True).flip(1).T
        places = [(order * len(rows) + rows).flatten() for order in (rightwards, leftwards)]
        ways = [(there, there.argsort()) for there in places]

        states = self.norm(self.tok_embeddings(input_ids.T.flatten()))  # (tokens * batch, size)
        for layers in zip(self.rightwards, self.leftwards, strict=True):
            outputs = []
            for lstm, (there, back) in zip(layers, ways, strict=True):
                output, _ = lstm(states.index_select(0, there).unflatten(0, (-1, len(rows))))
                outputs.append(output.flatten(0, 1).index_select(0, back))
            states = torch.cat(outputs, dim=-1)
        return states.unflatten(0, (-1, len(rows))).transpose(0, 1)

    def _may_be_chunk(self, input_ids: Tensor, is_token: Tensor) -> Tensor:
        """`(batch, 4, tokens, LONGEST)`: whether the span of each length from 1 is within its limit and its text."""
        is_word = is_token & torch.stack([input_ids != boundary for boundary in self.boundary_ids]).all(dim=0)
        room = nn.functional.pad(is_word, (0, LONGEST - 1)).unfold(1, LONGEST, 1).byte().cumprod(dim=-1).sum(dim=-1)
        longest = torch.stack([room.clamp(max=limit) for limit in MAX_CHUNK_LENGTHS], dim=1)
        return torch.arange(LONGEST, device=input_ids.device) < longest[..., None]
