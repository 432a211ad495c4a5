"""An encoder as it is trained: with its head for masked tokens and its objectives, which are kept for a later run."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import ModernBertForMaskedLM, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from base_dacbert.checkpoints.contents import KEPT_HEADS, whole_checkpoints
from base_dacbert.checkpoints.finding import file_of
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord, TreeSample
from base_dacbert.encoder import Encoder
from base_dacbert.errors import InputError, reported_as
from modeling_dacbert import DacbertForMaskedLM
from modeling_dacbert.losses_dacbert import Scores, count_right, per_label, summed_cross_entropy

from .objectives import Encoded, Objective

HEADS_FILE = "heads.safetensors"  # in a checkpoint to resume from


@dataclass
class ScaffoldScores(Scores):
    """`loss` is what training minimises, and `token_loss` its part from the masked tokens."""

    token_loss: Tensor | None = None
    of_objectives: dict[str, tuple[Tensor, Tensor | int]] | None = None  # in validation


@dataclass(frozen=True)
class KeptHeads:
    """What a run left of its heads, and how it was trained."""

    path: Path | None
    flags: dict[str, Any]
    trees: TreeSample | None

    @classmethod
    def of(cls, name: str) -> Self:
        """A result of version 3 has them only in its checkpoints, and their notes only in its record."""
        folders = [Path(name), *reversed(whole_checkpoints(Path(name)).values())]
        paths = [file_of(name, KEPT_HEADS), *(folder / HEADS_FILE for folder in folders)]
        path = next((path for path in paths if path and path.is_file()), None)
        if record := RunRecord.read_if_there(Path(name, RUN_RECORD)):
            return cls(path, record.flags.model_dump(exclude_unset=True), record.taught_trees)
        if not path:
            return cls(None, {}, None)
        with reported_as(f"{path} is damaged", Exception), safe_open(path, "pt") as stored:
            flags, trees = (json.loads(stored.metadata()[key]) for key in ("flags", "trees"))
            return cls(path, flags, TreeSample.model_validate(trees) if trees else None)


class Scaffold(nn.Module):
    def __init__(self, model: PreTrainedModel, objectives: Sequence[Objective] = (), token_weight: float = 1) -> None:
        super().__init__()
        self.token_weight = token_weight
        self.model, self.decoder, self.objectives = model, _token_head(model), tuple(objectives)
        self.config = copy.deepcopy(model.config)  # `Trainer` changes it
        # Rows have no padding. Left to itself, ModernBERT would build masks, which rule out the fastest kernels.
        is_global = isinstance(model, ModernBertForMaskedLM) and set(model.config.layer_types) == {"full_attention"}
        self.no_mask = {"attention_mask": {"full_attention": None}} if is_global else {}
        for objective in objectives:
            if hasattr(self, objective.name):
                raise InputError(f"the objective's name {objective.name} is taken. Give its class another name")
            self.add_module(objective.name, objective)

    def forward(
        self,
        labels: Tensor,
        target_places: Tensor,
        trees: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **inputs: Any,
    ) -> ScaffoldScores:
        """The encoder gets only `inputs`, so it cannot see the trees."""
        states = self.base_model(**inputs, **self.no_mask)[0]
        logits = self.decoder(states.flatten(0, 1).index_select(0, target_places))
        targets = labels.flatten()[target_places]
        token_loss = per_label(summed_cross_entropy(logits, targets), targets, num_items_in_batch)
        loss = self.token_weight * token_loss
        counts = count_right(logits, targets)[None]
        batch = Encoded(states, inputs["input_ids"], labels, trees, self.base_model)
        scores: dict[str, Any] = {}
        for objective in self.objectives:
            if self.training:  # a micro-batch counts by its share of the step's masked tokens
                loss = loss + per_label(objective(batch) * len(targets), targets, num_items_in_batch)
            elif objective.needs_trees == (trees is not None):
                scores |= objective.scores(batch)
        return ScaffoldScores(loss=loss, counts=counts, token_loss=token_loss, of_objectives=scores or None)

    def save_heads(self, path: Path, flags: dict[str, Any], trees: TreeSample | None) -> None:
        path.parent.mkdir(exist_ok=True)
        notes = {"flags": json.dumps(flags), "trees": trees.model_dump_json() if trees else "null"}
        save_file({name: weight.detach().cpu() for name, weight in self._heads().items()}, path, notes)

    @torch.no_grad()
    def take_over(self, kept: KeptHeads, new: set[str]) -> list[Objective]:
        """Start from an earlier run's heads, and from its weights for those of the model's that are `new`.

        Returns the objectives that found theirs.
        """
        with reported_as(f"{kept.path} is damaged, or does not fit", SafetensorError, RuntimeError):
            stored, found = load_file(kept.path) if kept.path else {}, []
            for name, weight in self.model.named_parameters():
                if name in new and f"model.{name}" in stored:
                    weight.copy_(stored[f"model.{name}"])
            for objective in self.objectives:
                prefix = f"{objective.name}."
                if own := {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}:
                    objective.take_over(own, kept.trees)
                    found.append(objective)
        return found

    @torch.no_grad()
    def restore(self, checkpoint: Path) -> None:
        """The model goes through transformers, which may have saved its weights under other names."""
        self.model.load_state_dict(Encoder.open(str(checkpoint)).load_noting_new(type(self.model)).model.state_dict())
        if (checkpoint / HEADS_FILE).exists():
            stored = load_file(checkpoint / HEADS_FILE)
            for name, weight in self._heads().items():
                weight.copy_(stored[name])

    def _heads(self) -> dict[str, Tensor]:
        of_encoder = set(self.base_model.parameters())
        heads = {f"model.{name}": weight for name, weight in self.model.named_parameters() if weight not in of_encoder}
        for objective in self.objectives:
            own = objective.state_dict(prefix=f"{objective.name}.", keep_vars=True).items()
            heads |= {name: value for name, value in own if value.requires_grad or not isinstance(value, nn.Parameter)}
        return heads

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


def _token_head(model: PreTrainedModel) -> nn.Module:
    """The part of a masked language model that turns states `(predictions, hidden_size)` into logits."""
    if isinstance(model, DacbertForMaskedLM):
        return model.decoder
    if isinstance(model, ModernBertForMaskedLM):
        return nn.Sequential(model.head, model.decoder)
    head = _WithoutEncoder(model)
    with reported_as(f"cannot train {model.name_or_path}, whose head needs more than the last states", AttributeError):
        head(torch.zeros(1, model.config.hidden_size))
    return head


class _WithoutEncoder(nn.Module):
    """Each family names and arranges its head in its own way."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = copy.copy(model)
        self.model._modules = model._modules | {model.base_model_prefix: _PassThrough()}

    def forward(self, states: Tensor) -> Tensor:
        return self.model(inputs_embeds=states[None]).logits[0]


class _PassThrough(nn.Module):
    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> BaseModelOutputWithPoolingAndCrossAttentions:
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=inputs_embeds)
