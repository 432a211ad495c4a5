"""DACBERT written plainly: one row, one chunk and one head at a time. It shares only the weights with the real code."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, gelu

LIMITS = {"SV": 19, "DOBJ": 21, "POBJ": 10, "COMP": 23}

Visible = list[list[int]]  # for each token, those that it may see


def angles(length: int, size: int) -> Tensor:
    return torch.tensor([[position / 10_000 ** (i / size) for i in range(0, size, 2)] for position in range(length)])


def rotated(states: Tensor) -> Tensor:
    half = states.shape[1] // 2
    turned = torch.complex(states[:, :half], states[:, half:]) * torch.exp(1j * angles(*states.shape))
    return torch.cat([turned.real, turned.imag], dim=1)


def attend(q: Tensor, k: Tensor, v: Tensor, visible: Visible) -> Tensor:
    """Each token over those that it may see, and zero where there are none."""
    rows = [(q[i] @ k[seen].T / q.shape[1] ** 0.5).softmax(dim=0) @ v[seen] for i, seen in enumerate(visible)]
    return torch.stack(rows)


def run_stack(
    stack: Any, config: Any, states: Tensor, added: Tensor | int = 0, masks: Sequence[Visible] = ()
) -> Tensor:
    if config.position_embedding_type == "sinusoidal":
        waves = angles(*states.shape)
        states = states + stack.positions.scale * torch.cat([waves.sin(), waves.cos()], dim=1)
    states = stack.embedding_norm(states) + added
    for layer in stack.layers:
        projected = layer.attention.qkv_proj(layer.attention_norm(states))
        heads = []
        for q, k, v in zip(*(x.chunk(config.num_attention_heads, 1) for x in projected.chunk(3, 1)), strict=True):
            if config.position_embedding_type == "rotary":
                q, k = rotated(q), rotated(k)
            full = (q @ k.T / q.shape[1] ** 0.5).softmax(dim=1) @ v
            heads.append((full + sum(attend(q, k, v, visible) for visible in masks)) / (1 + len(masks)) ** 0.5)
        states = states + layer.attention.o_proj(torch.cat(heads, dim=1))
        value, gate = (half(layer.mlp_norm(states)) for half in (layer.mlp.up_proj, layer.mlp.gate_proj))
        states = states + layer.mlp.down_proj(value * gelu(gate))
    return stack.final_norm(states)


def each_chunk(model: Any, ids: Tensor, lengths: Tensor) -> Iterator[tuple[str, int, Any, Tensor]]:
    """Yield each chunk's type, start, embedding table and final states."""
    for name, submodel in model.submodels.items():
        table = submodel.tok_embeddings or model.tok_embeddings
        for start, length in enumerate(lengths[:, list(LIMITS).index(name)].tolist()):
            if length:
                chunk = ids[start : start + min(length, LIMITS[name])]
                yield name, start, table, run_stack(submodel.stack, model.config, table(chunk))


def encode(model: Any, ids: Tensor, lengths: Tensor) -> Tensor:
    covering: list[list[tuple[Tensor, Tensor]]] = [[] for _ in ids]
    for name, start, _, states in each_chunk(model, ids, lengths):
        for offset, state in enumerate(states):
            covering[start + offset].append((model.agreement.scores[name](state), state))
    added = []
    for pairs in covering:
        if pairs:
            scores, states = map(torch.stack, zip(*pairs, strict=True))
            added.append(model.agreement.norm((scores.softmax(dim=0) * states).sum(dim=0)))
        else:
            added.append(torch.zeros(model.config.hidden_size))
    return run_stack(model.encoder, model.config, model.tok_embeddings(ids), torch.stack(added))


def masked_lm(model: Any, input_ids: Tensor, chunk_lengths: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logits = torch.stack(
        [model.decoder(encode(model.model, *row)) for row in zip(input_ids, chunk_lengths, strict=True)]
    )
    return logits, cross_entropy(logits.flatten(0, 1), labels.flatten())


def chunk_masked_lm_loss(model: Any, input_ids: Tensor, chunk_lengths: Tensor, labels: Tensor) -> Tensor:
    total = torch.zeros(())
    for ids, lengths, targets in zip(input_ids, chunk_lengths, labels, strict=True):
        for _, start, table, states in each_chunk(model, ids, lengths):
            total += cross_entropy(states @ table.weight.T, targets[start : start + len(states)], reduction="sum")
    return total / (labels != -100).sum()
