"""A model's measurements: from the cache, or else from one pass. The model is loaded only when a pass is needed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from transformers import AutoTokenizer

from analysis import processes
from base_dacbert.checkpoints.loading import loading_model
from base_dacbert.checkpoints.names import model_fingerprint, short_labels
from base_dacbert.files.disk import check_writable
from base_dacbert.files.storage import digest
from base_dacbert.unknown_tokens import unknown_token_warnings
from preprocessing.treebanks.conllu import Sentence

from .encoder import Encoder
from .forward_pass import run_pass
from .measurement import Measurement, Request
from .options import Options

logger = logging.getLogger(__name__)

METHOD_VERSION = 1  # raise it when the same model and sentences would give other numbers


@dataclass(frozen=True)
class Measurer:
    source: str
    label: str
    fingerprint: str
    options: Options
    is_untrained: bool = False

    @classmethod
    def open(cls, source: str, options: Options, label: str | None = None) -> "Measurer":
        """Fails at once for a model that is not there."""
        return cls(source, label or short_labels([source])[source], model_fingerprint(source), options)

    def encoder(self) -> Encoder:
        device = processes.own_device(self.options.use_cpu)
        return _encoder(self.source, self.fingerprint, self.is_untrained, self.options.trust_remote_code, device)

    def warnings_on(self, name: str, sentences: Sequence[Sentence]) -> list[str]:
        tokenizer = _tokenizer(self.source, self.fingerprint, self.options.trust_remote_code)
        return unknown_token_warnings(
            tokenizer,
            self.label,
            name,
            sentences,
            lambda sentence: " ".join(sentence.tokens(self.options.as_written)[0]),
        )

    def measure(self, name: str, sentences: Sequence[Sentence], request: Request) -> Measurement:
        content = [digest(s.tokens(self.options.as_written), [word.head for word in s.words]) for s in sentences]
        folder = self.options.cache / "norms" / digest(METHOD_VERSION, self.fingerprint, self.is_untrained, content)
        holders = (path for path in sorted(folder.glob("*.npz")) if set(request.tags) <= set(path.stem.split("-")))
        stored = next(filter(None, map(Measurement.load, holders)), None)
        processes.own_device(self.options.use_cpu)  # joins the other processes
        # Machines may have caches of their own, and a pass needs every process.
        if not all(processes.from_all(stored is not None)) or stored is None:
            check_writable(folder)
            encoder = self.encoder()
            logger.info(f"Running {self.label} on the {len(sentences):,} sentences of {name}.")
            stored = run_pass(encoder, sentences, request, self.options.as_written)
            # A pass at the default layer also serves those who ask for that layer by its number.
            numbered = replace(request, vector_layer=request.layer_among(encoder.model.config.num_hidden_layers))
            stored.save(folder / f"{'-'.join(dict.fromkeys(request.tags + numbered.tags))}.npz")
        if not request.padded:
            stored.arrays.pop("mean_padded", None)
        return stored


@lru_cache(maxsize=1)  # one model in memory, however many are compared
def _encoder(source: str, fingerprint: str, is_untrained: bool, trust_code: bool, device: torch.device) -> Encoder:
    return Encoder.load(source, is_untrained, trust_code, device)


@lru_cache(maxsize=1)
def _tokenizer(source: str, fingerprint: str, trust_code: bool) -> Any:
    with loading_model(source):
        return AutoTokenizer.from_pretrained(source, trust_remote_code=trust_code)
