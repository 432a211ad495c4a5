"""The learned chunker on its own, as it is distilled from the parser (stage 0)."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import can_return_tuple

from .chunker_dacbert import DacbertChunker
from .configuration_dacbert import DacbertConfig
from .encoder_dacbert import DacbertPreTrainedModel
from .losses_dacbert import IGNORE_INDEX, Scores, per_label, summed_cross_entropy


class DacbertForChunking(DacbertPreTrainedModel):
    """Its weights have the names they have in `DacbertModel`."""

    trains_chunker = True

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        if config.chunker is None:
            raise ValueError("This model has no learned chunker: `config.chunker` is None.")
        self.chunker = DacbertChunker(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.chunker.tok_embeddings

    @torch.compiler.disable  # on a GPU, stage 0 takes less time than compiling it would
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        labels: Tensor,
        attention_mask: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> Scores:
        """`labels` are the parser's `chunk_lengths`, with -100 at padding. The share that is right is the span F1."""
        scores = self.chunker(input_ids, attention_mask)
        is_possible = scores.detach().gather(-1, labels.clamp(min=0)[..., None]).squeeze(-1).isfinite()
        loss = summed_cross_entropy(scores, labels.where(is_possible, IGNORE_INDEX))
        predicted = scores.argmax(dim=-1)
        tallies = [(predicted == labels) & (labels > 0), predicted > 0, labels > 0, labels >= 0]
        right, found, wanted, terms = (tally.sum(dim=(0, 1)) for tally in tallies)
        counts = torch.stack([2 * right, found + wanted, terms], dim=1)
        return Scores(loss=per_label(loss, labels, num_items_in_batch), counts=counts)
