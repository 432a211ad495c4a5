"""Run a frozen encoder over sentences, and reduce each batch's hidden states at once to norms, sums and vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from base_dacbert import launcher
from base_dacbert.checkpoints.finding import unusable
from base_dacbert.devices import from_all, sorted_batches
from base_dacbert.encoder import Encoder, position_limit
from base_dacbert.errors import InputError
from preprocessing.treebanks.conllu import BLANK, Sentence

from .trees import depths, distances

NORMS = ("cls", "root", "mean", "norm_of_mean", "mean_padded")
PADDED_BATCH = 16  # the batches, in file order, whose padding gives the paper's MEAN
WINDOW = 4096  # sentences that are tokenised and sorted together; a multiple of `PADDED_BATCH`
MAX_PIECES = 4096  # attention's memory grows with the square
FOLDS = 5
UNTRAINED_SEED = 0


@dataclass(frozen=True)
class Encoded:
    inputs: dict[str, list[Any]]
    token_of_piece: np.ndarray  # -1 for special tokens
    token_of_word: list[int]

    def __len__(self) -> int:
        return len(self.token_of_piece)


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


class Frozen:
    """A bare model with its tokenizer for split words. `source` names it in messages."""

    def __init__(self, source: str, model: Any, tokenizer: Any) -> None:
        if not tokenizer.num_special_tokens_to_add():
            raise unusable(source, "its tokenizer adds no [CLS], so it is not an encoder like BERT")
        self.source, self.model, self.tokenizer, self.device = source, model, tokenizer, model.device
        self.layers, self.width = model.config.num_hidden_layers, model.config.hidden_size
        limit = position_limit(model)
        self.max_pieces = min(limit, tokenizer.model_max_length, MAX_PIECES) if limit else MAX_PIECES

    @classmethod
    def load(cls, source: str, is_untrained: bool, trust_remote_code: bool, device: torch.device) -> "Frozen":
        encoder = Encoder.open(source, trust_remote_code)
        encoder.refuse_encoder_decoder()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(UNTRAINED_SEED)
            model = encoder.untrained() if is_untrained else encoder.load()
        return cls(source, model.to(device).eval(), encoder.word_tokenizer)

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
            raise unusable(self.source, "it does not keep one vector per piece")
        return states


@dataclass(frozen=True)
class Request:
    """What to measure beyond the usual norms.

    Args:
        padded: `mean_padded`.
        vectors: Each sentence's mean word vector, at `vector_layer`.
        probe: With `vectors`, also the sums from which a ranker fits its regressions on words at that layer.
        vector_layer: By default, two thirds of the way up, where syntax is easiest to read.
    """

    padded: bool = False
    vectors: bool = False
    probe: bool = False
    vector_layer: int | None = None

    @property
    def tags(self) -> list[str]:
        """A stored measurement that has all of them will do."""
        tags = ["norms", *(name for name in ("padded", "vectors", "probe") if getattr(self, name))]
        return [*tags, f"layer{self.vector_layer}"] if self.vectors else tags

    def layer_among(self, num_layers: int) -> int:
        return round(2 * num_layers / 3) if self.vector_layer is None else self.vector_layer


@dataclass(frozen=True)
class Measurement:
    """What one pass of a model over a treebank gives."""

    arrays: dict[str, np.ndarray]  # each norm as `(sentences, layers + 1)`, and what else was requested
    left_out: dict[int, str]  # the reason, by the sentence's place; its rows are NaN

    @property
    def norms(self) -> dict[str, np.ndarray]:
        return {name: self.arrays[name] for name in NORMS if name in self.arrays}


def fold_numbers(lengths: Sequence[int]) -> np.ndarray:
    """Contiguous folds, given each sentence's number of words.

    They keep most documents whole, and the translations of a sentence in one fold.
    """
    counts = np.array([1 if words > 1 else 0 for words in lengths])
    return np.minimum((counts.cumsum() - counts) * FOLDS // max(1, counts.sum()), FOLDS - 1)


def run_pass(frozen: Frozen, sentences: Sequence[Sentence], request: Request, as_written: bool) -> Measurement:
    """Under `accelerate launch` the processes take turns at the batches, and each gets the whole result."""
    rank, world_size, _ = launcher.place()
    lengths = [len(sentence.words) for sentence in sentences]
    folds = fold_numbers(lengths)
    left_out: dict[int, str] = {}
    arrays = _empty_arrays(lengths, frozen, request)
    is_silent = True if rank > 0 else None  # None: a bar only on a terminal
    with tqdm(total=len(sentences), unit=" sentences", leave=False, disable=is_silent) as bar:
        for start in range(0, len(sentences), WINDOW):
            window = dict(enumerate(sentences[start : start + WINDOW], start))
            rows = dict(enumerate(encode(frozen.tokenizer, list(window.values()), as_written), start))
            left_out |= {i: reason for i, row in rows.items() if (reason := frozen.obstacle(window[i], row))}
            widths = pd.Series({i: len(row) for i, row in rows.items() if i not in left_out}, dtype=int)
            if request.padded:  # each sentence is as wide as the longest of its batch in file order
                widths = widths.groupby(lambda i: i // PADDED_BATCH).transform("max")
            for turn, places in enumerate(sorted_batches(widths.to_dict(), frozen.device.type)):
                if turn % world_size == rank:
                    batch = _Batch(frozen, [(window[i], rows[i], widths[i]) for i in places])
                    batch.add_to(arrays, places, folds[places], request)
                bar.update(len(places))

    # Each row was written by one process, and is zero in the others.
    arrays = {name: np.sum(from_all(values), axis=0) for name, values in arrays.items()}
    for name in arrays.keys() - {"probe_sums"}:
        arrays[name][list(left_out)] = np.nan
    return Measurement(arrays, left_out)


def word_vectors(frozen: Frozen, rows: Sequence[Encoded], layers: Sequence[int]) -> np.ndarray:
    """`(layers, words, hidden)`, with the sentences' words end to end. It runs in this process alone."""
    starts = np.cumsum([0, *(len(row.token_of_word) for row in rows)])
    vectors = np.zeros((len(layers), starts[-1], frozen.width), np.float16)
    for places in sorted_batches(dict(enumerate(map(len, rows))), frozen.device.type):
        batch, width = [rows[place] for place in places], len(rows[places[0]])
        states, of_word = frozen.hidden_states(batch, width), _mean_over(_pieces_of_words(batch, width), frozen.device)
        for of_layer, layer in zip(vectors, layers, strict=True):
            words = of_word @ states[layer].float()
            # Each is normalised first, since some models' values pass the range of half precision.
            for place, row in zip(
                places, functional.layer_norm(words, words.shape[-1:]).half().cpu().numpy(), strict=True
            ):
                of_layer[starts[place] : starts[place + 1]] = row[: starts[place + 1] - starts[place]]
    return vectors


def _empty_arrays(lengths: Sequence[int], frozen: Frozen, request: Request) -> dict[str, np.ndarray]:
    count, layers, size = len(lengths), frozen.layers, frozen.width
    if not 0 <= request.layer_among(layers) <= layers:
        raise InputError(f"--layer {request.vector_layer}: {frozen.source} has layers 0 to {layers}")
    names = [name for name in NORMS if name != "mean_padded" or request.padded]
    arrays = {name: np.zeros((count, layers + 1), np.float32) for name in names}
    if request.vectors:
        arrays["vectors"] = np.zeros((count, size), np.float32)
    if request.probe:
        arrays["probe_sums"] = np.zeros((FOLDS, size + 3, size + 3))
    return arrays


def _pieces_of_words(rows: Sequence[Encoded], width: int) -> np.ndarray:
    """`(batch, words, pieces)`: whether the piece belongs to the word."""
    in_word = np.zeros((len(rows), max(len(row.token_of_word) for row in rows), width), bool)
    for words, row in zip(in_word, rows, strict=True):
        words[: len(row.token_of_word), : len(row)] = np.equal.outer(row.token_of_word, row.token_of_piece)
    return in_word


def _mean_over(members: np.ndarray, device: torch.device) -> Tensor:
    """The weights of a mean over the pieces that are members."""
    shares = members / np.maximum(1, members.sum(axis=-1, keepdims=True))
    return torch.from_numpy(shares).to(device, torch.float32)


class _Batch:
    def __init__(self, frozen: Frozen, members: list[tuple[Sentence, Encoded, int]]) -> None:
        self.sentences, rows, widths = zip(*members, strict=True)
        self.states = frozen.hidden_states(rows, max(widths))
        position, in_word, device = np.arange(max(widths)), _pieces_of_words(rows, max(widths)), frozen.device
        roots = [np.flatnonzero([word.head == 0 for word in sentence.words]) for sentence in self.sentences]
        in_root = np.stack([words[root].any(axis=0) for words, root in zip(in_word, roots, strict=True)])
        self.of_real = _mean_over(position < np.array([len(row) for row in rows])[:, None], device)  # (batch, pieces)
        self.of_padded = _mean_over(position < np.array(widths)[:, None], device)
        self.of_root, self.of_word = _mean_over(in_root, device), _mean_over(in_word, device)

    def add_to(self, arrays: dict[str, np.ndarray], places: list[int], folds: np.ndarray, request: Request) -> None:
        by_layer = [self._norms(states) for states in self.states]
        for name in arrays.keys() & by_layer[0].keys():
            arrays[name][places] = torch.stack([norms[name] for norms in by_layer], dim=1).cpu().numpy()
        if not request.vectors:
            return
        vectors = (self.of_word @ self.states[request.layer_among(len(self.states) - 1)]).cpu().numpy()
        has_pieces = self.of_word.any(dim=-1).cpu().numpy()  # a zero-width space has none
        arrays["vectors"][places] = vectors.sum(axis=1) / has_pieces.sum(axis=1, keepdims=True)
        if request.probe:
            targets = np.zeros((*has_pieces.shape, 3))
            for row, sentence in zip(targets, self.sentences, strict=True):
                heads = [word.head or 0 for word in sentence.words]
                row[: len(heads)] = np.transpose([np.ones(len(heads)), distances(heads), depths(heads)])
            words = np.concatenate([vectors, targets], axis=-1)
            for fold in set(folds):
                of_fold = words[has_pieces & (folds == fold)[:, None]]
                arrays["probe_sums"][fold] += of_fold.T @ of_fold

    def _norms(self, states: Tensor) -> dict[str, Tensor]:
        of_piece = states.norm(dim=-1)
        mean, root = (torch.stack([self.of_real, self.of_root], dim=1) @ states).norm(dim=-1).unbind(dim=1)
        return {
            "cls": of_piece[:, 0],
            "root": root.where(self.of_root.any(dim=-1), torch.nan),
            "mean": (self.of_real * of_piece).sum(dim=-1),
            "norm_of_mean": mean,
            "mean_padded": (self.of_padded * of_piece).sum(dim=-1),
        }
