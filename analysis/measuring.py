"""The models that a user names, as steps of their runs, and their measurements, which are cached."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from base_dacbert.checkpoints.contents import MILESTONES, read_trainer_state, weights_by_step
from base_dacbert.checkpoints.finding import short_labels
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.devices import from_all, own_device
from base_dacbert.encoder import Encoder, reads_parse, unknown_token_warnings
from base_dacbert.errors import InputError, counted
from base_dacbert.files.disk import check_writable
from base_dacbert.files.storage import checksum, digest, is_whole, new_entry
from preprocessing.treebanks.conllu import Sentence

from .states import Frozen, Measurement, Request, run_pass
from .trees import Options

logger = logging.getLogger(__name__)

METHOD_VERSION = 1  # raise it when the same model and sentences would give other numbers

Runs = dict[str, dict[int, str]]  # by run, then by step from the first: the model's label


@dataclass(frozen=True)
class Step:
    """Where a checkpoint stands in the last stage of its run."""

    number: int
    tokens: int | None  # only `pretrain` counts them
    run: Path
    origin: str  # tells apart the checkpoints of two runs that share a folder

    @classmethod
    def of(cls, source: str) -> "Step | None":
        """None for a model that is not known to come from a run."""
        folder = Path(source).resolve()
        if not (folder / "config.json").is_file():
            return None
        run, record = folder.parent if folder.match("checkpoint-*") else folder, _record(folder)
        number = state["global_step"] if (state := read_trainer_state(folder)) else None
        if folder.parent.name == MILESTONES:  # it holds only weights, so the run's newest record speaks for it
            run = folder.parents[1]
            kept = weights_by_step(run)
            number = next((step for step, path in kept.items() if path == folder), None)
            record = next(filter(None, map(_record, [run, *reversed(kept.values())])), None)
        if not record:
            return None if number is None else cls(number, None, run, checksum(folder / "config.json"))
        last = record.last_stage
        logged = {line["step"]: line["tokens"] for line in last.history if {"step", "tokens"} <= line.keys()}
        tokens_by_step = {0: 0} | logged | {last.steps: last.tokens}
        number = last.steps if number is None else number
        tokens = round(np.interp(number, list(tokens_by_step), list(tokens_by_step.values())))
        # A resumed run keeps its time of preparation.
        return cls(number, tokens if number <= last.steps else None, run, str(record.preparation_seconds))


def _record(folder: Path) -> RunRecord | None:
    """That of the weights in the folder. A run that is still going has neither at its top."""
    with suppress(InputError):  # the weights can be studied without it
        record = RunRecord.read_if_there(folder / RUN_RECORD) if _has_weights(folder) else None
        return record if record and record.stages else None
    return None


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))


def with_checkpoints(source: str) -> list[str]:
    """A run's folder becomes its milestones and whole checkpoints and, once it has finished, its final model."""
    kept = weights_by_step(Path(source))
    if kept and not _has_weights(Path(source)):
        return [str(path) for path in kept.values()]
    final = Step.of(source)
    return [*(str(path) for step, path in kept.items() if not final or step != final.number), source]


def find_runs(labels: dict[str, str]) -> Runs:
    """The runs of which `labels`, by source, has two steps or more."""
    found: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for source, label in labels.items():
        if step := Step.of(source):
            found[str(step.run), step.origin][step.number] = label
    found = {key: dict(sorted(steps.items())) for key, steps in found.items() if len(steps) > 1}
    names, runs = short_labels([run for run, _ in found]), Runs()
    for number, ((run, _), steps) in enumerate(found.items(), start=1):
        runs[f"{names[run]} ({number})" if names[run] in runs else names[run]] = steps
    return runs


@dataclass(frozen=True)
class Measurer:
    """A model whose weights are loaded only when the cache cannot answer."""

    encoder: Encoder
    label: str
    options: Options
    is_untrained: bool = False

    @classmethod
    def open(cls, source: str, options: Options, label: str | None = None) -> "Measurer":
        """Fails at once for a model that is not there."""
        return cls(Encoder.open(source, options.trust_remote_code), label or short_labels([source])[source], options)

    @property
    def reads_parse(self) -> bool:
        return reads_parse(self.encoder.config)

    def control(self) -> "Measurer":
        return replace(self, label=untrained(self.label), is_untrained=True)

    def frozen(self) -> Frozen:
        encoder, device = self.encoder, own_device(self.options.use_cpu)
        return _load(encoder.name, encoder.fingerprint, self.is_untrained, encoder.trust_remote_code, device)

    def warnings_on(self, name: str, sentences: Sequence[Sentence]) -> list[str]:
        def text_of(sentence: Sentence) -> str:
            return " ".join(sentence.tokens(self.options.as_written)[0])

        return unknown_token_warnings(self.encoder.tokenizer, self.label, name, sentences, text_of)

    def measure(self, name: str, sentences: Sequence[Sentence], request: Request) -> Measurement:
        content = [digest(s.tokens(self.options.as_written), [word.head for word in s.words]) for s in sentences]
        key = digest(METHOD_VERSION, self.encoder.fingerprint, self.is_untrained, content)
        folder = self.options.cache / "norms" / key
        holders = (path for path in sorted(folder.glob("*.npz")) if set(request.tags) <= set(path.stem.split("-")))
        stored = next(map(_read, filter(is_whole, holders)), None)
        own_device(self.options.use_cpu)  # joins the other processes
        # Machines may have caches of their own, and a pass needs every process.
        if not all(from_all(stored is not None)) or stored is None:
            check_writable(folder)
            frozen = self.frozen()
            logger.info(f"Running {self.label} on the {counted(len(sentences), 'sentence')} of {name}.")
            stored = run_pass(frozen, sentences, request, self.options.as_written)
            # A pass at the default layer also serves those who ask for that layer by its number.
            numbered = replace(request, vector_layer=request.layer_among(frozen.layers))
            _write(stored, folder / f"{'-'.join(dict.fromkeys(request.tags + numbered.tags))}.npz")
        if not request.padded:
            stored.arrays.pop("mean_padded", None)
        return stored


def untrained(label: str) -> str:
    return f"{label} (untrained)"


@lru_cache(maxsize=1)  # one model in memory, however many are compared
def _load(source: str, fingerprint: str, is_untrained: bool, trust_code: bool, device: torch.device) -> Frozen:
    return Frozen.load(source, is_untrained, trust_code, device)


def _write(measurement: Measurement, path: Path) -> None:
    notes = json.dumps({"left_out": list(measurement.left_out.items())})
    arrays: dict[str, Any] = measurement.arrays | {"notes": np.array(notes)}
    with new_entry(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def _read(path: Path) -> Measurement:
    with np.load(path) as file:
        arrays = dict(file)
    left_out = json.loads(arrays.pop("notes").item())["left_out"]
    return Measurement(arrays, dict(left_out))
