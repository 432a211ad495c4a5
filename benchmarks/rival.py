"""One rival in the GPU's race. It has a process of its own, in which `get_ready` runs once and `time_step` often."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters

from modeling_dacbert import DacbertForMaskedLM
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from training_dacbert.hardware.throughput import operations
from training_dacbert.pretraining.data.model_inputs import Batch, masked_lm_inputs, to_device

from .candidates import MICRO_BATCH_FACTORS, change_inputs, change_model
from .rows import Rows
from .steps import BATCHES, FixedShapeStep, Step, config_of, modernbert_like
from .timing import race

SHIPPED, PEERS = "shipped", ("crammed", "modernbert")
TOLERANCE = 0.05  # for bf16 against fp32, relative to the gradient's norm
CHECKED_BATCHES, REFERENCE_ROWS, STEPS_ON_END = 2, 16, 2


@dataclass(frozen=True)
class Setup:
    recipe: str
    device: str
    backend: str
    batch: int
    micro_batch: int
    prepared_dir: Path | None
    vocab_size: int | None = None  # by default the recipe's

    def micro_batch_of(self, name: str) -> int:
        return self.micro_batch * math.prod(MICRO_BATCH_FACTORS.get(switch, 1) for switch in name.split("+"))


class Readiness(NamedTuple):
    operations: float  # of a step of the unchanged model, so that padding earns nothing
    note: str


_step: Step
_micro_batches: int


def get_ready(name: str, setup: Setup) -> Readiness:
    """Build, compile and check a peer, the shipped model, or candidates joined by `+`."""
    global _step, _micro_batches
    torch.manual_seed(0)
    switches, size, rows = name.split("+"), setup.micro_batch_of(name), Rows(setup.prepared_dir)
    config = config_of(setup.recipe, is_crammed=name in PEERS)
    config.vocab_size = setup.vocab_size or config.vocab_size
    batches = [rows.batch(size, config.vocab_size) for _ in range(BATCHES)]
    inputs = [masked_lm_inputs(batch, config) for batch in batches]
    _micro_batches = setup.batch // size
    work = _micro_batches * sum(operations(config, one) for one in inputs) / len(inputs)
    with torch.device(setup.device):
        model = modernbert_like(config) if name == "modernbert" else DacbertForMaskedLM(config)
    if name == "modernbert":
        expected, inputs = None, [{key: one[key] for key in ("input_ids", "labels")} for one in inputs]
    else:
        expected = reference_gradients(model, batches[:CHECKED_BATCHES])
        change_model(model, switches)

    kind = FixedShapeStep if "cuda_graphs" in switches else Step
    _step = kind(model, change_inputs(inputs, switches), torch.bfloat16)
    mode = "reduce-overhead" if "cuda_graphs" in switches and setup.device == "cuda" else None
    # ModernBERT picks out its labelled tokens in the forward pass, which cuts its graph.
    _step.forward = torch.compile(model, backend=setup.backend, mode=mode, fullgraph=name != "modernbert")
    started = time.perf_counter()
    _step.forward_and_backward()
    notes = [f"compiled in {time.perf_counter() - started:.0f} s"]
    for _ in range(BATCHES):  # so that no graph is compiled or recorded while the clock runs
        _step.forward_and_backward()
    if counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError("the compiler made no CUDA graph; its warning says why")
    notes.append(f"{counters['stats']['unique_graphs']} graph(s)")
    if expected:
        notes.append(f"gradients differ by {checked_difference(_step, expected):.1e}")
    _step.update()
    _step()  # now with the optimiser's state in memory
    if setup.device == "cuda":
        notes.append(f"{torch.cuda.max_memory_reserved() / 2**30:.1f} GiB")
    torch.cuda.empty_cache()
    return Readiness(work, "; ".join(notes))


def time_step() -> float:
    """The mean of several steps on end, since in training the host prepares one while the device ends the last."""

    def steps() -> None:
        for _ in range(STEPS_ON_END):
            _step(_micro_batches)

    _step()  # takes the memory back from the other rivals
    seconds = race({"steps": [steps]}, rounds=1, warm_up=0)["steps"].item()
    torch.cuda.empty_cache()
    return seconds / STEPS_ON_END


def reference_gradients(model: DacbertForMaskedLM, batches: list[Batch]) -> dict[str, Tensor]:
    """Of the shipped model, in fp32 and not compiled. A few rows at a time need little memory."""
    for batch in batches:
        count = int((batch["labels"] != IGNORE_INDEX).sum())
        for start in range(0, len(batch["labels"]), REFERENCE_ROWS):
            part = {name: value[start : start + REFERENCE_ROWS] for name, value in batch.items()}
            inputs = to_device(masked_lm_inputs(part, model.config), model.device)
            model(**inputs, num_items_in_batch=count).loss.backward()
    gradients = _gradients_by_part(model)
    model.zero_grad()
    return gradients


def checked_difference(step: Step, expected: dict[str, Tensor]) -> float:
    """The largest among the model's parts, so that the encoder's large gradient hides no fault in the submodels'."""
    step.clear_gradients()
    for inputs in step.batches[:CHECKED_BATCHES]:
        step.forward_and_backward(inputs)
    found = _gradients_by_part(step.model)
    differences = {part: float((found[part] - value).norm() / value.norm()) for part, value in expected.items()}
    for part, difference in differences.items():
        if math.isnan(difference) or difference > TOLERANCE:
            raise RuntimeError(f"the gradients of {part} differ from the shipped model's by {difference:.1e}")
    return max(differences.values())


def _gradients_by_part(model: nn.Module) -> dict[str, Tensor]:
    parts = defaultdict(list)
    for name, weight in model.named_parameters():
        gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
        parts[name.removeprefix("model.").partition(".")[0]].append(gradient.flatten().cpu())
    return {part: torch.cat(gradients) for part, gradients in parts.items()}
