"""Run an encoder over sentences, and reduce each batch's hidden states at once to norms, sums and words' vectors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from analysis import processes
from analysis.batching import sorted_batches
from base_dacbert import launcher
from base_dacbert.errors import InputError
from preprocessing.treebanks.conllu import Sentence

from .encoder import Encoded, Encoder, encode
from .measurement import FOLDS, NORMS, PADDED_BATCH, Measurement, Request, fold_numbers
from .tree_metrics import depths, distances

WINDOW = 4096  # sentences that are tokenised and sorted together; a multiple of `PADDED_BATCH`


def run_pass(encoder: Encoder, sentences: Sequence[Sentence], request: Request, as_written: bool) -> Measurement:
    """Under `accelerate launch` the processes take turns at the batches, and each gets the whole result."""
    rank, world_size, _ = launcher.place()
    lengths = [len(sentence.words) for sentence in sentences]
    folds = fold_numbers(lengths)
    left_out: dict[int, str] = {}
    arrays = _empty_arrays(lengths, encoder, request)
    starts = np.cumsum([0, *lengths])
    is_silent = True if rank > 0 else None  # None: a bar only on a terminal
    with tqdm(total=len(sentences), unit=" sentences", leave=False, disable=is_silent) as bar:
        for start in range(0, len(sentences), WINDOW):
            window = dict(enumerate(sentences[start : start + WINDOW], start))
            rows = dict(enumerate(encode(encoder.tokenizer, list(window.values()), as_written), start))
            left_out |= {i: reason for i, row in rows.items() if (reason := encoder.obstacle(window[i], row))}
            widths = pd.Series({i: len(row) for i, row in rows.items() if i not in left_out}, dtype=int)
            if request.padded:  # each sentence is as wide as the longest of its batch in file order
                widths = widths.groupby(lambda i: i // PADDED_BATCH).transform("max")
            for turn, places in enumerate(sorted_batches(widths.to_dict(), encoder.device)):
                if turn % world_size == rank:
                    batch = _Batch(encoder, [(window[i], rows[i], widths[i]) for i in places])
                    batch.add_to(arrays, places, folds[places], request)
                    if request.words:
                        states = batch.states[request.layer_among(len(batch.states) - 1)]
                        _put_words(arrays["words"], starts, places, batch.of_word @ states)
                bar.update(len(places))

    # Each row was written by one process, and is zero in the others.
    arrays = {name: np.sum(processes.from_all(values), axis=0) for name, values in arrays.items()}
    for name in arrays.keys() - {"probe_sums", "words"}:
        arrays[name][list(left_out)] = np.nan
    return Measurement(arrays, left_out, encoder.reads_parse)


def word_vectors(encoder: Encoder, rows: Sequence[Encoded], layers: Sequence[int]) -> np.ndarray:
    """`(layers, words, hidden)`, with the sentences' words end to end. It runs in this process alone."""
    starts = np.cumsum([0, *(len(row.token_of_word) for row in rows)])
    vectors = np.zeros((len(layers), starts[-1], encoder.model.config.hidden_size), np.float16)
    for places in sorted_batches(dict(enumerate(map(len, rows))), encoder.device):
        batch, width = [rows[place] for place in places], len(rows[places[0]])
        states, of_word = (
            encoder.hidden_states(batch, width),
            _mean_over(_pieces_of_words(batch, width), encoder.device),
        )
        for of_layer, layer in zip(vectors, layers, strict=True):
            _put_words(of_layer, starts, places, of_word @ states[layer].float())
    return vectors


def _put_words(words: np.ndarray, starts: np.ndarray, places: list[int], vectors: Tensor) -> None:
    """Each is normalised first, since some models' values pass the range of half precision."""
    normalised = functional.layer_norm(vectors, vectors.shape[-1:]).half().cpu().numpy()
    for place, row in zip(places, normalised, strict=True):
        words[starts[place] : starts[place + 1]] = row[: starts[place + 1] - starts[place]]


def _empty_arrays(lengths: Sequence[int], encoder: Encoder, request: Request) -> dict[str, np.ndarray]:
    count, layers, size = len(lengths), encoder.model.config.num_hidden_layers, encoder.model.config.hidden_size
    if not 0 <= request.layer_among(layers) <= layers:
        raise InputError(f"--layer {request.vector_layer}: {encoder.source} has layers 0 to {layers}")
    names = [name for name in NORMS if name != "mean_padded" or request.padded]
    arrays = {name: np.zeros((count, layers + 1), np.float32) for name in names}
    if request.vectors:
        arrays["vectors"] = np.zeros((count, size), np.float32)
    if request.probe:
        arrays["probe_sums"] = np.zeros((FOLDS, size + 3, size + 3))
    if request.words:
        arrays["words"] = np.zeros((sum(lengths), size), np.float16)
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
    def __init__(self, encoder: Encoder, members: list[tuple[Sentence, Encoded, int]]) -> None:
        self.sentences, rows, widths = zip(*members, strict=True)
        self.states = encoder.hidden_states(rows, max(widths))
        position, in_word, device = np.arange(max(widths)), _pieces_of_words(rows, max(widths)), encoder.device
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
