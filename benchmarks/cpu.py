"""The model on a CPU in fp32, beside its baseline, the machine's matrix-product rate and ModernBERT."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from modeling_dacbert import DacbertForChunking
from training_dacbert.hardware.cpu_products import has_slow_products, linear_by_convolution, use_convolutions

from .rows import ROW_LENGTH, Rows
from .steps import CHUNKER, Step, config_of, modernbert_like
from .timing import Result, race

ROWS, SIDE = 16, 3072


def against_the_baseline(rows: Rows, rounds: int) -> Iterator[Result]:
    for shape in ("paper", "paper, 256 wide"):
        yield from _at_shape(shape, rows, rounds)


def _at_shape(shape: str, rows: Rows, rounds: int) -> Iterator[Result]:
    ours, crammed = (Step.ours(config_of(shape, is_crammed), rows, ROWS) for is_crammed in (False, True))
    chunker = DacbertForChunking(config_of(shape, chunker=CHUNKER)).chunker
    left, right = torch.randn(2, SIDE, SIDE)
    products = {"torch.matmul": [partial(torch.matmul, left, right)]}
    if has_slow_products():
        products["a convolution"] = [partial(linear_by_convolution, left, right)]
    rivals: dict[str, Sequence[Callable[[], object]]] = {
        "ours": [ours.forward_and_backward, ours.update],
        "crammed": [crammed.forward_and_backward, crammed.update],
    }
    if shape == "paper":
        rivals |= products | {"chunker": [partial(chunker.predict, ours.batches[0]["input_ids"])]}
    seconds = race(rivals, rounds)

    (passes, update), (its_passes, its_update) = seconds["ours"].T, seconds["crammed"].T
    ratio, note = passes / its_passes, f"by operations {ours.operations / crammed.operations:.2f}"
    yield Result(f"DACBERT forward and backward over Crammed BERT's, {shape}", ratio, "at most 1.08", note)
    note = f"{np.median(update):.2f} s beside {np.median(passes):.2f} s"
    yield Result(f"its optimiser step over Crammed BERT's, {shape}", update / its_update, "", note)
    if shape != "paper":
        return
    for name in products:
        peak = 2 * SIDE**3 / seconds[name][:, 0]
        share, note = crammed.operations / (its_passes + its_update) / peak, f"{np.median(peak) / 1e9:.0f} GFLOP/s"
        yield Result(f"Crammed BERT step, paper, share of the rate of {name}", share, "at least 0.85", note)
    yield Result("the chunker over DACBERT's step, paper", seconds["chunker"][:, 0] / (passes + update), "under 0.02")


def against_modernbert(rows: Rows, rounds: int) -> Iterator[Result]:
    for shape in ("tiny", "small"):
        ours = Step.ours(config_of(shape, is_crammed=True), rows, ROWS)
        batches = [{name: batch[name] for name in ("input_ids", "labels")} for batch in ours.batches]
        steps = {"ours": ours, "ModernBERT's": Step(modernbert_like(ours.model.config), batches)}
        if has_slow_products():  # to tell the model's share of the lead from the kernels'
            steps["ModernBERT's with our products"] = Step(helped := modernbert_like(ours.model.config), batches)
            use_convolutions(helped)
        raced = race({name: [step] * 3 for name, step in steps.items()}, rounds)
        seconds = {name: times.mean(axis=1) for name, times in raced.items()}
        note = f"{ROWS * ROW_LENGTH / np.median(seconds['ours']):,.0f} tokens/s"
        for name in list(steps)[1:]:
            ratio = seconds[name] / seconds["ours"]
            yield Result(f"Crammed BERT step, {shape}, speed over {name}", ratio, "at least 1.15", note)
