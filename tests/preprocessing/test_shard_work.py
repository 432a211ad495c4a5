import multiprocessing
import os
import signal
import threading
from multiprocessing.connection import wait

import pytest

from preprocessing.corpus import shard_work
from preprocessing.corpus.shards import Shard

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def shards(tmp_path):
    return [Shard(tmp_path / str(number), 100) for number in range(6)]


def finish(shards, job, workers=1):
    shard_work.finish_shards(job, lambda shard: shard.path.exists(), shards, workers, "Testing")


def as_task(shards, rank, **more):
    os.environ.update(SLURM_PROCID=str(rank), SLURM_NTASKS="2", **more)
    finish(shards, sign)
    assert all(shard.path.exists() for shard in shards)


def sign(shard):
    with shard.path.open("a") as file:
        file.write(os.environ["SLURM_PROCID"])


def signatures(shards, ranks, **more):
    tasks = [FORK.Process(target=as_task, args=(shards, rank), kwargs=more) for rank in ranks]
    for task in tasks:
        task.start()
    for task in tasks:
        task.join()
    assert not any(task.exitcode for task in tasks)
    return " ".join(shard.path.read_text() for shard in shards)


def test_the_tasks_of_srun_share_the_shards_and_wait_for_each_other(shards):
    assert signatures(shards, [0, 1], SLURM_STEP_NUM_TASKS="2") == "0 1 0 1 0 1"


def test_the_shards_of_a_lost_task_are_taken_over(shards, monkeypatch):
    monkeypatch.setattr(shard_work, "PATIENCE_SECONDS", 0)
    assert signatures(shards, [1], SLURM_STEP_NUM_TASKS="2") == "1 1 1 1 1 1"


def test_a_batch_script_without_srun_waits_for_nobody(shards, monkeypatch):
    monkeypatch.setattr(shard_work.time, "sleep", lambda _: pytest.fail("waited"))
    assert signatures(shards, [0]) == "0 0 0 0 0 0"


def test_a_workers_error_reaches_the_command(shards):
    with pytest.raises(FileNotFoundError):
        finish(shards, lambda shard: shard.path.read_text(), workers=2)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_command(shards, number):
    news, worker_end = FORK.Pipe(duplex=False)

    def work_for_ever(_):
        worker_end.send("started")
        threading.Event().wait()

    def start():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # tests in the background inherit one that ignores it
        finish(shards, work_for_ever, 2)

    command = FORK.Process(target=start)
    command.start()
    worker_end.close()
    assert [news.recv(), news.recv()] == ["started"] * 2
    os.kill(command.pid, number)
    assert wait([news], timeout=60)
    with pytest.raises(EOFError):  # no process holds the other end
        news.recv()
    command.join()
