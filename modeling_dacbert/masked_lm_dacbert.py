"""Masked-token prediction: by the whole model (stage 2), and by each submodel within its chunks (stage 1)."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import MaskedLMOutput
from transformers.utils import can_return_tuple

from .agreement_dacbert import DacbertSubmodel
from .chunk_layout_dacbert import ChunkLayout
from .chunker_dacbert import DacbertChunker
from .configuration_dacbert import DacbertConfig
from .encoder_dacbert import DacbertModel, DacbertPreTrainedModel
from .losses_dacbert import IGNORE_INDEX, Scores, count_right, mean_cross_entropy, per_label, summed_cross_entropy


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
        target_places: Tensor | None = None,
        **kwargs: Any,
    ) -> MaskedLMOutput | Scores:
        """
        Args:
            labels: `(batch, tokens)`: the ids to predict, and -100 elsewhere.
            sparse_prediction: Decode only labelled tokens, so that `logits` is `(labelled tokens, vocabulary)`.
                By default, on in training mode and off in evaluation mode.
            target_places: Pretraining's path: `labelled_tokens`, found beforehand. The result is then only `Scores`.
            kwargs: As for `DacbertModel`.
        """
        outputs = self.model(input_ids, attention_mask, chunk_lengths, syntax_ids, **kwargs, return_dict=True)
        states = outputs.last_hidden_state
        is_sparse = target_places is not None or (self.training if sparse_prediction is None else sparse_prediction)
        if labels is not None and is_sparse:
            places = labelled_tokens(labels) if target_places is None else target_places
            states, labels = states.flatten(0, 1).index_select(0, places), labels.flatten()[places]
        logits = self.decoder(states)
        loss = mean_cross_entropy(logits, labels, num_items_in_batch)
        if labels is not None and target_places is not None:
            return Scores(loss=loss, counts=count_right(logits, labels)[None])
        return MaskedLMOutput(
            loss=loss, logits=logits, hidden_states=outputs.hidden_states, attentions=outputs.attentions
        )


class DacbertForChunkMaskedLM(DacbertPreTrainedModel):
    """The submodels alone, each with a tied decoder. Its weights have the names they have in `DacbertModel`."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        if not config.agreement_types:
            raise ValueError("Crammed BERT has no submodels: `agreement_types` is empty.")
        self.tok_embeddings = nn.Embedding(config.vocab_size, config.hidden_size) if config.share_embeddings else None
        self.chunker = DacbertChunker(config) if config.chunker else None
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
        labels: Tensor,
        chunk_lengths: Tensor | None = None,
        attention_mask: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        chunk_layouts: dict[str, ChunkLayout] | None = None,
        target_places: dict[str, Tensor] | None = None,
        **kwargs: Any,
    ) -> Scores:
        """Takes the same masked rows as `DacbertForMaskedLM`, and cuts the chunks out of them.

        A token is predicted once in each chunk that covers it, which may be never. The loss is summed over these
        predictions, per labelled token. `target_places` is `labelled_slots`, if they were found beforehand.
        """
        shared_embeds = self.tok_embeddings(input_ids) if self.tok_embeddings else None
        layouts = chunk_layouts or self.lay_out(input_ids, chunk_lengths, attention_mask)
        losses, counts = [], []
        for name, slots in (target_places or labelled_slots(layouts, labels)).items():
            states = self.submodels[name](input_ids, shared_embeds, layouts[name]).last_hidden_state
            logits = nn.functional.linear(states.flatten(0, 1).index_select(0, slots), self._table_of(name).weight)
            targets = labels.flatten()[layouts[name].token_index.flatten()[slots]]
            losses.append(summed_cross_entropy(logits, targets))
            counts.append(count_right(logits, targets))
        return Scores(loss=per_label(torch.stack(losses).sum(), labels, num_items_in_batch), counts=torch.stack(counts))


def labelled_tokens(labels: Tensor) -> Tensor:
    """Their places in the flattened batch."""
    return (labels.flatten() != IGNORE_INDEX).nonzero().squeeze(1)


def labelled_slots(layouts: dict[str, ChunkLayout], labels: Tensor) -> dict[str, Tensor]:
    return {
        name: labelled_tokens(labels.flatten()[layout.token_index].where(layout.is_token, IGNORE_INDEX))
        for name, layout in layouts.items()
    }
