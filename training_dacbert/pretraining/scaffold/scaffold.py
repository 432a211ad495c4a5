"""A masked language model with the heads that only training uses. They are kept for resuming, and not in the result."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.errors import reported_as
from modeling_dacbert.losses_dacbert import Scores, count_right, per_label, summed_cross_entropy

from .tree_head import TreeHead

HEADS_FILE = "heads.safetensors"


def copy_encoder(source: PreTrainedModel, target: PreTrainedModel) -> None:
    """A pooler is never trained here, and only some of a family's classes have one."""
    weights = {name: value for name, value in source.base_model.state_dict().items() if "pooler" not in name}
    own_pooler = {name: value for name, value in target.base_model.state_dict().items() if "pooler" in name}
    target.base_model.load_state_dict(weights | own_pooler)


@dataclass
class ScaffoldScores(Scores):
    """`loss` is what training minimises, and `token_loss` its part from the masked tokens."""

    token_loss: Tensor | None = None
    attachments: Tensor | None = None  # the counts of `TreeHead`


class Scaffold(nn.Module):
    """`decoder` is the part of `model` that turns states `(predictions, hidden_size)` into logits."""

    def __init__(self, model: PreTrainedModel, decoder: nn.Module) -> None:
        super().__init__()
        self.model, self.decoder = model, decoder
        self.tree_head: TreeHead | None = None
        self.tree_weight = 0.0  # of one word's syntax loss, against one masked token's loss
        self.config = copy.deepcopy(model.config)  # `Trainer` changes it

    def forward(
        self,
        labels: Tensor,
        target_places: Tensor,
        trees: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **inputs: Any,
    ) -> ScaffoldScores:
        """The encoder gets only `inputs`, so it cannot see the trees."""
        states = self.base_model(**inputs)[0]
        logits = self.decoder(states.flatten(0, 1).index_select(0, target_places))
        targets = labels.flatten()[target_places]
        loss = token_loss = per_label(summed_cross_entropy(logits, targets), targets, num_items_in_batch)
        attachments = None
        if self.tree_head and trees is not None:
            tree_loss, attachments = self.tree_head(states, trees)
            loss = token_loss + self.tree_weight * per_label(tree_loss, targets, num_items_in_batch)
        counts = count_right(logits, targets)[None]
        return ScaffoldScores(loss=loss, counts=counts, token_loss=token_loss, attachments=attachments)

    def save_heads(self, folder: Path) -> None:
        save_file({name: weight.detach() for name, weight in self._heads().items()}, folder / HEADS_FILE)

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        """The encoder goes through transformers, which may have saved its weights under other names."""
        with loading_model(str(folder)):
            copy_encoder(load_whole(type(self.base_model), str(folder), dtype=torch.float32), self.model)
            stored = load_file(folder / HEADS_FILE)
        for name, weight in self._heads().items():
            weight.copy_(stored[name])

    def _heads(self) -> dict[str, nn.Parameter]:
        of_encoder = set(self.base_model.parameters())
        return {name: weight for name, weight in self.named_parameters() if weight not in of_encoder}

    # The rest is what the trainer and the plan ask of any model.

    @property
    def base_model(self) -> PreTrainedModel:
        return self.model.base_model

    @property
    def device(self) -> torch.device:
        return self.model.device

    def num_parameters(self) -> int:
        return self.model.num_parameters()

    def activation_checkpointing_enable(self, **options: Any) -> None:
        self.model.activation_checkpointing_enable(**options)

    def gradient_checkpointing_enable(self, **options: Any) -> None:
        with reported_as("leave out --gradient_checkpointing", ValueError):
            self.model.gradient_checkpointing_enable(**options)
