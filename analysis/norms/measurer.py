"""A model's measurements: from the cache, or else from one pass. The model is loaded only when a pass is needed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import torch

from analysis import processes
from base_dacbert.checkpoints.names import model_fingerprint
from base_dacbert.files.storage import digest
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
    def open(cls, source: str, label: str, options: Options) -> "Measurer":
        """Fails at once for a model that is not there."""
        return cls(source, label, model_fingerprint(source), options)

    def measure(self, name: str, sentences: Sequence[Sentence], request: Request) -> Measurement:
        content = [(s.tokens(self.options.as_written), [word.head for word in s.words]) for s in sentences]
        folder = self.options.cache / "norms" / digest(METHOD_VERSION, self.fingerprint, self.is_untrained, content)
        stored = next(filter(None, map(Measurement.load, _files_that_hold(request, folder))), None)
        device = processes.own_device(self.options.use_cpu)
        # Machines may have caches of their own, and a pass needs every process.
        if not all(processes.from_all(stored is not None)) or stored is None:
            encoder = _encoder(self.source, self.fingerprint, self.is_untrained, self.options.trust_remote_code, device)
            logger.info(f"Running {self.label} on the {len(sentences):,} sentences of {name}.")
            stored = run_pass(encoder, sentences, request, self.options.as_written)
            stored.save(folder / _file_name(request))
        unwanted = set() if request.padded else {"mean_padded"}
        return replace(stored, arrays={key: array for key, array in stored.arrays.items() if key not in unwanted})


@lru_cache(maxsize=1)  # one model in memory, however many are compared
def _encoder(source: str, fingerprint: str, is_untrained: bool, trust_code: bool, device: torch.device) -> Encoder:
    return Encoder(source, is_untrained, trust_code, device)


def _file_name(request: Request) -> str:
    parts = ["norms", *(name for name in ("padded", "vectors", "probe") if getattr(request, name))]
    return "-".join(parts + [f"layer{request.vector_layer}"] * (request.vectors or request.probe)) + ".npz"


def _files_that_hold(request: Request, folder: Path) -> list[Path]:
    wanted = set(Path(_file_name(request)).stem.split("-"))
    return sorted(path for path in folder.glob("*.npz") if wanted <= set(path.stem.split("-")))
