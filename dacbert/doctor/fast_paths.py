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
from transformers import BertConfig, BertForMaskedLM, ModernBertForMaskedLM

from base_dacbert.checkpoints.run_record import RowCounts
from base_dacbert.cpu_products import use_convolutions
from modeling_dacbert import DacbertConfig, DacbertForChunking, DacbertForChunkMaskedLM, DacbertForMaskedLM
from modeling_dacbert.losses_dacbert import count_right
from modeling_dacbert.varlen_dacbert import VARLEN
from preprocessing.rows.prepared import PreparedData
from training_dacbert.hardware import obstacle_to_compiling, rows_that_fit
from training_dacbert.pretraining.arguments import ModelArguments, PretrainingArguments
from training_dacbert.pretraining.batches import Batch, Masker, TrainingBatches, to_device
from training_dacbert.pretraining.chunker import CHUNKER_SHAPE, BatchChunker
from training_dacbert.pretraining.models import build_config, fit_to_data
from training_dacbert.pretraining.muon import MuonAndAdamW
from training_dacbert.pretraining.objectives import Encoded, Setup, TreeHead
from training_dacbert.pretraining.rows import made_up_data
from training_dacbert.pretraining.scaffold import Scaffold
from training_dacbert.pretraining.stages import EncoderStage, SubmodelStage

from . import reference

# Weights are large, so that a wrong attention pattern shows. Heads are 64 wide, as the fastest kernels want.
SHAPE = {"vocab_size": 512, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 256}
SHAPE |= {"num_hidden_layers": 1, "num_submodel_layers": 1}
INITIALIZER_RANGE, ROWS = 0.08, 8
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 5e-2}  # of the gradient's norm
TF32_TOLERANCE = 5e-3
PRECISION = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
MODERNBERT, BERT = "ModernBERT with the syntax loss", "BERT with the syntax loss"
SUBMODELS, DACBERT = "DACBERT's stage 1", "DACBERT's stage 2"


class Unfit(Exception):
    """A check ran, and its result was wrong."""


def require(condition: object, finding: str) -> str:
    """The finding is reported either way."""
    if not condition:
        raise Unfit(finding)
    return finding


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
    for kind in (MODERNBERT, BERT, SUBMODELS, DACBERT):
        for path in _paths(device, dtype, backend):
            # Variable-length attention is for chunks, and teaching is too short to be compiled.
            if kind in (SUBMODELS, DACBERT) or (
                path.attention in ("sdpa", "eager") and not (kind == BERT and path.backend)
            ):
                checks[f"{kind}, {path}"] = partial(_check_gradients, kind, path, device)
    checks["Muon's step"] = partial(_check_muon, device, dtype)
    checks["counting right answers"] = partial(_check_counting, device)
    checks["the chunker on a step's batches"] = partial(_check_chunker, device, dtype, backend)
    if device.type == "cuda":
        checks["rounding at the full depth"] = partial(_check_depth, device, dtype)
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
def _data() -> PreparedData:
    counts = RowCounts(train=1, validation=1)
    return made_up_data(SHAPE["vocab_size"], 128, counts, tree_rows=counts)


@cache
def _batches(kind: str) -> list[Batch]:
    """Each has other numbers of chunks."""
    data = _data()
    rows = data.trees["train"] if data.trees and kind in (MODERNBERT, BERT) else data.train
    batches = TrainingBatches(rows, Masker(data.tokenizer, 0.3), ROWS, seed=0, stream=2)
    return [batches[number * ROWS] for number in range(4)]


def _modernbert(**shape: Any) -> ModernBertForMaskedLM:
    config = build_config(ModelArguments(architecture="modernbert", **shape))
    fit_to_data(config, _data(), 128, is_new=True)
    config.initializer_range = INITIALIZER_RANGE if "hidden_size" in shape else config.initializer_range
    return ModernBertForMaskedLM(config)


def _with_syntax_loss(model: Any) -> Scaffold:
    head = TreeHead(weight=0.1)
    head.build(Setup(model.base_model, _data().tokenizer, _data().record.trees))
    return Scaffold(model, [head])


@cache
def _reference(kind: str) -> tuple[Any, Tensor]:
    """For a stock model, the reference is transformers' own forward pass and loss."""
    torch.manual_seed(0)
    batch = _batches(kind)[-1]
    settings: dict[str, Any] = SHAPE | {"initializer_range": INITIALIZER_RANGE}
    if kind == SUBMODELS:
        model: Any = DacbertForChunkMaskedLM(DacbertConfig(**settings, position_embedding_type="rotary"))
        return model, _gradient(model, reference.chunk_masked_lm_loss(model, **batch))
    if kind == DACBERT:
        model = DacbertForMaskedLM(DacbertConfig(**settings))
        return model, _gradient(model, reference.masked_lm(model, **batch)[1])
    if kind == BERT:
        stock = BertForMaskedLM(BertConfig(**settings, hidden_dropout_prob=0, attention_probs_dropout_prob=0))
    else:
        stock = _modernbert(hidden_size=SHAPE["hidden_size"], num_hidden_layers=2)
    model, ids, labels = _with_syntax_loss(stock), batch["input_ids"], batch["labels"]
    term = model.tree_head(Encoded(stock.base_model(ids)[0], ids, labels, batch["trees"], stock.base_model))
    return model, _gradient(model, stock(ids, labels=labels).loss + term)


def _gradient(model: Any, loss: Tensor) -> Tensor:
    model.zero_grad()
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def _check_gradients(kind: str, path: FastPath, device: torch.device) -> str:
    model, expected = _reference(kind)
    return _compare(_fast_gradient(copy.deepcopy(model).to(device), kind, path), expected, path.dtype, device)


def _check_muon(device: torch.device, dtype: torch.dtype) -> str:
    """From the same gradients as on the CPU. In bf16 the orthogonalisation is rough, so directions are compared."""

    def change(device: torch.device, bf16: bool) -> Tensor:
        model, gradient = _reference(MODERNBERT)
        model = copy.deepcopy(model).to(device)
        weights = list(model.parameters())
        before = torch.nn.utils.parameters_to_vector(weights).detach()
        for weight, part in zip(weights, gradient.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = part.view_as(weight).to(device, copy=True)
        optimiser = MuonAndAdamW(model, torch.optim.AdamW(weights, 1e-2, fused=True), 1e-2, 0, bf16)
        with _without_waiting(device):
            optimiser.step()
        return (torch.nn.utils.parameters_to_vector(weights).detach() - before).cpu()

    found, expected = change(device, dtype == torch.bfloat16), change(torch.device("cpu"), bf16=False)
    cosine = float(torch.cosine_similarity(found, expected, dim=0))
    return require(cosine > 0.98, f"its cosine to the step in fp32 on the CPU is {cosine:.3f}")


def _compare(found: Tensor, expected: Tensor, dtype: torch.dtype, device: torch.device) -> str:
    error = float((found - expected).norm() / expected.norm())
    tolerance = TOLERANCE[dtype] if device.type == "cpu" else max(TOLERANCE[dtype], TF32_TOLERANCE)
    return require(error < tolerance, f"gradients differ by {error:.0e}, and {tolerance:.0e} is allowed")


def _fast_gradient(model: Any, kind: str, path: FastPath) -> Tensor:
    """Of the last batch. After the first, none may be compiled anew or wait for the device."""
    model.train().base_model.config._attn_implementation = path.attention
    stage = SubmodelStage if kind == SUBMODELS else EncoderStage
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

    first, *others = _batches(kind) if path.backend else _batches(kind)[-2:]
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
    expected = torch.cat([chunker.predict(batch["input_ids"]) for batch in _batches(DACBERT)])
    found = torch.cat(
        [batch["chunk_lengths"] for batch in BatchChunker(chunker, device, dtype, backend)(_batches(DACBERT))]
    )
    same = float((found == expected).float().mean())
    return require(same > 0.9, f"{same:.1%} of an untrained chunker's lengths are the plain path's")  # ties may flip


def _check_depth(device: torch.device, dtype: torch.dtype) -> str:
    """Against fp32 on the same device, since the reference would take too long."""
    model = _with_syntax_loss(_modernbert(num_hidden_layers=16)).to(device)
    expected, found = (_fast_gradient(model, MODERNBERT, FastPath(one)) for one in (torch.float32, dtype))
    return _compare(found, expected, dtype, device)


def _check_search(device: torch.device) -> str:
    model = _modernbert(num_hidden_layers=16).to(device)

    def loss_of(rows: int) -> Tensor:
        ids = torch.zeros(rows, 128, dtype=torch.long, device=device)
        return model(ids, labels=ids).loss

    rows = rows_that_fit(model, loss_of, 2**14)
    return require(0 < rows < 2**14, f"of 16,384 rows at the full size in fp32, {rows:,} fit")
