"""Heads for fine-tuning. Their further keyword arguments are `DacbertModel`'s."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import (
    BaseModelOutput,
    MultipleChoiceModelOutput,
    QuestionAnsweringModelOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)
from transformers.utils import can_return_tuple

from .configuration_dacbert import DacbertConfig
from .encoder_dacbert import DacbertModel, DacbertPreTrainedModel
from .losses_dacbert import IGNORE_INDEX, mean_cross_entropy, mean_squared_error, per_label


def _classifier_dropout(config: DacbertConfig) -> nn.Dropout:
    return nn.Dropout(config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout)


class DacbertFirstTokenClassifier(nn.Module):
    """BERT's pooler and a linear layer. They are one module so that an adapter, which saves `classifier`, has both."""

    def __init__(self, config: DacbertConfig, num_outputs: int) -> None:
        super().__init__()
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = _classifier_dropout(config)
        self.out_proj = nn.Linear(config.hidden_size, num_outputs)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None) -> Tensor:
        first = 0 if attention_mask is None else attention_mask.int().argmax(dim=1)  # padding may be on the left
        pooled = hidden_states[torch.arange(hidden_states.shape[0], device=hidden_states.device), first]
        return self.out_proj(self.dropout(self.pooler(pooled).tanh()))


def _states_and_attentions(outputs: BaseModelOutput) -> dict[str, Any]:
    return {"hidden_states": outputs.hidden_states, "attentions": outputs.attentions}


class DacbertForSequenceClassification(DacbertPreTrainedModel):
    """Regression if there is one label; else one class for each text, or several given a row of labels."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        self.model = DacbertModel(config)
        self.classifier = DacbertFirstTokenClassifier(config, config.num_labels)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        outputs = self.model(input_ids, attention_mask, chunk_lengths, syntax_ids, **kwargs, return_dict=True)
        logits = self.classifier(outputs.last_hidden_state, attention_mask)
        loss = None if labels is None else self._loss(logits, labels, num_items_in_batch)
        return SequenceClassifierOutput(loss=loss, logits=logits, **_states_and_attentions(outputs))

    def _loss(self, logits: Tensor, labels: Tensor, num_items_in_batch: Tensor | int | None) -> Tensor | None:
        if self.config.problem_type is None:  # kept in the config, where pipelines look for it
            kind = "multi" if labels.shape == logits.shape else "single"
            self.config.problem_type = "regression" if self.config.num_labels == 1 else f"{kind}_label_classification"
        if self.config.problem_type == "single_label_classification":
            if labels.is_floating_point():
                raise ValueError("For one class per text, give integer labels. For scores, set `num_labels=1`.")
            return mean_cross_entropy(logits, labels, num_items_in_batch)
        if labels.numel() != logits.numel():
            raise ValueError(
                f"{self.config.problem_type} needs {self.config.num_labels} label(s) per text, but `labels` has shape "
                f"{tuple(labels.shape)}."
            )
        logits, labels = logits.float(), labels.float().view_as(logits)
        if self.config.problem_type == "regression":
            return mean_squared_error(logits, labels, num_items_in_batch)
        summed = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        return per_label(summed, labels, num_items_in_batch)


class DacbertForMultipleChoice(DacbertPreTrainedModel):
    """Inputs have a second axis for the choices: `input_ids` is `(batch, choices, tokens)`."""

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        self.model = DacbertModel(config)
        self.classifier = DacbertFirstTokenClassifier(config, 1)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> MultipleChoiceModelOutput:
        given = inputs_embeds[..., 0] if inputs_embeds is not None else input_ids
        if given is None or given.dim() != 3:
            raise ValueError("Multiple choice needs `input_ids` of shape (batch, choices, tokens).")
        parse = [  # DataCollatorForMultipleChoice flattens their last two axes
            values.unflatten(2, (given.shape[2], -1)) if values is not None and values.dim() == 3 else values
            for values in (chunk_lengths, syntax_ids)
        ]
        inputs = (input_ids, attention_mask, *parse, position_ids, inputs_embeds)
        rows = [None if values is None else values.flatten(0, 1) for values in inputs]  # (batch * choices, ...)

        outputs = self.model(*rows, **kwargs, return_dict=True)
        logits = self.classifier(outputs.last_hidden_state, rows[1]).view(given.shape[:2])
        loss = mean_cross_entropy(logits, labels, num_items_in_batch)
        return MultipleChoiceModelOutput(loss=loss, logits=logits, **_states_and_attentions(outputs))


class DacbertForTokenClassification(DacbertPreTrainedModel):
    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        self.model = DacbertModel(config)
        self.dropout = _classifier_dropout(config)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        outputs = self.model(input_ids, attention_mask, chunk_lengths, syntax_ids, **kwargs, return_dict=True)
        logits = self.classifier(self.dropout(outputs.last_hidden_state))
        loss = mean_cross_entropy(logits, labels, num_items_in_batch)
        return TokenClassifierOutput(loss=loss, logits=logits, **_states_and_attentions(outputs))


class DacbertForQuestionAnswering(DacbertPreTrainedModel):
    """Scores each token as the start and as the end of the answer."""

    accepts_loss_kwargs = False  # `Trainer` counts only `labels`, so it has to scale this loss itself

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        self.model = DacbertModel(config)
        self.qa_outputs = nn.Linear(config.hidden_size, 2)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        **kwargs: Any,
    ) -> QuestionAnsweringModelOutput:
        outputs = self.model(input_ids, attention_mask, chunk_lengths, syntax_ids, **kwargs, return_dict=True)
        logits = self.qa_outputs(outputs.last_hidden_state).permute(2, 0, 1).contiguous()  # (2, batch, tokens)
        loss = None
        if start_positions is not None and end_positions is not None:
            positions = torch.stack([start_positions.flatten(), end_positions.flatten()])
            is_in_row = (positions >= 0) & (positions < logits.shape[2])  # truncation may have cut the answer off
            loss = mean_cross_entropy(logits, positions.where(is_in_row, IGNORE_INDEX), None)
        return QuestionAnsweringModelOutput(
            loss=loss, start_logits=logits[0], end_logits=logits[1], **_states_and_attentions(outputs)
        )
