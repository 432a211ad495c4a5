"""From a masked batch to the model's inputs. All that depends on the data's content is worked out here, on the host, so
that the device runs one compiled graph and is never waited for within it."""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo import maybe_mark_dynamic
from transformers import PreTrainedConfig

from modeling_dacbert import DacbertConfig
from modeling_dacbert.chunk_layout_dacbert import ChunkLayout, lay_out_chunks
from modeling_dacbert.masked_lm_dacbert import labelled_tokens

Batch = dict[str, Tensor]
Inputs = dict[str, Any]


def masked_lm_inputs(batch: Batch, config: PreTrainedConfig) -> Inputs:
    ids, labels = batch["input_ids"], batch["labels"]
    inputs: Inputs = {"input_ids": ids, "labels": labels, "target_places": labelled_tokens(labels)}
    if "trees" in batch:
        inputs["trees"] = batch["trees"]
    if isinstance(config, DacbertConfig) and config.agreement_types:
        lengths = batch["chunk_lengths"] * batch.get("is_chunk_kept", 1) if "chunk_lengths" in batch else None
        inputs["chunk_layouts"] = lay_out_chunks(config, ids, lengths)
    return inputs


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Without waiting. Lengths that depend on the content are marked, so that one compilation serves all batches."""

    def send_planned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: send_planned(part) for name, part in value.items()}
        if isinstance(value, ChunkLayout):
            return ChunkLayout(*map(send_planned, value))
        return varying(send(value, device))

    planned = ("target_places", "chunk_layouts")
    return {name: send_planned(value) if name in planned else send(value, device) for name, value in inputs.items()}


def varying(tensor: Tensor) -> Tensor:
    maybe_mark_dynamic(tensor, 0)
    return tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
