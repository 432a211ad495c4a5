"""From a masked batch to the model's inputs. All that depends on the data's content is worked out here, on the host, so
that the device runs one compiled graph and is never waited for within it."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import maybe_mark_dynamic

from modeling_dacbert import DacbertConfig
from modeling_dacbert.chunk_layout_dacbert import ChunkLayout, lay_out_chunks
from modeling_dacbert.chunker_dacbert import DacbertChunker
from modeling_dacbert.masked_lm_dacbert import labelled_slots, labelled_tokens

Batch = dict[str, Tensor]
Inputs = dict[str, Any]

CHUNKER_TOKENS = {"cuda": 2**18, "cpu": 2**11}  # at once


class BatchChunker:
    """Gives batches the chunks of their masked ids. It holds a copy, since FSDP lends weights only to a `forward`."""

    def __init__(self, chunker: DacbertChunker, device: torch.device, dtype: torch.dtype, backend: str | None) -> None:
        predict = copy.deepcopy(chunker).to(device).predict
        self.device, self.dtype, self.predict = (
            device,
            dtype,
            torch.compile(predict, backend=backend, fullgraph=True) if backend else predict,
        )
        # On a stream of its own, the one wait for the chunks of a whole step does not wait for the step before.
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        if self.stream:
            self.stream.wait_stream(torch.cuda.current_stream(device))

    def __call__(self, batches: Sequence[Batch]) -> list[Batch]:
        if not batches:
            return []
        masked_ids = torch.cat([batch["input_ids"] for batch in batches])
        rows = max(1, CHUNKER_TOKENS.get(self.device.type, CHUNKER_TOKENS["cpu"]) // masked_ids.shape[1])
        with (
            torch.cuda.stream(self.stream) if self.stream else nullcontext(),
            torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32),
        ):
            parts = [self.predict(_varying(_send(ids, self.device))).byte() for ids in masked_ids.split(rows)]
            lengths = torch.cat(parts).cpu().split([len(batch["input_ids"]) for batch in batches])
        return [batch | {"chunk_lengths": part} for batch, part in zip(batches, lengths, strict=True)]


def plan(batch: Batch, config: DacbertConfig, stage: int) -> Inputs:
    if stage == 0:
        return batch
    ids, labels = batch["input_ids"], batch["labels"]
    inputs: Inputs = {"input_ids": ids, "labels": labels, "predicted": labelled_tokens(labels)}
    if config.agreement_types:
        lengths = batch["chunk_lengths"] * batch.get("is_chunk_kept", 1) if "chunk_lengths" in batch else None
        inputs["chunk_layouts"] = lay_out_chunks(config, ids, lengths)
    if "chunk_labels" in batch:
        inputs["chunk_labels"] = batch["chunk_labels"]
    if stage == 1:
        inputs["predicted"] = labelled_slots(inputs["chunk_layouts"], labels)
    return inputs


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Without waiting. What `plan` made is marked as varying in length, so that one compilation serves all batches."""

    def send_planned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: send_planned(part) for name, part in value.items()}
        if isinstance(value, ChunkLayout):
            return ChunkLayout(*map(send_planned, value))
        return _varying(_send(value, device))

    planned = ("predicted", "chunk_layouts")
    return {name: send_planned(value) if name in planned else _send(value, device) for name, value in inputs.items()}


def _varying(tensor: Tensor) -> Tensor:
    maybe_mark_dynamic(tensor, 0)
    return tensor


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
