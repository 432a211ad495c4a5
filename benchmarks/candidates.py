"""Changes that may speed up a GPU's step. Each is applied to the shipped model from outside, and keeps its weights."""

import copy
import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from modeling_dacbert import DacbertForMaskedLM
from modeling_dacbert.agreement_dacbert import DacbertAgreementEmbedding
from modeling_dacbert.chunk_layout_dacbert import ChunkLayout
from modeling_dacbert.layers_dacbert import DacbertMLP, DacbertSinusoidalPositions, DacbertStack
from modeling_dacbert.losses_dacbert import IGNORE_INDEX, Scores, mean_cross_entropy
from training_dacbert.pretraining.data.model_inputs import Inputs

MICRO_BATCH_FACTORS = {"rows_x2": 2, "rows_x4": 4}
CANDIDATES = ("bf16_residual", "joined", *MICRO_BATCH_FACTORS, "batched", "cuda_graphs")
HEADROOM = 1.05  # over the largest batch here, since a fixed size must hold nearly every batch of a long run


def change_model(model: DacbertForMaskedLM, switches: Collection[str]) -> None:
    for module in list(model.modules()):
        if "bf16_residual" in switches and isinstance(module, DacbertStack):
            module.dropout.__class__ = DropoutToBf16
        if "joined" in switches and isinstance(module, DacbertMLP):
            module.__class__ = JoinedMLP
    if "batched" in switches:
        _batch_submodels(model.model)
    if "cuda_graphs" in switches:
        model.__class__ = PaddedMaskedLM


def change_inputs(batches: list[Inputs], switches: Collection[str]) -> list[Inputs]:
    if "batched" in switches:
        batches = [_with_rows(batch, dict.fromkeys(_rows(batch), max(_rows(batch).values()))) for batch in batches]
    if "cuda_graphs" in switches:
        rows = {name: _room([_rows(batch)[name] for batch in batches]) for name in _rows(batches[0])}
        places = _room([len(batch["target_places"]) for batch in batches])
        batches = [_with_places(_with_rows(batch, rows), places) for batch in batches]
    return batches


class DropoutToBf16(nn.Dropout):
    """A stack's last step before its layers. Under autocast they add only bf16 terms, so the stream stays bf16."""

    def forward(self, states: Tensor) -> Tensor:
        return super().forward(states).bfloat16()


class JoinedMLP(DacbertMLP):
    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = torch.cat([self.up_proj.weight, self.gate_proj.weight], dim=-2)
        up, gate = _project(hidden_states, weight).chunk(2, dim=-1)
        return self.down_proj(up * nn.functional.gelu(gate))


class SideBySide(nn.Module):
    """The same module of every submodel. Each takes an equal share of the rows."""

    def __init__(self, parts: list[Any]) -> None:
        super().__init__()
        self.parts = parts

    @property
    def weight(self) -> Tensor:
        return torch.stack([part.weight for part in self.parts])

    def forward(self, states: Tensor) -> Tensor:
        first, shares = self.parts[0], states.unflatten(0, (len(self.parts), -1))
        if isinstance(first, nn.Linear):
            return _project(states, self.weight)
        if isinstance(first, nn.LayerNorm):
            normed = nn.functional.layer_norm(shares, first.normalized_shape, eps=first.eps)
            bias = torch.stack([part.bias for part in self.parts])
            return (normed * self.weight[:, None, None] + bias[:, None, None]).flatten(0, 1)
        return torch.cat([part(share) for part, share in zip(self.parts, shares, strict=True)])


class NoStack(DacbertStack):
    def forward(self, token_embeds: Tensor, *args: Any, **kwargs: Any) -> Any:
        return BaseModelOutput(last_hidden_state=token_embeds)


class BatchedAgreement(DacbertAgreementEmbedding):
    """Gets the submodels' token embeddings in place of their states, and runs all their stacks as one."""

    joint: tuple[DacbertStack]  # in a tuple, so that it stays out of the state dict

    def forward(self, states: dict[str, Tensor], layouts: Mapping[str, Any], num_tokens: int) -> Any:
        embeds = torch.stack(list(states.values())).flatten(0, 1)  # (types * rows, ROW_WIDTH, hidden)
        position_ids = torch.stack([layout.position_ids for layout in layouts.values()]).flatten(0, 1)
        chunk = (position_ids == 0).cumsum(dim=1)
        mask = torch.where(chunk[:, None, :, None] == chunk[:, None, None, :], 0.0, -torch.inf)
        outputs = self.joint[0](embeds, position_ids, mask).last_hidden_state.unflatten(0, (len(states), -1))
        return super().forward(dict(zip(states, outputs.unbind(), strict=True)), layouts, num_tokens)


class PaddedMaskedLM(DacbertForMaskedLM):
    """Pretraining's path, for target places that may have no label."""

    def forward(self, input_ids: Tensor, labels: Tensor, target_places: Tensor, **kwargs: Any) -> Scores:
        states = self.model(input_ids, **kwargs).last_hidden_state.flatten(0, 1).index_select(0, target_places)
        logits, targets = self.decoder(states), labels.flatten()[target_places]
        right, total = (logits.argmax(dim=1) == targets).sum(), (targets != IGNORE_INDEX).sum()
        return Scores(loss=mean_cross_entropy(logits, targets, None), counts=torch.stack([right, total, total])[None])


def _project(states: Tensor, weight: Tensor) -> Tensor:
    if weight.ndim == 2:
        return nn.functional.linear(states, weight)
    shares = states.reshape(len(weight), -1, states.shape[-1])  # (types, slots, width)
    return torch.bmm(shares, weight.mT).view(*states.shape[:-1], -1)


def _batch_submodels(model: Any) -> None:
    stacks = [submodel.stack for submodel in model.submodels.values()]
    joint = copy.deepcopy(stacks[0])
    for name, module in stacks[0].named_modules():
        if isinstance(module, nn.Linear | nn.LayerNorm | DacbertSinusoidalPositions):
            joint.set_submodule(name, SideBySide([stack.get_submodule(name) for stack in stacks]))
    for stack in stacks:
        stack.__class__ = NoStack
    model.agreement.__class__, model.agreement.joint = BatchedAgreement, (joint,)


def _rows(batch: Inputs) -> dict[str, int]:
    return {name: len(layout.token_index) for name, layout in batch["chunk_layouts"].items()}


def _room(sizes: list[int]) -> int:
    return 8 * math.ceil(HEADROOM * max(sizes) / 8)  # matrix kernels want multiples of 8


def _with_rows(batch: Inputs, rows: dict[str, int]) -> Inputs:
    """Add rows of slots that are left over. SDPA reads no edges, and their number varies, so they are emptied."""
    layouts = {}
    for name, (*slots, edges) in batch["chunk_layouts"].items():
        padded = [nn.functional.pad(part, (0, 0, 0, rows[name] - len(part))) for part in slots]
        layouts[name] = ChunkLayout._make([*padded, edges[:0]])
    return batch | {"chunk_layouts": layouts}


def _with_places(batch: Inputs, count: int) -> Inputs:
    unlabelled = (batch["labels"].flatten() == IGNORE_INDEX).nonzero().squeeze(1)
    return batch | {"target_places": torch.cat([batch["target_places"], unlabelled])[:count]}
