"""The paper's shape on a GPU, in bf16 and compiled. It needs only torch and transformers."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from modeling_dacbert import DacbertForChunking
from training_dacbert.planning import plan, with_learned_chunks
from training_dacbert.throughput import peak_rate

from .parity import CHUNKER, GPU
from .rows import ROW_LENGTH, Rows
from .steps import Step, config_of
from .timing import Result, race

BATCH = 4096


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
    chunker = DacbertForChunking(config_of("paper", chunker=CHUNKER)).chunker.to(GPU)
    batches = [rows.batch(micro_batch, config.vocab_size) for _ in range(count)]

    def step_with_chunks(is_learned: bool) -> None:
        """The chunker is untrained, so its chunks are waited for, and the parser's are used."""
        if is_learned:
            with torch.autocast("cuda", torch.bfloat16):
                with_learned_chunks(batches, chunker)
        for batch in batches:
            steps["DACBERT"].forward_and_backward(plan(batch, config, 2))
        steps["DACBERT"].update()

    peak = peak_rate(GPU, torch.bfloat16)
    rivals: dict[str, Callable[[], None]] = {name: partial(step, count) for name, step in steps.items()}
    rivals |= {"learned": partial(step_with_chunks, True), "given": partial(step_with_chunks, False)}
    seconds = {name: times[:, 0] for name, times in race({name: [one] for name, one in rivals.items()}, rounds).items()}
    for name, step in steps.items():
        rate = BATCH * ROW_LENGTH / np.median(seconds[name])
        note = f"{rate:,.0f} tokens/s; peak {peak / 1e12:.0f} TFLOP/s; {memory[name]:.1f} GiB"
        yield Result(
            f"{name} step, share of peak", count * step.operations / seconds[name] / peak, "at least 0.45", note
        )
    yield Result("DACBERT step, time over Crammed BERT's", seconds["DACBERT"] / seconds["Crammed BERT"], "at most 1.08")
    yield Result("with the learned chunker, time over without", seconds["learned"] / seconds["given"], "under 1.02")
