"""Share a job on each shard among a launcher's processes, and a process's part among its workers."""

import logging
import multiprocessing
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, TypeVar

from datasets.utils import tqdm

from base_dacbert.errors import InputError
from base_dacbert.launcher import join_processes

if TYPE_CHECKING:
    from .shards import Shard

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 120  # four times a shard's parsing

Item = TypeVar("Item")
Result = TypeVar("Result")
_job: Callable[[int], Any]  # a worker's own, which it inherits, since pickling a tokenizer for each shard would be slow


def finish_shards(
    job: Callable[["Shard"], None],
    is_done: Callable[["Shard"], bool],
    shards: Sequence["Shard"],
    workers: int,
    name: str,
) -> None:
    """Processes wait for each other's files, since a collective barrier would time out on a large corpus."""

    def unless_done(shard: "Shard") -> None:
        if not is_done(shard):
            job(shard)

    (rank, processes), missing = join_processes(), list(dict.fromkeys(shards))
    _run(unless_done, [shard for shard in missing[rank::processes] if not is_done(shard)], workers, name)
    if not all(map(is_done, missing)):
        logger.info(f"{name}: waiting for the other processes, which are taken to have the same command and cache.")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while pending := [shard for shard in missing if not is_done(shard)]:
        if pending != missing:
            missing, deadline = pending, time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline:  # the process that had them is gone
            _run(unless_done, pending, workers, name)
        time.sleep(0.2)


def _run(job: Callable[["Shard"], None], shards: list["Shard"], workers: int, name: str) -> None:
    """Large shards go first, so that workers end together; else by chance, so that separate commands seldom meet."""
    shards = sorted(shards, key=lambda shard: (-shard.words.bit_length(), random.SystemRandom().random()))
    run_jobs(job, shards, workers, name)


def run_jobs(job: Callable[[Item], Result], items: Sequence[Item], workers: int, name: str) -> list[Result]:
    """On this process's workers alone. The results are in the items' order."""
    if (workers := min(workers, len(items))) <= 1:
        return [job(item) for item in tqdm(items, name, disable=len(items) <= 1)]
    lifeline, held = multiprocessing.Pipe(duplex=False)
    inherited = (lambda place: job(items[place]), lifeline, held)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, inherited)
    try:
        with pool, lifeline, held:
            futures = [pool.submit(_work, place) for place in range(len(items))]
            for future in tqdm(as_completed(futures), name, len(items)):
                future.result()
            return [future.result() for future in futures]
    except BrokenProcessPool as error:
        raise InputError(
            "a worker died, most likely for lack of memory. The finished shards are kept: run the command again, "
            "with a lower --preprocessing_num_workers"
        ) from error


def _start_worker(job: Callable[[int], Any], lifeline: Connection, held: Connection) -> None:
    """The worker ends as soon as its command lets go of the pipe, which a killed command does too."""
    global _job
    _job = job
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    held.close()

    def end_with_command() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=end_with_command, daemon=True).start()


def _work(place: int) -> Any:
    return _job(place)
