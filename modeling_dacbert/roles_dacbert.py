"""A head for semantic roles, on any encoder."""

from typing import Any

from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, initialization
from transformers.modeling_outputs import TokenClassifierOutput

from .losses_dacbert import mean_cross_entropy

MAX_DISTANCE = 32  # in words; all that are further on one side share an embedding
DROPOUT = 0.1


def gather(states: Tensor, places: Tensor) -> Tensor:
    return states.gather(1, places[..., None].expand(-1, -1, states.shape[-1]))


class RoleHead(nn.Module):
    def __init__(self, width: int, num_roles: int) -> None:
        super().__init__()
        self.predicate = nn.Linear(width, width)
        self.word = nn.Linear(width, width)
        self.distance = nn.Embedding(2 * MAX_DISTANCE + 1, width)
        self.dropout = nn.Dropout(DROPOUT)
        self.out_proj = nn.Linear(width, num_roles)

    def forward(self, hidden_states: Tensor, word_starts: Tensor, pairs: Tensor) -> Tensor:
        words = self.dropout(gather(hidden_states, word_starts))  # (batch, words, width)
        predicate_at, word_at = pairs.unbind(dim=-1)  # (batch, pairs)
        predicate, word = gather(self.predicate(words), predicate_at), gather(self.word(words), word_at)
        distance = self.distance((word_at - predicate_at).clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE)
        return self.out_proj(nn.functional.gelu(predicate + word + predicate * word + distance))


class EncoderWithHead(PreTrainedModel):
    """The config and the weights' names are the encoder's own, so `AutoModel` opens a saved one too, without the head.

    Args:
        encoder: The one to put the head on. By default it is built from `config`.
    """

    EMBEDDING_SPREAD = 1.0
    config_class = AutoConfig
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, config: PreTrainedConfig, encoder: PreTrainedModel | None = None) -> None:
        encoder = encoder or AutoModel.from_config(config)  # first, since it knows which attention it supports
        super().__init__(encoder.config)
        self.base_model_prefix = encoder.base_model_prefix
        self.add_module(self.base_model_prefix, encoder)
        self.add_head(config)
        self.post_init()

    def add_head(self, config: PreTrainedConfig) -> None:
        raise NotImplementedError

    def _init_weights(self, module: nn.Module) -> None:
        """Only the head's come here. At BERT's small scale, the distance and the product would take long to count."""
        if isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=self.EMBEDDING_SPREAD)
        elif isinstance(module, nn.Linear):
            initialization.uniform_(module.weight, -(module.in_features**-0.5), module.in_features**-0.5)
            initialization.zeros_(module.bias)
        elif isinstance(module, nn.Conv1d | nn.LayerNorm):
            module.reset_parameters()


class EncoderForSemanticRoles(EncoderWithHead):
    """Labels pairs of a predicate and a word."""

    def add_head(self, config: PreTrainedConfig) -> None:
        self.role_head = RoleHead(config.hidden_size, config.num_labels)

    def forward(
        self,
        input_ids: Tensor,
        word_starts: Tensor,
        pairs: Tensor,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """
        Args:
            word_starts: `(batch, words)`, the place of each word's first token.
            pairs: `(batch, pairs, 2)`, the places of a predicate and of a word among those words.
            labels: `(batch, pairs)`, like the first two axes of the logits.
        """
        parse = {"chunk_lengths": chunk_lengths, "syntax_ids": syntax_ids}
        kwargs |= {name: values for name, values in parse.items() if values is not None}
        states = self.base_model(input_ids=input_ids, attention_mask=attention_mask, **kwargs)[0]
        logits = self.role_head(states, word_starts, pairs)
        return TokenClassifierOutput(loss=mean_cross_entropy(logits, labels, num_items_in_batch), logits=logits)
