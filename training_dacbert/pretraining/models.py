"""A run's config, from the flags or from a checkpoint, and the weights that it starts from."""

from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedConfig, PreTrainedModel

from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.errors import InputError, first_line
from modeling_dacbert import DacbertConfig, DacbertForChunkMaskedLM, DacbertForMaskedLM
from modeling_dacbert.varlen_dacbert import VARLEN
from preprocessing.rows.prepared import PreparedData
from preprocessing.rows.vocabulary import load_tokenizer

from .arguments import ModelArguments, PretrainingArguments
from .scaffold.stock import stock_config

HEAD_SIZE = 64  # the paper's 768 / 12
SHAPE_FLAGS = (
    "hidden_size",
    "num_hidden_layers",
    "num_submodel_layers",
    "num_attention_heads",
    "intermediate_size",
    "position_embedding_type",
    "share_embeddings",
    "chunk_control",
)
_FROM_POSITION_2 = ("roberta", "xlm-roberta", "camembert", "mpnet")  # their tables begin with two unused rows


def is_stock(checkpoint: str | None) -> bool:
    """Whether it is an encoder of another family, such as BERT."""
    return checkpoint is not None and _stored_config(checkpoint)["model_type"] != DacbertConfig.model_type


def build_config(args: ModelArguments) -> PreTrainedConfig:
    """The model's config, but for what depends on the data."""
    shape = {name: value for name, value in asdict(args).items() if name in SHAPE_FLAGS and value is not None}
    if args.model_name_or_path and is_stock(args.model_name_or_path):
        if ours := [
            *shape,
            *(name for name in ("architecture", "chunker", "chunker_name_or_path") if getattr(args, name)),
        ]:
            raise InputError(f"--{ours[0]} cannot change {args.model_name_or_path}, which stays the model that it is")
        return stock_config(args.model_name_or_path)
    try:
        if args.model_name_or_path:
            return _checkpoint_config(args.model_name_or_path, args.architecture, shape)
        hidden_size = shape.get("hidden_size", DacbertConfig.hidden_size)
        derived = {"num_attention_heads": max(1, hidden_size // HEAD_SIZE), "intermediate_size": 2 * hidden_size}
        config = DacbertConfig(**derived | shape)
    except (ValueError, StrictDataclassError) as error:
        raise InputError(first_line(error)) from error
    if args.architecture == "crammed":
        if args.chunk_control:
            raise InputError("Crammed BERT reads no chunks, so --chunk_control has no effect")
        config.num_hidden_layers += config.num_submodel_layers
        config.agreement_types, config.num_submodel_layers = [], 0
    return config


def _stored_config(name: str) -> dict[str, Any]:
    try:
        stored, _ = PreTrainedConfig.get_config_dict(name)
    except Exception as error:  # the Hub client and its HTTP library raise their own
        raise InputError(f"--model_name_or_path {name} is not a folder or a reachable model on the Hub") from error
    if "model_type" not in stored:
        raise InputError(f"--model_name_or_path {name} holds no config.json that names a model_type")
    return stored


def _checkpoint_config(name: str, architecture: str | None, shape: dict[str, object]) -> DacbertConfig:
    stored = _stored_config(name)
    if (stage := DacbertConfig.from_dict(stored).stage) == 0:
        raise InputError(f"{name} holds only a chunker. Give it as --chunker_name_or_path")
    if stage == 1 and "num_hidden_layers" in shape:
        stored["num_hidden_layers"] = shape["num_hidden_layers"]  # it has no encoder yet
    stored_architecture = "dacbert" if stored["agreement_types"] else "crammed"
    for flag, value in {**shape, "architecture": architecture or stored_architecture}.items():
        if value != (has := stored.get(flag, stored_architecture)):
            raise InputError(f"--{flag} {value} does not fit {name}, which has {has}")
    return DacbertConfig.from_dict(stored)


def check_attention(args: ModelArguments, training: PretrainingArguments) -> None:
    """transformers would fetch a kernel from the Hub, or fail only at the first step."""
    if args.attn_implementation == "flash_attention_2":
        if training.device.type != "cuda" or torch.cuda.get_device_capability(training.device) < (8, 0):
            raise InputError("--attn_implementation flash_attention_2 needs a GPU, of Ampere's generation or later")
        if not (training.bf16 or training.fp16):
            raise InputError("--attn_implementation flash_attention_2 needs --bf16 or --fp16")


def check_stock_checkpoint(name: str, config: PreTrainedConfig, row_length: int) -> None:
    """Before the data is prepared. The plan opens its weights in any case."""
    tokenizer = load_tokenizer(name)
    if len(tokenizer) > config.vocab_size:
        raise InputError(f"the tokenizer of {name} has {len(tokenizer):,} tokens, but its model {config.vocab_size:,}")
    positions = getattr(config, "max_position_embeddings", row_length)
    longest = min(tokenizer.model_max_length, positions - 2 if config.model_type in _FROM_POSITION_2 else positions)
    if row_length > longest:
        raise InputError(
            f"{name} takes at most {longest} tokens, but the rows have {row_length}. Lower --max_seq_length"
        )


def fit_to_data(config: PreTrainedConfig, data: PreparedData, is_new: bool) -> None:
    row_length = data.record.row_length
    if not isinstance(config, DacbertConfig):
        return
    if is_new:
        config.vocab_size, config.pad_token_id = len(data.tokenizer), data.tokenizer.pad_token_id
        config.max_position_embeddings = row_length
    else:
        config.max_position_embeddings = max(config.max_position_embeddings, row_length)
    if is_new or data.record.language:
        config.language = data.record.language


def copy_of(config: DacbertConfig, attention: str | None) -> DacbertConfig:
    if attention == "flash_attention_2" and find_spec("flash_attn") is None:
        attention = VARLEN
    return DacbertConfig.from_dict(config.to_dict(), attn_implementation=attention)


def load_stored(name: str) -> PreTrainedModel:
    """A stage 1 result, or a whole model under any head."""
    with loading_model(name):
        has_encoder = DacbertConfig.from_pretrained(name).stage == 2
        return load_whole(DacbertForMaskedLM if has_encoder else DacbertForChunkMaskedLM, name, dtype=torch.float32)


def copy_weights(stored: PreTrainedModel, model: PreTrainedModel) -> None:
    """Those that the two models have in common."""
    if type(model) is not type(stored):
        stored, model = stored.base_model, model.base_model
    model.load_state_dict(stored.state_dict(), strict=False)
