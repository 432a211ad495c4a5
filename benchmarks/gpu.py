"""The paper's shape on a GPU, in bf16 and compiled. It needs only torch and transformers."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from modeling_dacbert import DacbertForChunking
from training_dacbert.hardware.throughput import peak_rate
from training_dacbert.pretraining.data.batch_chunker import BatchChunker
from training_dacbert.pretraining.data.model_inputs import masked_lm_inputs

from .parity import CHUNKER, GPU
from .rows import ROW_LENGTH, Rows
from .steps import Step, config_of
from .timing import Result, race

BATCH, STEPS_ON_END = 4096, 3


def gpu_results(rows: Rows, micro_batch: int, rounds: int) -> Iterator[Result]:
    steps, memory = {}, {}
    count = BATCH // micro_batch
    for name in ("Crammed BERT", "DACBERT"):
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        config = config_of("paper", is_crammed=name != "DACBERT")
        steps[name] = Step.ours(config, rows, micro_batch, "cuda", dtype=torch.bfloat16, compile=True)
        for _ in range(2):
            steps[name](2)
        memory[name] = (torch.cuda.max_memory_allocated() - before) / 2**30
    chunker = BatchChunker(
        DacbertForChunking(config_of("paper", chunker=CHUNKER)).chunker, GPU, torch.bfloat16, "inductor"
    )
    batches = [rows.batch(micro_batch, config.vocab_size) for _ in range(count)]

    def step_with_chunks(is_learned: bool) -> None:
        """The chunker is untrained, so its chunks are waited for, and the parser's are used."""
        if is_learned:
            chunker(batches)
        for batch in batches:
            steps["DACBERT"].forward_and_backward(masked_lm_inputs(batch, config))
        steps["DACBERT"].update()

    peak = peak_rate(GPU, torch.bfloat16)
    rivals: dict[str, Callable[[], None]] = {name: partial(step, count) for name, step in steps.items()}
    rivals |= {"learned": partial(step_with_chunks, True), "given": partial(step_with_chunks, False)}
    # Several steps on end, since in training the host prepares one while the device ends the one before.
    times = race({name: [partial(_repeat, one)] for name, one in rivals.items()}, rounds)
    seconds = {name: values[:, 0] / STEPS_ON_END for name, values in times.items()}
    for name, step in steps.items():
        rate = BATCH * ROW_LENGTH / np.median(seconds[name])
        note = f"{rate:,.0f} tokens/s; peak {peak / 1e12:.0f} TFLOP/s; {memory[name]:.1f} GiB"
        yield Result(
            f"{name} step, share of peak", count * step.operations / seconds[name] / peak, "at least 0.45", note
        )
    yield Result("DACBERT step, time over Crammed BERT's", seconds["DACBERT"] / seconds["Crammed BERT"], "at most 1.08")
    yield Result("with the learned chunker, time over without", seconds["learned"] / seconds["given"], "under 1.02")


def _repeat(step: Callable[[], None]) -> None:
    for _ in range(STEPS_ON_END):
        step()
