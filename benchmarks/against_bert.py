"""Inference on a CPU beside a BERT of the same depth and size, in PyTorch and in ONNX Runtime."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertModel, PreTrainedModel

from inference_dacbert.export import ENCODER, Batch, Graph
from inference_dacbert.runner import ExportedModel
from modeling_dacbert import DacbertForChunking, DacbertModel
from preprocessing.rows.prepared import PreparedData, read_rows
from training_dacbert.pretraining.chunker import load_chunker
from training_dacbert.pretraining.models import build_config
from training_dacbert.pretraining.settings import pretraining_settings

from .timing import Result, race

PASSES = {32: 1, 1: 32}  # in a round, by the rows in a batch
AIMS = {("best-small", 32): "at most 1.1", ("best-small", 1): "at most 1.5"}

Runner = Callable[[Batch], object]


def inference(data: PreparedData, chunker_name: str, rounds: int) -> Iterator[Result]:
    """The chunker is a trained one and the rows are real, since the time depends on how many chunks there are."""
    donor = load_chunker(chunker_name)
    ids = torch.from_numpy(
        read_rows(data.train, np.random.default_rng(0).integers(len(data.train), size=32))["input_ids"]
    )
    for recipe in ("best-small", "best-tiny"):
        models = _models(recipe, donor)
        for runtime, prepare in (("PyTorch", _in_torch), ("ONNX Runtime", _in_onnx_runtime)):
            runners = {name: prepare(model, _inputs(ids[:3, :20])) for name, model in models.items()}
            for size, passes in PASSES.items():
                batches = [_inputs(batch) for batch in ids.split(size)[:passes]]
                raced = race({name: [partial(run, b) for b in batches] for name, run in runners.items()}, rounds)
                seconds = {name: times.mean(axis=1) for name, times in raced.items()}
                for name in ("DACBERT", "Crammed BERT"):
                    yield Result(
                        f"{name}'s time over BERT's, {recipe}, {runtime}, {size} row(s)",
                        seconds[name] / seconds["BERT"],
                        AIMS.get((recipe, size), ""),
                        f"BERT takes {1000 * np.median(seconds['BERT']):.1f} ms",
                    )


def _models(recipe: str, donor: DacbertForChunking) -> dict[str, PreTrainedModel]:
    flags = {"recipe": recipe, "output_dir": "unused"}
    config, crammed = (
        build_config(pretraining_settings(flags | {"architecture": name}).model) for name in ("dacbert", "crammed")
    )
    config.vocab_size = crammed.vocab_size = donor.config.vocab_size
    config.chunker = donor.config.chunker
    ours = DacbertModel(config)
    assert ours.chunker is not None
    ours.chunker.load_state_dict(donor.chunker.state_dict())
    bert = BertConfig(
        hidden_size=crammed.hidden_size,
        num_hidden_layers=crammed.num_hidden_layers,
        num_attention_heads=crammed.num_attention_heads,
        intermediate_size=crammed.intermediate_size * 3 // 2,  # the weights of our three matrices, in its two
        vocab_size=crammed.vocab_size,
    )
    models = {"DACBERT": ours, "Crammed BERT": DacbertModel(crammed), "BERT": BertModel(bert, add_pooling_layer=False)}
    return {name: model.eval() for name, model in models.items()}


def _inputs(ids: torch.Tensor) -> Batch:
    return {"input_ids": ids.contiguous(), "attention_mask": torch.ones_like(ids)}


def _in_torch(model: PreTrainedModel, _: Batch) -> Runner:
    return torch.inference_mode()(lambda inputs: model(**inputs))


def _in_onnx_runtime(model: PreTrainedModel, example: Batch) -> Runner:
    with tempfile.TemporaryDirectory() as folder:
        Graph(model, ENCODER).write(example, path := Path(folder, "model.onnx"))
        exported = ExportedModel(path)
    return lambda inputs: exported(**inputs)
