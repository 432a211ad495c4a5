"""The model of a run: its config, the weights that it starts from, and how it is saved for its users."""

import copy
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from tokenizers import Tokenizer
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    ModernBertConfig,
    ModernBertForMaskedLM,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import CONFIG_NAME

from base_dacbert.checkpoints.contents import read_json
from base_dacbert.checkpoints.finding import file_of, unusable
from base_dacbert.encoder import Encoder, is_pretrained_by_us, is_stock, submodels_of
from base_dacbert.errors import InputError, first_line
from base_dacbert.files.storage import copy_into, write_json
from base_dacbert.pooling import sentence_files
from modeling_dacbert import DacbertConfig, DacbertForChunkMaskedLM
from modeling_dacbert.varlen_dacbert import VARLEN
from preprocessing.rows.prepared import PreparedData
from preprocessing.rows.vocabulary import TOKEN_ROLES, load_tokenizer

from .arguments import ModelArguments, PretrainingArguments

HEAD_SIZE = 64  # the paper's 768 / 12
ROTARY_BASE = 160_000.0  # from the trials in docs/results-syntax.md
HEAD_SCALE = 0.1
SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
SHAPE_FLAGS = (*SIZES, "num_submodel_layers", "position_embedding_type", "share_embeddings", "chunk_control")
_TOKENIZER_CONFIG = "tokenizer_config.json"
_OF_ANY_TOKENIZER = ("tokenizer.json", _TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json")
_OF_A_TASK = ("id2label", "label2id", "problem_type", "_num_labels", "finetuning_task")


def build_config(args: ModelArguments) -> PreTrainedConfig:
    """The model's config, but for what depends on the data."""
    shape = {name: value for name, value in asdict(args).items() if name in SHAPE_FLAGS and value is not None}
    if args.model_name_or_path:
        return _checkpoint_config(args, shape)
    if args.architecture in ("crammed", "modernbert"):
        if args.chunk_control:
            raise InputError(f"--architecture {args.architecture} reads no chunks, so --chunk_control has no effect")
        shape["agreement_types"] = []
    hidden_size = shape.get("hidden_size", DacbertConfig.hidden_size)
    derived = {"num_attention_heads": max(1, hidden_size // HEAD_SIZE), "intermediate_size": 2 * hidden_size}
    try:
        config = DacbertConfig(**derived | shape)
    except (ValueError, StrictDataclassError) as error:
        raise InputError(first_line(error)) from error
    if args.architecture == "modernbert":
        if args.position_embedding_type == "sinusoidal":
            raise InputError("ModernBERT's positions are rotary. For sinusoidal ones, give --architecture crammed")
        return _modernbert_config({name: getattr(config, name) for name in SIZES})
    if args.architecture == "crammed":
        config.num_hidden_layers += config.num_submodel_layers
        config.num_submodel_layers = 0
    return config


def _modernbert_config(sizes: dict[str, int]) -> ModernBertConfig:
    """Every layer is global: a window needs a mask, which rules out a GPU's fastest attention kernel."""
    config = ModernBertConfig(
        **sizes,
        global_attn_every_n_layers=1,
        global_rope_theta=ROTARY_BASE,
        local_rope_theta=ROTARY_BASE,
        classifier_pooling="mean",  # pretraining gives [CLS] no task
        pretrained_with="dacbert",
    )
    # text-embeddings-inference and candle read these, which transformers no longer writes.
    config.global_rope_theta = config.local_rope_theta = ROTARY_BASE
    config.layer_norm_eps = config.norm_eps
    return config


def _checkpoint_config(args: ModelArguments, shape: dict[str, object]) -> PreTrainedConfig:
    start = Encoder.open(str(args.model_name_or_path), any_stage=True)
    config = start.config
    if start.stage == 0:
        raise InputError(f"{start.name} holds only a chunker. Give it as --chunker_name_or_path")
    start.require_masked_lm()
    if start.stage == 1 and "num_hidden_layers" in shape:
        config.num_hidden_layers = shape["num_hidden_layers"]  # it has no encoder yet
    architecture = config.model_type if is_stock(config) or submodels_of(config) else "crammed"
    stored = config.to_dict() | {"architecture": architecture}
    for flag, value in (shape | {"architecture": args.architecture or architecture}).items():
        if value != stored.get(flag):
            has = f"has {stored[flag]}" if flag in stored else "stays the model that it is"
            raise InputError(f"--{flag} {value} does not fit {start.name}, which {has}")
    return config


def check_attention(args: ModelArguments, training: PretrainingArguments) -> None:
    """transformers would fetch a kernel from the Hub, or fail only at the first step."""
    if args.attn_implementation == "flash_attention_2":
        if training.device.type != "cuda" or torch.cuda.get_device_capability(training.device) < (8, 0):
            raise InputError("--attn_implementation flash_attention_2 needs a GPU, of Ampere's generation or later")
        if not (training.bf16 or training.fp16):
            raise InputError("--attn_implementation flash_attention_2 needs --bf16 or --fp16")


def attention_for(config: PreTrainedConfig, asked: str | None) -> str | None:
    """Without the flash-attn package, PyTorch's own kernels take its place, and never one from the Hub."""
    if asked == "flash_attention_2" and find_spec("flash_attn") is None:
        asked = "sdpa" if is_stock(config) else VARLEN
    return None if asked == "sdpa" else asked  # left to itself, transformers takes SDPA wherever the family has it


def check_foreign_checkpoint(start: Encoder, row_length: int, long_length: int) -> None:
    """Before the data is prepared."""
    if (tokens := len(load_tokenizer(start.name))) > start.config.vocab_size:
        raise unusable(start.name, f"its tokenizer has {tokens:,} tokens, but its model {start.config.vocab_size:,}")
    limit = min(start.tokenizer.model_max_length, start.position_limit or long_length)
    for flag, length in (("max_seq_length", row_length), ("long_seq_length", long_length)):
        if length > limit:
            raise InputError(f"{start.name} takes at most {limit} tokens, but the rows have {length}. Lower --{flag}")


def fit_to_data(config: PreTrainedConfig, data: PreparedData, longest_row: int, is_new: bool) -> None:
    tokenizer = data.tokenizer
    if not is_pretrained_by_us(config):
        return
    config.max_position_embeddings = longest_row if is_new else max(config.max_position_embeddings, longest_row)
    if is_new or data.record.language:
        config.language = data.record.language
    if is_new:
        config.vocab_size, config.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    if is_new and is_stock(config):
        config.cls_token_id = config.bos_token_id = tokenizer.cls_token_id
        config.sep_token_id = config.eos_token_id = tokenizer.sep_token_id


def new_model(head: Any, config: PreTrainedConfig, attention: str | None) -> PreTrainedModel:
    """With random weights, and a config of its own."""
    config = copy.deepcopy(config)
    config._attn_implementation = attention_for(config, attention)
    return head(config)


@torch.no_grad()
def keep_head_linear(model: ModernBertForMaskedLM, is_new: bool) -> None:
    """A short run learns faster without ModernBERT's nonlinear head.

    So its dense layer is fixed at a small multiple of the identity. GELU is nearly linear there, and the norm that
    follows undoes the scale.
    """
    weight = model.head.dense.weight.requires_grad_(False)
    if is_new:
        weight.copy_(HEAD_SCALE * torch.eye(len(weight)))


def copy_weights(name: str, model: PreTrainedModel) -> None:
    """Those that it has in common with a DACBERT's checkpoint: a stage 1 result, or a whole model under any head."""
    stored = load_start(Encoder.open(name, any_stage=True))[0]
    if type(model) is not type(stored):
        stored, model = stored.base_model, model.base_model
    model.load_state_dict(stored.state_dict(), strict=False)


def load_start(start: Encoder, **options: Any) -> tuple[PreTrainedModel, set[str]]:
    """With a head for masked tokens, and the names of its weights that the checkpoint lacks."""
    return start.load_noting_new(AutoModelForMaskedLM if start.stage == 2 else DacbertForChunkMaskedLM, **options)


def save_new(model: PreTrainedModel, tokenizer: Any, folder: Path) -> None:
    """A model that started from no stock checkpoint. A ModernBERT gets a tokenizer that needs no code of ours."""
    model.save_pretrained(folder)
    limit = model.config.max_position_embeddings
    if not is_stock(model.config):
        tokenizer.model_max_length = max(tokenizer.model_max_length, limit)
        tokenizer.save_pretrained(folder)
        return
    Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()).save(str(folder / "tokenizer.json"))
    settings = {role: token for role in (*TOKEN_ROLES, "unk_token") if (token := getattr(tokenizer, role))}
    settings |= {"model_max_length": limit, "model_input_names": ["input_ids", "attention_mask"]}
    settings |= {"add_prefix_space": tokenizer.add_prefix_space, "clean_up_tokenization_spaces": True}
    write_json(folder / _TOKENIZER_CONFIG, settings | {"tokenizer_class": "PreTrainedTokenizerFast"})  # as 4 names it


class StockOriginal:
    """The stock checkpoint that a run starts from. The result is saved as it was, with all the files beside it."""

    def __init__(self, start: Encoder) -> None:
        self.start, self.config_file = start, Path(str(file_of(start.name, CONFIG_NAME)))
        root, patterns = self.config_file.parent, [*_OF_ANY_TOKENIZER, *start.tokenizer.vocab_files_names.values()]
        beside = {path.relative_to(root): path for one in patterns for path in root.glob(one) if path.is_file()}
        self.files = sentence_files(start.name, patterns) or beside

    def save(self, trained: PreTrainedModel, run_config: PreTrainedConfig, folder: Path) -> None:
        with torch.random.fork_rng(devices=[]):  # a head that is made anew must not change the run's dropout
            result = self._load()
        # A pooler is never trained here, and only some of a family's classes have one.
        weights = {name: value for name, value in trained.base_model.state_dict().items() if "pooler" not in name}
        result.base_model.load_state_dict(weights, strict=False)
        if result.get_output_embeddings():
            result.load_state_dict(trained.state_dict(), strict=False)
        result.save_pretrained(folder)
        copy_into(folder, self.files)

        # The config stays in its own words, since transformers 4 ignores some of those that transformers 5 writes.
        left_out = ("torch_dtype", *(_OF_A_TASK if self.start.architecture != type(result).__name__ else ()))
        config = {key: value for key, value in read_json(self.config_file).items() if key not in left_out}
        config |= {"architectures": [type(result).__name__], "dtype": "float32"}
        if is_pretrained_by_us(run_config):
            limit = run_config.max_position_embeddings
            config |= {"max_position_embeddings": limit, "language": run_config.language}
            write_json(folder / _TOKENIZER_CONFIG, read_json(folder / _TOKENIZER_CONFIG) | {"model_max_length": limit})
        write_json(folder / CONFIG_NAME, config)

    def _load(self) -> PreTrainedModel:
        """With its head for masked tokens, if it has one. The head for a task is left out: it no longer fits."""
        named = getattr(transformers, self.start.architecture, None)
        result, missing = self.start.load_noting_new(named or AutoModelForMaskedLM)
        bare, lacking = self.start.load_noting_new(AutoModel)
        if not result.get_output_embeddings() or (missing and not named):
            if lacking and getattr(bare, "pooler", None):
                bare.pooler = None
            return bare
        if getattr(bare, "pooler", None) and not lacking:  # the checkpoint holds it, though its class has no use for it
            result.base_model.pooler = bare.pooler
        return result
