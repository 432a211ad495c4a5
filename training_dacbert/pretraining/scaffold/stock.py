"""Any pretrained encoder of transformers: open it for training, and save it as the stock checkpoint that it was."""

import copy
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import CONFIG_NAME, cached_file

from base_dacbert.checkpoints.contents import read_json
from base_dacbert.checkpoints.loading import load_noting_new, loading_model
from base_dacbert.errors import reported_as
from base_dacbert.files.storage import write_json

from .companions import companion_files
from .scaffold import Scaffold, copy_encoder


def stock_config(name: str) -> PreTrainedConfig:
    """Refuses all but an encoder that transformers can train on masked tokens."""
    with loading_model(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind, has_masked_lm = config.model_type, config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        instead = "Give an encoder, such as BERT, DistilBERT, RoBERTa, XLM-R, ModernBERT or MiniLM"
        if config.is_encoder_decoder:
            raise ValueError(f"{kind} is an encoder-decoder. {instead}")
        if getattr(config, "is_decoder", False) or (kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not has_masked_lm):
            raise ValueError(f"this {kind} is a decoder, whose tokens cannot see those after them. {instead}")
        if not has_masked_lm:
            raise ValueError(f"transformers has no masked language model for {kind}. {instead}")
    return config


class StockEncoder:
    def __init__(self, name: str) -> None:
        self.name, self.companions = name, companion_files(name)

    def scaffold(self, attention: str | None) -> tuple[Scaffold, list[nn.Parameter]]:
        """And its weights that are new, because the checkpoint has no head for masked tokens."""
        # Left to itself, transformers takes SDPA wherever the family has it.
        model, missing = self._load(
            AutoModelForMaskedLM, attn_implementation=None if attention == "sdpa" else attention
        )
        if pooler := getattr(model.base_model, "pooler", None):
            pooler.requires_grad_(False)  # it gets no gradient, and DDP would wait for one
        new = [weight for name, weight in model.named_parameters() if name in missing and weight.requires_grad]
        head = _TokenHead(model)
        with reported_as(f"cannot train {self.name}, whose head needs more than the last states", AttributeError):
            head(torch.zeros(1, model.config.hidden_size))
        return Scaffold(model, head), new

    def save(self, trained: PreTrainedModel, folder: Path) -> None:
        result = self._original
        copy_encoder(trained, result)
        if result.get_output_embeddings():  # ModernBERT's other heads have weights of the same names
            result.load_state_dict(trained.state_dict(), strict=False)
        result.save_pretrained(folder)
        # The config stays in its own words, since transformers 4 ignores some of those that transformers 5 writes.
        config = read_json(Path(str(cached_file(self.name, CONFIG_NAME))))
        config.pop("torch_dtype", None)
        write_json(folder / CONFIG_NAME, config | {"architectures": [type(result).__name__], "dtype": "float32"})
        for source, name in self.companions:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)

    @cached_property
    def _original(self) -> PreTrainedModel:
        """In its own class, with a pooler that the checkpoint holds though that class has no use for it."""
        with torch.random.fork_rng(devices=[]):  # a head that is made anew must not change the run's dropout
            original, _ = self._load(self._own_class())
            bare, missing = self._load(AutoModel)
        if getattr(bare, "pooler", None) and not missing:
            original.base_model.pooler = bare.pooler
        return original

    def _own_class(self) -> Any:
        """Where the config names none, the weights show whether there is a head for masked tokens."""
        if named := getattr(transformers, (stock_config(self.name).architectures or [""])[0], None):
            return named
        _, missing = self._load(AutoModelForMaskedLM)
        return AutoModel if missing else AutoModelForMaskedLM

    def _load(self, kind: Any, **options: Any) -> tuple[PreTrainedModel, set[str]]:
        with loading_model(self.name):
            return load_noting_new(kind, self.name, dtype=torch.float32, **options)


class _TokenHead(nn.Module):
    """A masked language model without its encoder. Each family names and arranges its head in its own way."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = copy.copy(model)
        self.model._modules = model._modules | {model.base_model_prefix: _PassThrough()}

    def forward(self, states: Tensor) -> Tensor:
        return self.model(inputs_embeds=states[None]).logits[0]


class _PassThrough(nn.Module):
    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> BaseModelOutputWithPoolingAndCrossAttentions:
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=inputs_embeds)
