"""The encoders of a sweep: one for each row of its table."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel

from base_dacbert.checkpoints.finetuning_records import ModelFacts
from base_dacbert.checkpoints.loading import load_noting_new, loading_model
from base_dacbert.checkpoints.names import model_fingerprint, short_labels
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig, DacbertTokenizer
from modeling_dacbert.chunker_dacbert import DacbertChunker
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER, load_parser
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.rows.vocabulary import load_tokenizer
from training_dacbert.pretraining.chunker import load_chunker

from .arguments import FinetuningArguments, TaskArguments


@dataclass(frozen=True)
class Encoder:
    label: str  # in tables, and as the name of its folder
    source: str
    variant: str
    config: Any
    tokenizer: Any
    fingerprint: str
    trust_remote_code: bool

    @property
    def submodels(self) -> list[str]:
        return self.config.agreement_types if isinstance(self.config, DacbertConfig) else []

    @cached_property
    def chunker(self) -> DacbertChunker | None:
        with torch.random.fork_rng(devices=[]):
            return load_chunker(self.source).chunker if self.submodels and self.config.chunker else None

    def describe(self) -> ModelFacts:
        return ModelFacts(name=public_name(self.source), variant=self.variant, fingerprint=self.fingerprint)

    def model(self, auto_class: Any, label_names: Sequence[str], problem_type: str | None = None) -> PreTrainedModel:
        """The layer that gives the labels is new, even if the checkpoint has one that would fit."""
        config = copy.deepcopy(self.config)
        config.id2label = dict(enumerate(label_names))
        config.label2id = {label: number for number, label in config.id2label.items()}
        config.problem_type = problem_type
        options = {"trust_remote_code": self.trust_remote_code, "dtype": torch.float32}
        with loading_model(self.source):
            model = auto_class.from_config(config, **options)
            if self.variant != "untrained":
                stored, lacking = load_noting_new(
                    auto_class, self.source, config=config, ignore_mismatched_sizes=True, **options
                )
                model.base_model.load_state_dict(stored.base_model.state_dict())
                anew = lacking | _weights_of_labels(model, auto_class, options)
                kept = {name: weight for name, weight in stored.state_dict().items() if name not in anew}
                model.load_state_dict(kept, strict=False)  # such as ModernBERT's pretrained `head.dense`
            elif self.chunker:  # it stands for the parser, which an untrained model has too
                model.base_model.chunker.load_state_dict(self.chunker.state_dict())
        return model


def _weights_of_labels(model: PreTrainedModel, auto_class: Any, options: dict[str, Any]) -> set[str]:
    """The names of those that would have another shape with one more label."""
    config = copy.deepcopy(model.config)
    config.num_labels += 1
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        wider = auto_class.from_config(config, **options).state_dict()
    return {name for name, weight in model.state_dict().items() if weight.shape != wider[name].shape}


def find_encoders(args: FinetuningArguments, tasks: TaskArguments, for_words: bool) -> list[Encoder]:
    """Open each model's config and tokenizer, so that a wrong name fails before any training."""
    encoders = []
    for source, name in short_labels(args.model_name_or_path).items():
        for variant in dict.fromkeys(args.variants):
            with loading_model(source):
                config = AutoConfig.from_pretrained(source, trust_remote_code=args.trust_remote_code)
            is_ours = isinstance(config, DacbertConfig)
            if is_ours and config.stage < 2:
                part = "the submodels of stage 1" if config.stage else "a chunker"
                raise InputError(f"{source} holds only {part}, and no encoder to fine-tune")
            if variant == "syntax" and (not is_ours or config.agreement_types or config.num_masks):
                continue
            options = _adapt(source, config, variant, args.dropout, tasks.parser) if is_ours else {}
            with loading_model(source):
                tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=args.trust_remote_code, **options)
            _check_tokenizer(source, tokenizer, is_ours, tasks.max_seq_length)
            if for_words:
                tokenizer = _for_words(source, tokenizer, args.trust_remote_code)
            label = name if variant == "pretrained" else f"{name}-{variant}"
            encoders.append(
                Encoder(label, source, variant, config, tokenizer, model_fingerprint(source), args.trust_remote_code)
            )

    if "syntax" in args.variants and not any(encoder.variant == "syntax" for encoder in encoders):
        raise InputError("--variants syntax needs a Crammed BERT checkpoint among the models")
    if args.ablate and not any(encoder.submodels for encoder in encoders):
        raise InputError("--ablate needs a DACBERT checkpoint among the models")
    if args.ablate and any(encoder.submodels and encoder.config.chunk_control == "windows" for encoder in encoders):
        raise InputError("--ablate removes a type's chunks, and a model with fixed windows has none")
    if len({encoder.label for encoder in encoders}) < len(encoders):
        raise InputError("two models would have the same name in the table. Rename one's folder")
    return encoders


def _adapt(source: str, config: DacbertConfig, variant: str, dropout: float, parser: str | None) -> dict[str, Any]:
    """Set one of our configs up for fine-tuning, and return the options that its tokenizer then needs."""
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = dropout
    if variant == "untrained":
        config.name_or_path, config.started_from = "", None
    if variant == "syntax":
        config.num_masks = 1
        parser = parser or DEFAULT_PARSER
        return {"parser": parser, "trained_with_parser": load_parser(parser).identity, "parse_field": "syntax_ids"}
    return {"parser": parser} if parser and load_tokenizer(source).parser else {}


def _for_words(source: str, tokenizer: Any, trust_remote_code: bool) -> Any:
    """A byte-level tokenizer is saved to add a space, so that words get the same tokens in a list as in a text."""
    if not tokenizer.is_fast:
        raise InputError(f"the tokenizer of {source} cannot say where its tokens lie, which tags and roles need")
    if isinstance(tokenizer.backend_tokenizer.pre_tokenizer, ByteLevel) and not isinstance(tokenizer, DacbertTokenizer):
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=trust_remote_code, add_prefix_space=True)
        tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True  # not every class acts on the option
    tokenizer.padding_side = tokenizer.truncation_side = "right"  # tokens' places are counted from the left
    return tokenizer


def _check_tokenizer(source: str, tokenizer: Any, is_ours: bool, max_seq_length: int) -> None:
    if len(tokenizer) <= len(tokenizer.all_special_ids) or tokenizer.pad_token is None:
        raise InputError(f"{source} has no tokenizer, or one without a padding token")
    if is_ours:  # its positions are computed, so any length runs
        tokenizer.model_max_length = max_seq_length
        if tokenizer.parser:
            load_parser(tokenizer.parser)
    elif max_seq_length > tokenizer.model_max_length:
        raise InputError(f"--max_seq_length {max_seq_length} is more than the {tokenizer.model_max_length} of {source}")
