"""A model is run over rows in batches of like length, and over a source in groups, so that memory stays flat."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from base_dacbert.checkpoints.finding import GRAPH_NAME
from base_dacbert.cpu_products import has_slow_products, use_convolutions
from base_dacbert.devices import own_device, sorted_batches
from base_dacbert.encoder import Encoder, unknown_token_warnings
from base_dacbert.errors import InputError, counted, reported_as
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from tasks_dacbert.task import Example, Inputs

from .inputs import InferenceArguments, Source

logger = logging.getLogger(__name__)

GROUP_ROWS, GROUP_CHARS = 4096, 250_000  # of the rows that are tokenised and sorted together
SAMPLE_ROWS = 200  # of each group, that show whether the model knows the text's script
SECONDS_BETWEEN_LINES = 60

Advance = Callable[[float], None]  # is told which share of the rows has just been done


class NotFinite(InputError):
    """A model's outputs, after its training diverged."""


@dataclass(frozen=True)
class Collator:
    """Pads a batch. `tokenizer.pad` is slower, and knows no input that has an entry for each word or pair of words.

    Args:
        removed: A submodel that gets no chunk, which is the same as not having it.
    """

    tokenizer: Any
    removed: str | None = None

    def __call__(self, rows: Sequence[Inputs]) -> dict[str, Any]:
        batch = {name: self._padded(name, [row[name] for row in rows]) for name in rows[0] if not name.startswith("_")}
        if self.removed:
            batch["chunk_lengths"][..., AGREEMENT_TYPES.index(self.removed)] = 0
        return batch

    def _padded(self, name: str, column: list[Any]) -> Tensor:
        if np.isscalar(column[0]):
            return torch.tensor(column)
        longest = np.asarray(max(column, key=len))
        padding = {"input_ids": self.tokenizer.pad_token_id, "labels": IGNORE_INDEX}.get(name, 0)
        dtype = np.float32 if longest.size and longest.dtype.kind == "f" else np.int64
        values = np.full((len(column), max(1, len(longest)), *longest.shape[1:]), padding, dtype)
        for padded, own in zip(values, column, strict=True):
            start = len(padded) - len(own) if self.tokenizer.padding_side == "left" else 0
            padded[start : start + len(own)] = own
        return torch.from_numpy(values)


class ExportedModel:
    """A graph from `dacbert export`, called as the model would be."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
        with reported_as(f"cannot use the graph {path}", Exception):  # it has a class for each of its error codes
            self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.name_or_path, self.device = str(path.parent), torch.device("cpu")

    def __call__(self, **inputs: Any) -> dict[str, Tensor]:
        found = self.session.run(None, {one.name: inputs[one.name].numpy() for one in self.session.get_inputs()})
        return {one.name: torch.from_numpy(array) for one, array in zip(self.session.get_outputs(), found, strict=True)}


@dataclass
class Runner:
    model: PreTrainedModel | ExportedModel  # on its device, in evaluation mode
    collator: Collator
    outputs: Sequence[str]  # of the model, which are joined along their last axis
    batch_size: int | None
    bf16: bool = False

    @classmethod
    def open(
        cls, encoder: Encoder, head: Any, tokenizer: Any, args: InferenceArguments, outputs: list[str]
    ) -> "Runner":
        encoder.load_parser()
        if (graph := Path(encoder.name, GRAPH_NAME)).exists() and not any(graph.parent.glob("*.safetensors")):
            return cls(ExportedModel(graph), Collator(tokenizer), outputs, args.batch_size)
        model, device = encoder.load(head), own_device(args.use_cpu)
        if device.type == "cpu" and has_slow_products() and not args.bf16:
            use_convolutions(model)
        return cls(model.to(device).eval(), Collator(tokenizer), outputs, args.batch_size, args.bf16)

    @torch.inference_mode()
    def run(
        self, rows: Sequence[Inputs], reduce: Callable[[Tensor, Tensor], Tensor], advance: Advance = lambda _: None
    ) -> list[np.ndarray]:
        """An array for each row, in their order. `reduce` takes a batch's logits or states, and its attention mask."""
        results: list[Any] = [None] * len(rows)
        widths, device = {place: max(1, len(row["input_ids"])) for place, row in enumerate(rows)}, self.model.device
        runtime = "onnx" if isinstance(self.model, ExportedModel) else device.type
        for places in sorted_batches(widths, runtime, self.batch_size):
            hint = ". Give a smaller batch size or --max_seq_length"
            with reported_as("the device's memory is full", torch.OutOfMemoryError, hint=hint):
                batch = {name: values.to(device) for name, values in self.collator([rows[at] for at in places]).items()}
                with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
                    outputs = self.model(**batch, return_dict=True)
                joined = torch.cat([outputs[name].float() for name in self.outputs], dim=-1)
                reduced = reduce(joined, batch["attention_mask"]).cpu().numpy()
            if not np.isfinite(reduced).all():
                name = self.model.name_or_path
                raise NotFinite(f"{name} gives outputs that are not finite. Its training may have diverged")
            for place, result in zip(places, reduced.copy(), strict=True):  # a view would keep the batch's states
                results[place] = result
            advance(len(places) / len(rows))
        return results

    def groups(self, source: Source) -> Iterator[tuple[list[Example], Advance]]:
        """With a bar on a terminal or in a notebook, and a line now and then in a job's log."""
        count, done, said_at, has_warned = 0, 0.0, time.monotonic(), False

        def advance(share_of_group: float) -> None:
            nonlocal done, said_at
            done += share_of_group * len(group)
            bar.update(round(done) - bar.n)
            if bar.disable and time.monotonic() > said_at + SECONDS_BETWEEN_LINES:
                said_at = time.monotonic()
                logger.info(f"{round(done):,} of {source.size:,} rows are done.")

        is_hidden = not logger.isEnabledFor(logging.INFO)
        with tqdm(total=source.size, unit=" rows", leave=False, disable=is_hidden or None) as bar:
            for group in _groups(source):
                has_warned = has_warned or self._warn_of_unknown_tokens(source, group)
                yield group, advance
                done = count = count + len(group)
        if count != source.size:
            raise InputError(f"{source.name} changed while it was read, from {source.size:,} rows to {count:,}")

    def _warn_of_unknown_tokens(self, source: Source, group: list[Example]) -> bool:
        sample = [" ".join(example.texts) for example in group[:: 1 + len(group) // SAMPLE_ROWS]]
        warnings = unknown_token_warnings(self.collator.tokenizer, self.model.name_or_path, source.name, sample, str)
        for warning in warnings:
            logger.warning(warning)
        return bool(warnings)


def count_cut(rows: Sequence[Inputs]) -> int:
    """The texts of which the model does not read all at once."""
    return len({row["_text"] for row in rows if row.get("_is_cut")})


def cut_notice(cut: int, total: int, how: str, length: int) -> str:
    rows = f"{cut:,} of {counted(total, 'row')} {'was' if cut == 1 else 'were'}"
    return f"{rows} {how} {length:,} tokens. --max_seq_length sets that limit."


def _groups(source: Source) -> Iterator[list[Example]]:
    group, size = [], 0
    for example in source:
        group.append(example)
        size += sum(map(len, example.texts))
        if len(group) == GROUP_ROWS or size >= GROUP_CHARS:
            yield group
            group, size = [], 0
    if group:
        yield group
