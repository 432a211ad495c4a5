"""Masked-token prediction: by the whole model (stage 2), and by each submodel within its chunks (stage 1)."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import MaskedLMOutput
from transformers.utils import ModelOutput, can_return_tuple

from .agreement_dacbert import DacbertSubmodel
from .chunk_layout_dacbert import lay_out_chunks
from .configuration_dacbert import DacbertConfig
from .encoder_dacbert import DacbertModel, DacbertPreTrainedModel
from .losses_dacbert import IGNORE_INDEX, mean_cross_entropy, per_label, summed_cross_entropy


class DacbertForMaskedLM(DacbertPreTrainedModel):
    """DACBERT with a decoder that is tied to its embedding table."""

    _tied_weights_keys = {"decoder.weight": "model.tok_embeddings.weight"}  # noqa: RUF012

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        self.model = DacbertModel(config)
        self.decoder = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    def get_output_embeddings(self) -> nn.Linear:
        return self.decoder

    def set_output_embeddings(self, new_embeddings: nn.Linear) -> None:
        self.decoder = new_embeddings

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        labels: Tensor | None = None,
        sparse_prediction: bool | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> MaskedLMOutput:
        """
        Args:
            labels: `(batch, tokens)`: the ids to predict, and -100 elsewhere.
            sparse_prediction: Decode only labelled tokens, so that `logits` is `(labelled tokens, vocabulary)`.
                By default, on in training mode and off in evaluation mode.
            kwargs: As for `DacbertModel`.
        """
        outputs = self.model(input_ids, attention_mask, chunk_lengths, syntax_ids, **kwargs, return_dict=True)
        states = outputs.last_hidden_state
        if labels is not None and (self.training if sparse_prediction is None else sparse_prediction):
            is_labelled = labels != IGNORE_INDEX
            states, labels = states[is_labelled], labels[is_labelled]
        logits = self.decoder(states)
        loss = mean_cross_entropy(logits, labels, num_items_in_batch)
        return MaskedLMOutput(
            loss=loss, logits=logits, hidden_states=outputs.hidden_states, attentions=outputs.attentions
        )


@dataclass
class ChunkMaskedLMOutput(ModelOutput):
    """
    Args:
        loss: Cross-entropy summed over all predictions, per labelled token. A token is predicted once in each chunk
            that covers it, which may be never.
        logits: For each agreement type, `(predictions, vocabulary)`.
        targets: For each agreement type, the id that each of its predictions should give.
    """

    loss: Tensor | None = None
    logits: dict[str, Tensor] | None = None
    targets: dict[str, Tensor] | None = None


class DacbertForChunkMaskedLM(DacbertPreTrainedModel):
    """The submodels alone, each with a tied decoder. Its weights have the names they have in `DacbertModel`."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        if not config.agreement_types:
            raise ValueError("Crammed BERT has no submodels: `agreement_types` is empty.")
        self.tok_embeddings = nn.Embedding(config.vocab_size, config.hidden_size) if config.share_embeddings else None
        self.submodels = nn.ModuleDict({name: DacbertSubmodel(config) for name in config.agreement_types})
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self._table_of(self.config.agreement_types[0])

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        owner = self if self.tok_embeddings else self.submodels[self.config.agreement_types[0]]
        owner.tok_embeddings = value

    def _table_of(self, name: str) -> nn.Embedding:
        return cast(nn.Embedding, self.tok_embeddings or self.submodels[name].tok_embeddings)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        chunk_lengths: Tensor,
        labels: Tensor,
        attention_mask: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> ChunkMaskedLMOutput:
        """Takes the same masked rows as `DacbertForMaskedLM`, and cuts the chunks out of them."""
        shared_embeds = self.tok_embeddings(input_ids) if self.tok_embeddings else None
        layouts = lay_out_chunks(chunk_lengths, attention_mask, input_ids.shape, self.config.agreement_types)
        logits, targets = {}, {}
        for name, layout in layouts.items():
            slot_labels = labels.flatten()[layout.token_index]
            is_labelled = layout.is_token & (slot_labels != IGNORE_INDEX)
            states = self.submodels[name](input_ids, shared_embeds, layout).last_hidden_state[is_labelled]
            logits[name] = nn.functional.linear(states, self._table_of(name).weight)
            targets[name] = slot_labels[is_labelled]
        loss_sum = torch.stack([summed_cross_entropy(logits[name], targets[name]) for name in logits]).sum()
        return ChunkMaskedLMOutput(loss=per_label(loss_sum, labels, num_items_in_batch), logits=logits, targets=targets)
