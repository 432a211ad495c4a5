"""Open any Hub encoder for measuring, and turn sentences into its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig, DacbertForChunking
from preprocessing.treebanks.conllu import BLANK, Sentence

UNTRAINED_SEED = 0
MAX_PIECES = 4096  # for a model that computes its positions; attention's memory grows with the square


@dataclass(frozen=True)
class Encoded:
    inputs: dict[str, list[Any]]
    token_of_piece: np.ndarray  # -1 for special tokens
    token_of_word: list[int]

    def __len__(self) -> int:
        return len(self.token_of_piece)


class Encoder:
    """A bare model with its tokenizer. `source` names it in messages."""

    def __init__(self, source: str, model: Any, tokenizer: Any) -> None:
        self.source, self.model, self.tokenizer, self.device = source, model, tokenizer, model.device
        config = model.config
        is_ours = isinstance(config, DacbertConfig)
        self.reads_parse = is_ours and (config.reads_chunks or config.num_masks > 0)
        self.max_pieces = MAX_PIECES if is_ours else min(position_limit(model), tokenizer.model_max_length, MAX_PIECES)

    @classmethod
    def load(cls, source: str, is_untrained: bool, trust_remote_code: bool, device: torch.device) -> "Encoder":
        options: dict[str, Any] = {"trust_remote_code": trust_remote_code}
        with loading_model(source):
            config = AutoConfig.from_pretrained(source, **options)
            is_ours = isinstance(config, DacbertConfig)
            if config.is_encoder_decoder or (is_ours and config.stage < 2):
                raise ValueError("it is not an encoder on its own")
            tokenizer = for_split_words(AutoTokenizer.from_pretrained(source, **options))
            if is_untrained:
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(UNTRAINED_SEED)
                    model = AutoModel.from_config(config, dtype=torch.float32, **options)
                if is_ours and config.chunker:  # it stands for the parser, which the control has too
                    model.chunker = load_whole(DacbertForChunking, source, dtype=torch.float32).chunker
            else:
                model = load_whole(AutoModel, source, dtype=torch.float32, **options)
        return cls(source, model.to(device).eval(), tokenizer)

    def obstacle(self, sentence: Sentence, encoded: Encoded) -> str | None:
        """Why the sentence cannot be measured."""
        if len(encoded) > self.max_pieces:
            return f"too long: {len(encoded):,} pieces, and the model takes {self.max_pieces:,}"
        if all(word.form == BLANK for word in sentence.words):
            return "no text: every FORM is _"
        return None if (encoded.token_of_piece >= 0).any() else "no text: the tokenizer keeps none of its characters"

    @torch.no_grad()  # not inference mode, whose tensors a model that goes on training could not use
    def hidden_states(self, batch: Sequence[Encoded], width: int) -> tuple[torch.Tensor, ...]:
        """Each `(batch, width, hidden)`: the embedding, then every layer's output."""
        padding = {"padding": "max_length", "max_length": width, "padding_side": "right", "verbose": False}
        inputs = self.tokenizer.pad([dict(row.inputs) for row in batch], return_tensors="pt", **padding)
        states = self.model(**inputs.to(self.device), output_hidden_states=True).hidden_states
        if any(layer.shape[:2] != (len(batch), width) for layer in states):
            raise InputError(f"cannot use the model {self.source}: it does not keep one vector per piece")
        return states


def encode(tokenizer: Any, sentences: Sequence[Sentence], as_written: bool) -> list[Encoded]:
    tokens, places = zip(*(sentence.tokens(as_written) for sentence in sentences), strict=True)
    batch = tokenizer(list(tokens), is_split_into_words=True, split_special_tokens=True, verbose=False)
    return [
        Encoded(
            {name: values[row] for name, values in batch.items()},
            np.array([-1 if token is None else token for token in batch.word_ids(row)], dtype=np.int64),
            places[row],
        )
        for row in range(len(sentences))
    ]


def for_split_words(tokenizer: Any) -> Any:
    """The same tokenizer, checked and set up for `encode`."""
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not tokenizer.is_fast:
        raise ValueError("it has no fast tokenizer, which is what aligns words to pieces")
    if tokenizer.pad_token is None or not tokenizer.num_special_tokens_to_add():
        raise ValueError("its tokenizer has no [CLS] or padding token, so it is not an encoder like BERT")
    # Byte-level tokenizers take split words as glued to each other, unless they are told to put a space before each.
    if getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", True) is False:
        tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
    return tokenizer


def position_limit(model: Any) -> int:
    """The tokens that a stock model's positions allow."""
    limit = getattr(model.config, "max_position_embeddings", MAX_PIECES)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    limit = limit if limit > 0 else MAX_PIECES  # XLNet's -1
    if getattr(table, "padding_idx", None) is not None:  # RoBERTa's positions start after that index
        limit -= table.padding_idx + 1  # type: ignore[union-attr]
    return limit
