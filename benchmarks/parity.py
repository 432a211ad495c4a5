"""Each GPU path against the plain fp32 path on the CPU, which the tests hold to a one-chunk-at-a-time reference."""

import copy
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torch._dynamo.testing import CompileCounterWithBackend

from modeling_dacbert import DacbertForChunkMaskedLM, DacbertForMaskedLM
from modeling_dacbert.varlen_dacbert import VARLEN
from training_dacbert.hardware.memory import rows_that_fit
from training_dacbert.pretraining.data.batch_chunker import BatchChunker
from training_dacbert.pretraining.data.model_inputs import Batch, to_device
from training_dacbert.pretraining.stages import EncoderStage, SubmodelStage

from .rows import Rows
from .steps import config_of

GPU = torch.device("cuda")
CHUNKER = {"hidden_size": 128, "dilations": [1, 1, 2, 4, 8, 1], "boundary_token_ids": [2, 3, 0]}
TOLERANCE = {
    torch.float32: 5e-3,
    torch.float16: 2e-2,
    torch.bfloat16: 5e-2,
}  # of the gradient's norm; the first allows for TF32


def check_parity(rows: Rows) -> Iterator[str]:
    """Yield a line for each check, and raise at one that fails."""
    torch.set_float32_matmul_precision("high")  # TF32
    for stage, kind in {2: DacbertForMaskedLM, 1: DacbertForChunkMaskedLM}.items():
        torch.manual_seed(0)
        positions = "rotary" if stage == 1 else "sinusoidal"
        plain = kind(
            config_of(
                "tiny",
                num_hidden_layers=1,
                agreement_types=["SV", "POBJ"],
                initializer_range=0.08,
                position_embedding_type=positions,
            )
        )
        batches = [rows.batch(16, plain.config.vocab_size) for _ in range(6)]
        expected = _gradient(plain, plain(**batches[-1]).loss)
        paths = [("sdpa", torch.float32, False), ("sdpa", torch.bfloat16, True), (VARLEN, torch.bfloat16, stage == 2)]
        paths += [("sdpa", torch.float16, False)]
        paths += [("flash_attention_2", torch.bfloat16, False)] * bool(find_spec("flash_attn"))
        for attention, dtype, is_compiled in paths:
            model = copy.deepcopy(plain).to(GPU)
            model.config._attn_implementation = attention
            error = float(
                (_fast_gradient(model, batches, stage, dtype, is_compiled) - expected).norm() / expected.norm()
            )
            line = (
                f"stage {stage}, {attention}, {dtype}{', compiled once' * is_compiled}: gradients differ by {error:.1e}"
            )
            assert error < TOLERANCE[dtype], line
            yield f"{line}, with no wait for the device"
    yield _check_depth(rows)
    yield _check_chunker(rows)
    yield _check_fitting(rows)


def _gradient(model: Any, loss: torch.Tensor) -> torch.Tensor:
    model.zero_grad()
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def _fast_gradient(model: Any, batches: list[Batch], stage: int, dtype: torch.dtype, is_compiled: bool) -> torch.Tensor:
    """Of the last batch, after others with other numbers of chunks."""
    torch.compiler.reset()
    inputs_of = {1: SubmodelStage, 2: EncoderStage}[stage].inputs
    counter = CompileCounterWithBackend("inductor")
    forward = torch.compile(model, backend=counter, fullgraph=True) if is_compiled else model
    for number, batch in enumerate(batches):
        torch.cuda.set_sync_debug_mode("error" if number else "default")
        try:
            with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
                loss = forward(**to_device(inputs_of(batch, model.config), GPU)).loss
            gradient = _gradient(model, loss)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert counter.frame_count == is_compiled, f"compiled {counter.frame_count} times"
    return gradient.cpu()


def _check_depth(rows: Rows) -> str:
    """Rounding grows with depth."""
    with GPU:
        model = DacbertForMaskedLM(config_of("paper"))
    batches = [rows.batch(16, model.config.vocab_size)]
    expected = _fast_gradient(model, batches, 2, torch.float32, False)
    model.gradient_checkpointing_enable()
    error = float((_fast_gradient(model, batches, 2, torch.bfloat16, False) - expected).norm() / expected.norm())
    line = f"the paper's shape, bf16 with checkpointing against TF32: gradients differ by {error:.1e}"
    assert error < TOLERANCE[torch.bfloat16], line
    return line


def _check_chunker(rows: Rows) -> str:
    model: Any = DacbertForMaskedLM(config_of("tiny", chunker=CHUNKER, initializer_range=0.1))
    batch = rows.batch(64, model.config.vocab_size)
    expected = model.model.chunker.predict(batch["input_ids"])
    (found,) = BatchChunker(model.model.chunker, GPU, torch.bfloat16, "inductor")([batch])
    same = float((found["chunk_lengths"] == expected).float().mean())
    assert same > 0.9, f"the chunker gives only {same:.1%} of the CPU's lengths"
    assert model.to(GPU, torch.bfloat16)(batch["input_ids"].to(GPU)).logits.isfinite().all()
    return f"an untrained chunker, compiled and in bf16, gives {same:.1%} of the CPU's lengths"


def _check_fitting(text: Rows) -> str:
    model = DacbertForMaskedLM(config_of("small")).to(GPU)
    rows = rows_that_fit(model, lambda n: model(**to_device(text.batch(n, 16384), GPU)).loss, 2**14)
    assert 0 < rows < 2**14, rows
    return f"of 16,384 rows of the small model, {rows:,} fit"
