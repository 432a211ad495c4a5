"""The settings of a DACBERT or Crammed BERT model."""

import os
from dataclasses import field
from typing import Any, Literal

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from .chunk_rules_dacbert import AGREEMENT_TYPES
from .remote_code_dacbert import CONFIG_AUTO_MAP, AlwaysRemoteCode, copy_code

CHECKPOINT_FORMAT = 1


@strict
class DacbertConfig(AlwaysRemoteCode, PreTrainedConfig):
    """The defaults are the paper's model. With `agreement_types=[]` it is Crammed BERT.

    Args:
        num_hidden_layers: Depth of the encoder, without the submodels.
        num_submodel_layers: Depth of each agreement submodel.
        intermediate_size: Width of each half of the gated feed-forward layer.
        agreement_types: Which of SV, DOBJ, POBJ and COMP have a submodel.
        share_embeddings: Let the submodels read the encoder's embedding table. The paper gives each its own.
        chunker: For a model with a learned chunker, its `hidden_size`, `dilations` and `boundary_token_ids`, and what
            distilling it measured: `teacher`, `f1` and `chunks_per_token`.
        chunk_control: For experiments. `"random"` moves each chunk to a random place, and `"windows"` reads fixed
            windows of nearby tokens in place of chunks.
        num_masks: 1 makes a Crammed BERT attend along the dependency tree too, as Syntax Crammed BERT does.
        position_embedding_type: `"sinusoidal"`, scaled by one learned number, or `"rotary"`.
        max_position_embeddings: The row length in pretraining. Positions are computed, so longer inputs run.
        classifier_dropout: Dropout before a classifier. By default it is `hidden_dropout_prob`, as in BERT.
        language: The ISO 639 code of the text that it was trained on, or None if that was not said.
        started_from: The checkpoint that this one was trained from: its Hub name, or its folder's name.
        format_version: Version of the checkpoint's layout.
    """

    model_type = "dacbert"

    vocab_size: int = 32768
    hidden_size: int = 768
    num_hidden_layers: int = 14
    num_submodel_layers: int = 2
    num_attention_heads: int = 12
    intermediate_size: int = 1536
    agreement_types: list[str] = field(default_factory=lambda: list(AGREEMENT_TYPES))
    share_embeddings: bool = False
    chunker: dict[str, Any] | None = None
    chunk_control: Literal["random", "windows"] | None = None
    num_masks: int = 0
    position_embedding_type: Literal["sinusoidal", "rotary"] = "sinusoidal"
    max_position_embeddings: int = 128
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    hidden_dropout_prob: float | int = 0.0
    attention_probs_dropout_prob: float | int = 0.0
    classifier_dropout: float | int | None = None
    pad_token_id: int | None = 0
    tie_word_embeddings: bool = True
    language: str | None = "en"
    started_from: str | None = None
    format_version: int = CHECKPOINT_FORMAT

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > CHECKPOINT_FORMAT:
            raise ValueError(
                f"This checkpoint has format {self.format_version}, but the installed dacbert reads up to "
                f"{CHECKPOINT_FORMAT}. Upgrade dacbert."
            )
        sizes = ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"]
        for name in [*sizes, "num_submodel_layers"] if self.agreement_types else sizes:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
        if self.hidden_size % (2 * self.num_attention_heads):  # positions come in sine and cosine pairs
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be a multiple of twice num_attention_heads "
                f"({self.num_attention_heads})"
            )
        if len(set(self.agreement_types) & set(AGREEMENT_TYPES)) != len(self.agreement_types):
            raise ValueError(
                f"agreement_types must be distinct names among {', '.join(AGREEMENT_TYPES)}, not {self.agreement_types}"
            )
        if self.num_masks not in (0, 1) or (self.num_masks and self.agreement_types):
            raise ValueError(f"num_masks must be 0, or 1 for a model without agreement_types, not {self.num_masks}")
        if (self.chunker or self.chunk_control) and not self.agreement_types:
            raise ValueError("a model without agreement_types reads no chunks, so it takes no chunker or chunk_control")
        super().__post_init__(**kwargs)

    @property
    def reads_chunks(self) -> bool:
        """Whether the model needs a parser's or a chunker's chunks. Fixed windows come from neither."""
        return bool(self.agreement_types) and self.chunk_control != "windows"

    @property
    def stage(self) -> int:
        """What the checkpoint holds: 0 for a chunker alone, 1 for the submodels too, and 2 for the encoder as well."""
        return {"DacbertForChunking": 0, "DacbertForChunkMaskedLM": 1}.get((self.architectures or [""])[0], 2)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        self.auto_map: dict[str, str] = CONFIG_AUTO_MAP | getattr(self, "auto_map", {})
        copy_code(save_directory)
        super().save_pretrained(save_directory, *args, **kwargs)
