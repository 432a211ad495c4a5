"""The one way to open a model that a user names, and the one place that tells a stock model from ours."""

import copy
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from modeling_dacbert import DacbertConfig, DacbertForChunking, DacbertTokenizer
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER, Parser, load_parser

from .checkpoints.finding import finetuning_of, from_files, model_fingerprint, model_in, unusable
from .checkpoints.finetuning_records import FinetuningRecord
from .errors import InputError
from .files.output_folder import OutputFolder
from .files.storage import remembered_checksum
from .pooling import Pooling, sentence_settings

logger = logging.getLogger(__name__)

UNSTATED_LIMIT = 4096  # for a stock model that names no number of positions; attention's memory grows with the square
MOST_UNKNOWN = 0.05  # of the tokens; text in a vocabulary's own script has far fewer
SAMPLE_SIZE, SAMPLE_CHARS = 2000, 2000
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_ENCODERS = "Give an encoder, such as BERT, DistilBERT, RoBERTa, XLM-R, ModernBERT or MiniLM"

Item = TypeVar("Item")


def is_stock(config: PreTrainedConfig | dict[str, Any]) -> bool:
    """Whether a config, or a config.json, is of one of transformers' families, and not a DACBERT or a Crammed BERT."""
    return (config.get("model_type") if isinstance(config, dict) else config.model_type) != DacbertConfig.model_type


def is_pretrained_by_us(config: PreTrainedConfig) -> bool:
    """From scratch: a DACBERT, a Crammed BERT, or the stock ModernBERT of the `syntax` recipes."""
    return not is_stock(config) or getattr(config, "pretrained_with", None) == "dacbert"


def submodels_of(config: PreTrainedConfig) -> list[str]:
    return [] if is_stock(config) else config.agreement_types


def reads_chunks(config: PreTrainedConfig) -> bool:
    """From a parser, or from a learned chunker."""
    return not is_stock(config) and config.reads_chunks


def reads_parse(config: PreTrainedConfig) -> bool:
    """Whether the model is given syntax beside the tokens, as chunks or as masks along the tree."""
    return not is_stock(config) and (config.reads_chunks or config.num_masks > 0)


def parser_of(tokenizer: Any) -> str | None:
    """The spaCy pipeline that the tokenizer parses each text with, if it does."""
    return tokenizer.parser if isinstance(tokenizer, DacbertTokenizer) else None


def position_limit(model: PreTrainedModel) -> int | None:
    """The most tokens that a bare model can run on. Ours compute their positions, so any length runs."""
    if not is_stock(model.config):
        return None
    limit = getattr(model.config, "max_position_embeddings", 0)
    limit = limit if limit > 0 else UNSTATED_LIMIT  # XLNet has -1
    padding = getattr(getattr(getattr(model, "embeddings", None), "position_embeddings", None), "padding_idx", None)
    return limit if padding is None else limit - padding - 1  # RoBERTa's positions start after that index


def for_split_words(tokenizer: Any) -> Any:
    """The same fast tokenizer, set so that split words get the tokens that they would have within a text."""
    if isinstance(tokenizer.backend_tokenizer.pre_tokenizer, ByteLevel):  # it would glue the words together
        tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
    tokenizer.padding_side = tokenizer.truncation_side = "right"  # tokens' places are counted from the left
    return tokenizer


class Loaded(NamedTuple):
    model: PreTrainedModel
    new_weights: set[str]  # of the head, which the checkpoint lacks


@dataclass
class Encoder:
    """A checkpoint. Only its config is read at first, so that a wrong name fails before any work is done."""

    name: str  # a folder with a config.json, or a name on the Hub
    config: PreTrainedConfig
    trust_remote_code: bool = False
    tokenizer_options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def open(
        cls, name: str, trust_remote_code: bool = False, *, parser: str | None = None, any_stage: bool = False
    ) -> Self:
        """
        Args:
            name: A checkpoint's folder, the output folder of `finetune` or `glue`, or a name on the Hub.
            parser: Takes the place of the tokenizer's own, if the tokenizer parses.
            any_stage: Also take the result of stage 0 or 1, which has no encoder yet.
        """
        name = model_in(name)
        with _quietly():
            config = from_files(name, AutoConfig.from_pretrained, trust_remote_code=trust_remote_code)
        encoder = cls(name, config, trust_remote_code)
        _keep_rotary_bases(config)
        if encoder.stage < 2 and not any_stage:
            part = "the submodels of stage 1" if encoder.stage else "a chunker"
            raise InputError(f"{name} holds only {part}, and no encoder")
        if parser and not is_stock(config) and parser_of(encoder.open_tokenizer()):
            encoder.tokenizer_options = {"parser": parser}
        return encoder

    @property
    def stage(self) -> int:
        return 2 if is_stock(self.config) else self.config.stage

    @property
    def architecture(self) -> str:
        """The class that it was saved from, which tells its head. It is empty if the config names none."""
        return (self.config.architectures or [""])[0]

    @property
    def has_chunker(self) -> bool:
        return not is_stock(self.config) and bool(self.config.chunker)

    @cached_property
    def fingerprint(self) -> str:
        return model_fingerprint(self.name)

    @cached_property
    def finetuning(self) -> FinetuningRecord | None:
        return finetuning_of(self.name)

    def refuse_encoder_decoder(self) -> None:
        if self.config.is_encoder_decoder:
            raise unusable(self.name, f"{self.config.model_type} is an encoder-decoder. {_ENCODERS}")

    def require_masked_lm(self) -> None:
        """Refuses all but an encoder of a family that transformers can train on masked tokens."""
        self.refuse_encoder_decoder()
        family = self.config.model_type
        has_masked_lm = not is_stock(self.config) or family in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        is_only_causal = family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not has_masked_lm
        if getattr(self.config, "is_decoder", False) or is_only_causal:
            reason = f"this {family} is a decoder, whose tokens cannot see those after them"
            raise unusable(self.name, f"{reason}. {_ENCODERS}")
        if not has_masked_lm:
            raise unusable(self.name, f"transformers has no masked language model for {family}. {_ENCODERS}")

    # The tokenizer

    def open_tokenizer(self, **options: Any) -> Any:
        """A new one, which the caller may change."""
        options = {"trust_remote_code": self.trust_remote_code} | self.tokenizer_options | options
        with _quietly():
            tokenizer = from_files(self.name, AutoTokenizer.from_pretrained, **options)
        if len(tokenizer) <= len(tokenizer.all_special_ids) or tokenizer.pad_token is None:
            raise unusable(self.name, "it has no tokenizer, or one without a padding token")
        return tokenizer

    @cached_property
    def tokenizer(self) -> Any:
        return self.open_tokenizer()

    @cached_property
    def word_tokenizer(self) -> Any:
        tokenizer = self.open_tokenizer()
        if not tokenizer.is_fast:
            raise unusable(self.name, "it has no fast tokenizer, which is what aligns words to tokens")
        is_byte_level = isinstance(tokenizer.backend_tokenizer.pre_tokenizer, ByteLevel)  # the option is saved with it
        return for_split_words(self.open_tokenizer(add_prefix_space=True) if is_byte_level else tokenizer)

    def load_parser(self) -> Parser | None:
        """The one that the tokenizer parses with. Loading it early reports a missing one before any work is done."""
        return load_parser(name) if (name := parser_of(self.tokenizer)) else None

    # Lengths and pooling

    @cached_property
    def position_limit(self) -> int | None:
        with torch.device("meta"), torch.random.fork_rng(devices=[]):  # the shapes alone tell it
            return position_limit(self.untrained()) if is_stock(self.config) else None

    @cached_property
    def usual_length(self) -> int:
        """The tokens that the model is meant to read: as a sentence encoder's files say, or its tokenizer."""
        stated = sentence_settings(self.name).max_seq_length
        most = self.position_limit or stated or self.config.max_position_embeddings
        return min(stated or self.tokenizer.model_max_length, most)

    def length(self, max_seq_length: int | None) -> int:
        """The flag's value if the model can run on it, and without the flag the usual length."""
        if max_seq_length and self.position_limit and max_seq_length > self.position_limit:
            raise InputError(f"--max_seq_length {max_seq_length} is more than the {self.position_limit} of {self.name}")
        return max_seq_length or self.usual_length

    def pooling(self, mode: str | None = None, normalize: bool | None = None, prompt: str | None = None) -> Pooling:
        """A sentence encoder's own, or else the mean of the states. The arguments override it."""
        return Pooling(self.name, self.config.hidden_size, mode, normalize, prompt)

    # The weights

    def load(self, head: Any = AutoModel, **options: Any) -> PreTrainedModel:
        """The model, if the checkpoint has all of that head too. `options` go to `from_pretrained`."""
        model, new = self.load_noting_new(head, **options)
        if new and model.base_model is not model:
            raise unusable(self.name, f"it lacks {len(new)} of the head's weights, such as {min(new)}")
        return model

    def load_noting_new(self, head: Any, **options: Any) -> Loaded:
        """The head may be new. An encoder that transformers would fill in at random is refused."""
        _warn_of_changed_weights(Path(self.name))
        options = {"dtype": torch.float32, **self._code_option(head), **options}
        fixed = {
            "weights_only": True,  # a .bin is read as tensors alone, and runs no code
            "use_kernels": False,  # on a GPU, transformers would fetch kernels from the Hub and run them
            "output_loading_info": True,
            "ignore_mismatched_sizes": True,  # transformers' own refusal points to the report that we hold back
        }
        with _quietly():
            model, report = from_files(self.name, head.from_pretrained, **options | fixed)
        misfits = [key for key, *_ in report["mismatched_keys"]]
        if misfits and not options.get("ignore_mismatched_sizes"):
            raise unusable(self.name, f"the weight {min(misfits)} does not have the shape that config.json gives it")
        prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
        # A pooler is part of the head, and masked language models have none.
        lost = [key for key in (*report["missing_keys"], *misfits) if key.startswith(prefix) and "pooler" not in key]
        if lost:
            raise unusable(self.name, f"it lacks {len(lost)} of the encoder's weights, such as {min(lost)}")
        _keep_rotary_bases(model.config)
        return Loaded(model, set(report["missing_keys"]))

    def untrained(self, head: Any = AutoModel, config: PreTrainedConfig | None = None) -> PreTrainedModel:
        """With random weights, from an Auto class. A learned chunker is kept, since it stands for the parser."""
        config = config or copy.deepcopy(self.config)
        with _quietly():
            model = from_files(
                self.name, lambda _: head.from_config(config, dtype=torch.float32, **self._code_option(head))
            )
        if self.has_chunker:
            model.base_model.chunker.load_state_dict(self.chunker.chunker.state_dict())
        return model

    @cached_property
    def chunker(self) -> DacbertForChunking:
        if not self.has_chunker:
            raise unusable(self.name, "it holds no learned chunker. Distil one with `dacbert pretrain --stage 0`")
        with torch.random.fork_rng(devices=[]):
            return self.load(DacbertForChunking)

    def _code_option(self, head: Any) -> dict[str, bool]:
        """Only an Auto class chooses code."""
        is_auto = not (isinstance(head, type) and issubclass(head, PreTrainedModel))
        return {"trust_remote_code": self.trust_remote_code} if is_auto else {}

    # Variants for fine-tuning. Give their config to `load_noting_new` or `untrained`.

    def for_finetuning(self, dropout: float, is_untrained: bool = False, layers: int | None = None) -> Self:
        """We pretrain without dropout, so those models get it here. Any other keeps its own."""
        config = copy.deepcopy(self.config)
        if layers:
            if layers > config.num_hidden_layers:
                raise InputError(
                    f"--num_hidden_layers {layers} is more than the {config.num_hidden_layers} of {self.name}"
                )
            config.num_hidden_layers = layers
            if getattr(config, "layer_types", None):
                config.layer_types = config.layer_types[:layers]
        if not is_stock(config):
            config.hidden_dropout_prob = config.attention_probs_dropout_prob = dropout
            if is_untrained:
                config.name_or_path, config.started_from = "", None
        elif is_pretrained_by_us(config):
            config.update({f"{part}_dropout": dropout for part in ("attention", "mlp", "embedding", "classifier")})
        return replace(self, config=config)

    def with_tree_masks(self, parser: str | None) -> Self | None:
        """A Crammed BERT that attends along the parser's tree too. No other model has such a variant."""
        if is_stock(self.config) or self.config.agreement_types or self.config.num_masks:
            return None
        config, parser = copy.deepcopy(self.config), parser or DEFAULT_PARSER
        config.num_masks = 1
        options = {"parser": parser, "trained_with_parser": load_parser(parser).identity, "parse_field": "syntax_ids"}
        return replace(self, config=config, tokenizer_options=options)


@contextmanager
def _quietly() -> Iterator[None]:
    """Holds back transformers' report on the head's weights, which we leave out or make anew on purpose.

    It also keeps transformers from asking a service on the Hub to convert a repository's .bin weights.
    """
    verbosity, was_set = transformers.logging.get_verbosity(), _NO_CONVERSION in os.environ
    transformers.logging.set_verbosity_error()
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if not was_set:
            os.environ.pop(_NO_CONVERSION, None)


def _keep_rotary_bases(config: PreTrainedConfig) -> None:
    """transformers drops these names when it loads a ModernBERT, but text-embeddings-inference and candle need them."""
    if config.model_type == "modernbert":
        for name, layers in {"global": "full_attention", "local": "sliding_attention"}.items():
            setattr(config, f"{name}_rope_theta", config.rope_parameters[layers]["rope_theta"])


def _warn_of_changed_weights(folder: Path) -> None:
    for path, value in OutputFolder(folder).present().items():
        if path.suffix == ".safetensors" and (now := remembered_checksum(path)) != value:
            _warn_once_of_change(path, now)


@cache
def _warn_once_of_change(path: Path, checksum: str) -> None:
    logger.warning(f"{path} changed after the run saved it. Unless that was you, it is damaged.")


def unknown_share(tokenizer: Any, items: Sequence[Item], text_of: Callable[[Item], str]) -> float:
    """From a sample that is spread evenly over the items."""
    places = np.linspace(0, len(items) - 1, min(len(items), SAMPLE_SIZE), dtype=int)
    texts = [text_of(items[place])[:SAMPLE_CHARS].encode(errors="replace").decode() for place in places]
    if tokenizer.is_fast:  # past DACBERT's own tokenizer, which would parse
        rows = [row.ids for row in tokenizer.backend_tokenizer.encode_batch(texts, add_special_tokens=False)]
    else:
        rows = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    ids = [number for row in rows for number in row if number != tokenizer.pad_token_id]
    return ids.count(tokenizer.unk_token_id) / max(1, len(ids))


def unknown_token_warnings(
    tokenizer: Any, model: str, source: str, items: Sequence[Item], text_of: Callable[[Item], str]
) -> list[str]:
    """One, or none. Text that a vocabulary cannot spell still gives figures, but they mean nothing."""
    if (share := unknown_share(tokenizer, items, text_of)) <= MOST_UNKNOWN:
        return []
    return [
        f"{share:.0%} of the tokens of {source} are unknown to {model}, which reads them all as {tokenizer.unk_token}. "
        "Its figures say little about that text. Choose a model whose vocabulary has this script."
    ]
