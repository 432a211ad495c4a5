"""Bare steps in bf16 and compiled: the shipped model beside its peers and the candidates, and with its chunker."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from modeling_dacbert import DacbertForChunking
from training_dacbert.hardware.throughput import peak_rate
from training_dacbert.pretraining.data.batch_chunker import BatchChunker
from training_dacbert.pretraining.data.model_inputs import masked_lm_inputs

from .rival import SHIPPED, STEPS_ON_END, Readiness, Setup, get_ready, time_step
from .rows import ROW_LENGTH, Rows
from .steps import CHUNKER, Step, config_of
from .timing import Failure, Result, race

TIME_TARGETS = {"crammed": "at most 1.08"}

Answer = TypeVar("Answer")


def race_rivals(names: Sequence[str], setup: Setup, jobs: int, rounds: int) -> Iterator[Result | Failure]:
    """`jobs` rivals compile at once, and then take turns with the shipped model, which stays for every group."""
    names = list(dict.fromkeys([SHIPPED, *names]))
    peak = peak_rate(torch.device(setup.device), torch.bfloat16)
    torch.cuda.empty_cache()
    processes = {name: new_process() for name in names}
    ready: dict[str, Readiness] = {}
    for start in range(0, len(names), jobs):
        group = names[start : start + jobs]
        futures = {name: processes[name].submit(_attempt, name, get_ready, name, setup) for name in group}
        for name, future in futures.items():
            if isinstance(readiness := _outcome(name, future), Failure):
                yield readiness
                processes[name].shutdown()
            else:
                ready[name] = readiness
        seconds: dict[str, list[float]] = {name: [] for name in ready}
        for turn in range(rounds):
            for name in list(ready)[:: -1 if turn % 2 else 1]:
                if isinstance(taken := _outcome(name, processes[name].submit(_attempt, name, time_step)), Failure):
                    yield taken
                    del ready[name], seconds[name]
                    processes[name].shutdown()
                else:
                    seconds[name].append(taken)
        for name in [name for name in group if name in ready]:
            yield from _results(name, ready[name], seconds, setup, peak)
            if name != SHIPPED:
                del ready[name]
                processes[name].shutdown()
    processes[SHIPPED].shutdown()


def new_process() -> ProcessPoolExecutor:
    """A fault in a kernel spoils its process's CUDA context, so no two rivals share one."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _attempt(name: str, work: Callable[..., Answer], *args: object) -> Answer | Failure:
    """Runs in the rival's process, since the compiler's exceptions do not all survive pickling."""
    try:
        return work(*args)
    except Exception as error:
        traceback.print_exc()
        return Failure(name, f"{type(error).__name__}: {error}".splitlines()[0])


def _outcome(name: str, future: Future[Answer]) -> Answer | Failure:
    return Failure(name, "its process died") if future.exception() else future.result()


def _results(name: str, ready: Readiness, seconds: dict[str, list[float]], setup: Setup, peak: float) -> list[Result]:
    own = np.array(seconds[name])
    note = f"{setup.batch * ROW_LENGTH / np.median(own):,.0f} tokens/s; peak {peak / 1e12:.3g} TFLOP/s; {ready.note}"
    target = "" if name == "modernbert" else "at least 0.50"
    results = [Result(f"{name}, share of peak", ready.operations / own / peak, target, note)]
    if name != SHIPPED and SHIPPED in seconds:
        results.append(Result(f"shipped, time over {name}", seconds[SHIPPED] / own, TIME_TARGETS.get(name, "")))
    return results


def with_chunker(setup: Setup, rounds: int) -> Iterator[Result]:
    config, rows = config_of(setup.recipe), Rows(setup.prepared_dir)
    step = Step.ours(config, rows, setup.micro_batch, setup.device, dtype=torch.bfloat16)
    step.forward = torch.compile(step.model, backend=setup.backend, fullgraph=True)
    untrained = DacbertForChunking(config_of(setup.recipe, chunker=CHUNKER)).chunker
    chunker = BatchChunker(untrained, torch.device(setup.device), torch.bfloat16, setup.backend)
    batches = [rows.batch(setup.micro_batch, config.vocab_size) for _ in range(setup.batch // setup.micro_batch)]

    def steps(is_learned: bool) -> None:
        """The chunker is untrained, so its chunks are waited for, and the parser's are used."""
        for _ in range(STEPS_ON_END):
            if is_learned:
                chunker(batches)
            for batch in batches:
                step.forward_and_backward(masked_lm_inputs(batch, config))
            step.update()

    seconds = race({"learned": [partial(steps, True)], "given": [partial(steps, False)]}, rounds)
    yield Result("with the learned chunker, time over without", seconds["learned"] / seconds["given"], "under 1.02")
