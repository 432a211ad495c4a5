"""Do a job for each shard, together with any other process, on any machine, that has the same cache."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import datasets
from filelock import FileLock, Timeout

from base_dacbert.errors import InputError
from preprocessing.corpus.shards import Shard


def finish_shards(
    job: Callable[[Shard], None],
    is_done: Callable[[Shard], bool],
    shards: Sequence[Shard],
    locks: Path,
    workers: int,
    description: str,
) -> None:
    """A shard belongs to whoever holds its lock. The system frees the locks of a process that dies."""

    starter = os.getpid()

    def take(shard: Shard, timeout: float) -> None:
        if starter not in (os.getpid(), os.getppid()):  # a worker whose command was killed
            os._exit(1)
        with suppress(Timeout), FileLock(locks / shard.key, timeout=timeout):
            if not is_done(shard):
                job(shard)

    pending = sorted((s for s in dict.fromkeys(shards) if not is_done(s)), key=lambda shard: -shard.words)
    workers = min(workers, len(pending))
    dealt = [shard for worker in range(workers) for shard in pending[worker::workers]]  # equal shares of the words
    if dealt:
        try:
            datasets.Dataset.from_dict({"shard": range(len(dealt))}).map(
                lambda row: take(dealt[row["shard"]], timeout=0),
                num_proc=workers if workers > 1 else None,
                new_fingerprint="shards",  # results are kept by the shards' keys, so hashing the job would be wasted
                desc=description,
            )
        except RuntimeError as error:
            if "died" not in str(error):
                raise
            raise InputError(
                "a worker died, most likely for lack of memory. The finished shards are kept: run the command again, "
                "with a lower --preprocessing_num_workers"
            ) from error
    for shard in dealt:
        take(shard, timeout=-1)  # those that others took
