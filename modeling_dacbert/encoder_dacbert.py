"""The DACBERT encoder: agreement submodels in front of a Crammed BERT."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.masking_utils import create_bidirectional_mask
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import can_return_tuple

from .agreement_dacbert import DacbertAgreementEmbedding, DacbertSubmodel, Layout, attends_by_edges
from .chunk_layout_dacbert import ChunkLayout, checked_lengths, is_being_recorded, lay_out_chunks
from .chunker_dacbert import DacbertChunker
from .configuration_dacbert import DacbertConfig
from .layers_dacbert import DacbertSinusoidalPositions, DacbertStack
from .remote_code_dacbert import AlwaysRemoteCode, public_name
from .running_layout_dacbert import run_on_chunks
from .tree_masks_dacbert import tree_masks


class DacbertPreTrainedModel(AlwaysRemoteCode, PreTrainedModel):
    config: DacbertConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["DacbertLayer"]  # noqa: RUF012
    _supports_sdpa = True
    _supports_flash_attn = True
    _was_in_training = False
    trains_chunker = False

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, DacbertSinusoidalPositions):
            initialization.constant_(module.scale, self.config.hidden_size**-0.5)

    def post_init(self) -> None:
        super().post_init()
        self._freeze_chunker()

    def _freeze_chunker(self) -> None:
        """It gets no gradient, and DDP would wait for one."""
        if not self.trains_chunker and (chunker := getattr(self, "chunker", None)):
            chunker.requires_grad_(False)

    @torch.compiler.disable
    def lay_out(
        self, input_ids: Tensor, chunk_lengths: Tensor | None, attention_mask: Tensor | None = None
    ) -> dict[str, ChunkLayout]:
        """The given chunks or, failing those, the learned chunker's."""
        if chunk_lengths is None and (chunker := self.base_model.chunker):
            chunk_lengths = chunker.predict(input_ids, attention_mask)
        return lay_out_chunks(self.config, input_ids, chunk_lengths, attention_mask)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        """Resize the submodels' and the chunker's tables as well."""
        table = super().resize_token_embeddings(*args, **kwargs)
        for owner in self.modules():
            if isinstance(owner, DacbertSubmodel | DacbertChunker) and owner.tok_embeddings is not None:
                owner.tok_embeddings = _resized(owner.tok_embeddings, table.num_embeddings)
        return table

    def train(self, mode: bool = True) -> Self:
        self._was_in_training = self._was_in_training or mode
        self._freeze_chunker()  # loading a checkpoint thaws every weight
        return super().train(mode)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Note the base model for the card, unless this is a plain copy of it or takes its place."""
        source = self.config.name_or_path
        is_changed = self._was_in_training or self.config.architectures != [type(self).__name__]
        if source and is_changed and Path(source).resolve() != Path(save_directory).resolve():
            self.config.started_from = public_name(source)
        super().save_pretrained(save_directory, *args, **kwargs)


class DacbertModel(DacbertPreTrainedModel):
    """The bare encoder. `hidden_states` holds its input and its layers' outputs, not the submodels'."""

    _input_embed_layer = "tok_embeddings"  # for transformers' own `get_input_embeddings` and its setter

    def __init__(self, config: DacbertConfig) -> None:
        super().__init__(config)
        self.tok_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.chunker = DacbertChunker(config) if config.chunker else None
        self.submodels = nn.ModuleDict({name: DacbertSubmodel(config) for name in config.agreement_types})
        self.agreement = DacbertAgreementEmbedding(config) if config.agreement_types else None
        self.encoder = DacbertStack(config, config.num_hidden_layers)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        syntax_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        chunk_layouts: dict[str, ChunkLayout] | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        """
        Args:
            input_ids: `(batch, tokens)`.
            attention_mask: `(batch, tokens)`, 0 at padding, which may be on either side.
            chunk_lengths: `(batch, tokens, 4)`, from `DacbertTokenizer`. Crammed BERT needs none, and a model
                with a learned chunker predicts them if none are given.
            position_ids: By default, counted from each row's first real token.
            inputs_embeds: In place of `input_ids`, for models with a single embedding table.
            syntax_ids: `(batch, tokens, 3)`, from `DacbertTokenizer`. Only Syntax Crammed BERT reads them.
            chunk_layouts: Pretraining lays out the chunks beforehand, so that the rest compiles as one graph.
        """
        if input_ids is None and self.chunker and chunk_lengths is None:
            raise ValueError("The learned chunker reads `input_ids`. With `inputs_embeds`, give `chunk_lengths` too.")
        token_embeds = self._embed(input_ids, inputs_embeds)
        shape = token_embeds.shape[:2]
        if attention_mask is not None and attention_mask.shape != shape:
            raise ValueError(f"`attention_mask` has shape {tuple(attention_mask.shape)}, not {tuple(shape)}.")
        if position_ids is not None:
            _refuse_packed_rows(position_ids, attention_mask)
        elif attention_mask is not None:
            position_ids = (attention_mask.long().cumsum(dim=1) - 1).clamp(min=0)
        else:
            position_ids = torch.arange(shape[1], device=token_embeds.device)[None]

        agreement_embeds = None
        if self.agreement is not None:
            ids = token_embeds.new_zeros(shape, dtype=torch.long) if input_ids is None else input_ids
            layouts = chunk_layouts or self._lay_out_for_mode(ids, chunk_lengths, attention_mask)
            agreement_embeds, *_ = self.read_chunks(input_ids, token_embeds, layouts)

        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        if output_attentions is None:
            output_attentions = self.config.output_attentions
        if output_attentions and self.config._attn_implementation != "eager":
            raise ValueError("`output_attentions` needs a model loaded with `attn_implementation='eager'`.")
        mask = None  # while compiling, transformers would build one of all ones, which rules out the fastest kernels
        if self.config.num_masks:
            mask = tree_masks(syntax_ids, attention_mask, shape)
        elif attention_mask is not None:
            mask = create_bidirectional_mask(
                config=self.config, inputs_embeds=token_embeds, attention_mask=attention_mask
            )
        return self.encoder(
            token_embeds,
            position_ids,
            mask,
            agreement_embeds,
            output_hidden_states=output_hidden_states,
            output_attentions=output_attentions,
        )

    def read_chunks(
        self, input_ids: Tensor | None, embeds: Tensor, layouts: Mapping[str, Layout], **kwargs: Any
    ) -> tuple[Tensor, Tensor, Tensor, dict[str, BaseModelOutput]]:
        """The agreement embedding of the tokens `embeds`, each slot's score and weight, and the submodels' outputs."""
        assert self.agreement is not None
        outputs = {name: self.submodels[name](input_ids, embeds, layouts[name], **kwargs) for name in layouts}
        states = {name: output.last_hidden_state for name, output in outputs.items()}
        summed, scores, weights = self.agreement(states, layouts, embeds.shape[0] * embeds.shape[1])
        return summed.view_as(embeds), scores, weights, outputs

    def _lay_out_for_mode(
        self, input_ids: Tensor, chunk_lengths: Tensor | None, attention_mask: Tensor | None
    ) -> Mapping[str, Layout]:
        if self.training or self.config.chunk_control or attends_by_edges(self.config):
            if torch.compiler.is_exporting() or torch.jit.is_tracing():
                raise ValueError(
                    "DACBERT can be exported or traced only in evaluation mode (`model.eval()`), with sdpa or eager "
                    "attention, and without a `chunk_control`."
                )
            return self.lay_out(input_ids, chunk_lengths, attention_mask)
        if chunk_lengths is None and self.chunker:
            chunk_lengths = self.chunker.predict(input_ids, attention_mask)
        is_token = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        return run_on_chunks(self.config.agreement_types, checked_lengths(chunk_lengths, input_ids.shape), is_token)

    def _embed(self, input_ids: Tensor | None, inputs_embeds: Tensor | None) -> Tensor:
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Give exactly one of `input_ids` and `inputs_embeds`.")
        if inputs_embeds is None:
            return self.tok_embeddings(input_ids)
        if self.submodels and not self.config.share_embeddings:
            raise ValueError(
                "This model's submodels have their own embedding tables, so it needs `input_ids`. "
                "`inputs_embeds` works for Crammed BERT and with `share_embeddings=True`."
            )
        return inputs_embeds


@torch.no_grad()
def _resized(table: nn.Embedding, size: int) -> nn.Embedding:
    """New tokens start from the mean of the old ones."""
    if table.num_embeddings == size:
        return table
    old = table.weight
    weight = torch.cat([old[:size], old.mean(dim=0).expand(max(0, size - len(old)), -1)])
    return nn.Embedding.from_pretrained(weight, freeze=not old.requires_grad)


def _refuse_packed_rows(position_ids: Tensor, attention_mask: Tensor | None) -> None:
    restarts = position_ids[..., 1:] <= position_ids[..., :-1]
    if attention_mask is not None:
        restarts = restarts & attention_mask[:, 1:].bool() & attention_mask[:, :-1].bool()
    if not is_being_recorded() and restarts.any():
        raise ValueError(
            "`position_ids` start again within a row, but DACBERT does not keep packed texts apart. "
            "Use a collator that pads, such as DataCollatorWithPadding."
        )
