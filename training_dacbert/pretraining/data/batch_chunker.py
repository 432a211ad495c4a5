"""Run the learned chunker ahead of the model, on all the micro-batches of a step."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext

import torch

from modeling_dacbert.chunker_dacbert import DacbertChunker

from .model_inputs import Batch, send, varying

CHUNKER_TOKENS = {"cuda": 2**18, "cpu": 2**11}  # at once


class BatchChunker:
    """Gives batches the chunks of their masked ids. It has its own copy of the weights, on the device."""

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
            parts = [self.predict(varying(send(ids, self.device))).byte() for ids in masked_ids.split(rows)]
            lengths = torch.cat(parts).cpu().split([len(batch["input_ids"]) for batch in batches])
        return [batch | {"chunk_lengths": part} for batch, part in zip(batches, lengths, strict=True)]
