"""Each fast path on this device against the reference, which runs in fp32 on the CPU."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from base_dacbert.checkpoints.run_record import RowCounts
from modeling_dacbert import DacbertConfig, DacbertForChunking, DacbertForMaskedLM
from modeling_dacbert.losses_dacbert import count_right
from modeling_dacbert.varlen_dacbert import VARLEN
from training_dacbert.hardware.compiler import obstacle_to_compiling
from training_dacbert.hardware.cpu_products import use_convolutions
from training_dacbert.hardware.memory import rows_that_fit
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.data.batch_chunker import BatchChunker
from training_dacbert.pretraining.data.batches import Masker, TrainingBatches
from training_dacbert.pretraining.data.made_up import made_up_data
from training_dacbert.pretraining.data.model_inputs import Batch, to_device
from training_dacbert.pretraining.stages import EncoderStage, SubmodelStage
from training_dacbert.pretraining.stages.stage0_chunker import CHUNKER_SHAPE

from . import reference
from .findings import require

# Weights are large, so that a wrong attention pattern shows. Heads are 64 wide, as the fastest kernels want.
SHAPE = {"vocab_size": 512, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 256}
SHAPE |= {"num_hidden_layers": 1, "num_submodel_layers": 1}
INITIALIZER_RANGE, ROWS = 0.08, 8
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 5e-2}  # of the gradient's norm
TF32_TOLERANCE = 5e-3
PRECISION = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass(frozen=True)
class FastPath:
    dtype: torch.dtype = torch.float32
    attention: str = "sdpa"
    backend: str | None = None  # of `torch.compile`
    checkpointing: bool = False
    convolutions: bool = False

    def __str__(self) -> str:
        switches = [name for name in ("checkpointing", "convolutions") if getattr(self, name)]
        compiled = [f"compiled by {self.backend}"] if self.backend else []
        return ", ".join([PRECISION[self.dtype], self.attention, *switches, *compiled])


def fast_path_checks(args: PretrainingArguments) -> dict[str, Callable[[], str]]:
    device, dtype = args.device, args.compute_dtype
    backend = "inductor" if device.type == "cuda" and not obstacle_to_compiling("cuda") else None
    checks: dict[str, Callable[[], str]] = {}
    for stage in (SubmodelStage, EncoderStage):
        for path in _paths(device, dtype, backend):
            checks[f"stage {stage.number}, {path}"] = partial(_check_gradients, stage, path, device)
    checks["counting right answers"] = partial(_check_counting, device)
    checks["the chunker on a step's batches"] = partial(_check_chunker, device, dtype, backend)
    if device.type == "cuda":
        checks["rounding at the paper's depth"] = partial(_check_depth, device, dtype)
        checks["the search for a micro-batch"] = partial(_check_search, device)
    return checks


def _paths(device: torch.device, dtype: torch.dtype, backend: str | None) -> list[FastPath]:
    paths = [FastPath(), FastPath(attention="eager"), FastPath(dtype, checkpointing=True)]
    if device.type == "cpu":  # where no run compiles by default, so the graph is only captured
        paths += [FastPath(convolutions=True), FastPath(torch.bfloat16, "eager"), FastPath(backend="eager")]
    if device.type == "cuda":
        paths.append(FastPath(torch.float16))
        if torch.cuda.is_bf16_supported(False):
            paths += [FastPath(torch.bfloat16), FastPath(torch.bfloat16, VARLEN)]
            paths += [FastPath(torch.bfloat16, "flash_attention_2")] if find_spec("flash_attn") else []
        paths += [FastPath(dtype, backend=backend)] if backend else []
    return paths


@cache
def _batches(rows: int = ROWS) -> list[Batch]:
    """Each has other numbers of chunks."""
    data = made_up_data(SHAPE["vocab_size"], 128, RowCounts(train=1, validation=1))
    batches = TrainingBatches(data.train, Masker(data.tokenizer, 0.3), rows, seed=0, stage=2)
    return [batches[number * rows] for number in range(4)]


@cache
def _reference(stage: type[EncoderStage]) -> tuple[Any, Tensor]:
    torch.manual_seed(0)
    positions = "rotary" if stage is SubmodelStage else "sinusoidal"
    settings: dict[str, Any] = SHAPE | {"initializer_range": INITIALIZER_RANGE, "position_embedding_type": positions}
    model = stage.model_class(DacbertConfig(**settings))
    if stage is SubmodelStage:
        return model, _gradient(model, reference.chunk_masked_lm_loss(model, **_batches()[-1]))
    return model, _gradient(model, reference.masked_lm(model, **_batches()[-1])[1])


def _gradient(model: Any, loss: Tensor) -> Tensor:
    model.zero_grad()
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def _check_gradients(stage: type[EncoderStage], path: FastPath, device: torch.device) -> str:
    model, expected = _reference(stage)
    return _compare(_fast_gradient(copy.deepcopy(model).to(device), stage, path), expected, path.dtype, device)


def _compare(found: Tensor, expected: Tensor, dtype: torch.dtype, device: torch.device) -> str:
    error = float((found - expected).norm() / expected.norm())
    tolerance = TOLERANCE[dtype] if device.type == "cpu" else max(TOLERANCE[dtype], TF32_TOLERANCE)
    return require(error < tolerance, f"gradients differ by {error:.0e}, and {tolerance:.0e} is allowed")


def _fast_gradient(model: Any, stage: type[EncoderStage], path: FastPath) -> Tensor:
    """Of the last batch. After the first, none may be compiled anew or wait for the device."""
    model.train().config._attn_implementation = path.attention
    if path.checkpointing:
        model.gradient_checkpointing_enable()
    if path.convolutions:
        use_convolutions(model)
    torch.compiler.reset()
    forward = torch.compile(model, backend=path.backend, fullgraph=True) if path.backend else model

    def gradient_of(batch: Batch) -> Tensor:
        with torch.autocast(model.device.type, path.dtype, enabled=path.dtype != torch.float32):
            loss = forward(**to_device(stage.inputs(batch, model.config), model.device)).loss
        return _gradient(model, loss)

    first, *others = _batches() if path.backend else _batches()[-2:]
    gradient_of(first)
    with torch.compiler.set_stance("fail_on_recompile"), _without_waiting(model.device):
        *_, gradient = map(gradient_of, others)
    return gradient.cpu()


@contextmanager
def _without_waiting(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _check_counting(device: torch.device) -> str:
    logits = torch.randn(100, 50, device=device)
    labels = torch.cat([logits[:60].argmax(dim=1), logits[60:].argmin(dim=1)])
    right = int(count_right(logits, labels)[0])
    return require(right == 60, f"it counts {right} where 60 are right")


def _check_chunker(device: torch.device, dtype: torch.dtype, backend: str | None) -> str:
    torch.manual_seed(0)
    settings: dict[str, Any] = SHAPE | {"initializer_range": INITIALIZER_RANGE}
    chunker = DacbertForChunking(DacbertConfig(**settings, chunker=CHUNKER_SHAPE | {"boundary_token_ids": [0]})).chunker
    expected = torch.cat([chunker.predict(batch["input_ids"]) for batch in _batches()])
    found = torch.cat([batch["chunk_lengths"] for batch in BatchChunker(chunker, device, dtype, backend)(_batches())])
    same = float((found == expected).float().mean())
    return require(same > 0.9, f"{same:.1%} of an untrained chunker's lengths are the plain path's")  # ties may flip


def _check_depth(device: torch.device, dtype: torch.dtype) -> str:
    """Against fp32 on the same device, since the reference would take too long."""
    with device:
        model = DacbertForMaskedLM(DacbertConfig())
    expected, found = (_fast_gradient(model, EncoderStage, FastPath(one)) for one in (torch.float32, dtype))
    return _compare(found, expected, dtype, device)


def _check_search(device: torch.device) -> str:
    with device:
        model = DacbertForMaskedLM(DacbertConfig(agreement_types=[]))

    def loss_of(rows: int) -> Tensor:
        ids = torch.zeros(rows, 128, dtype=torch.long, device=device)
        return model(ids, labels=ids).loss

    rows = rows_that_fit(model, loss_of, 2**14)
    return require(0 < rows < 2**14, f"of 16,384 rows at the paper's width in fp32, {rows:,} fit")
