"""launch/slurm.sh under a real Slurm. Its clock ticks every 30 seconds, so these tests mostly wait."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from torch.testing import assert_close

from tests.support import SMALL, weights
from tests.training_dacbert.private_slurm import private_slurm, wait_for

ROOT = Path(__file__).parents[2]
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

pytestmark = pytest.mark.skipif(
    os.environ.get("DACBERT_SLURM") != "1", reason="DACBERT_SLURM=1 runs it, as root, with Slurm and munge installed"
)


@pytest.fixture(scope="module")
def slurm():
    missing = [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]
    assert not missing and os.geteuid() == 0, f"these tests need root, and Slurm's programs (missing: {missing})"
    # Not under tmp_path: a socket's path has to be short, and munged wants every folder above it open to all.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder, private_slurm(Path(folder)) as cluster:
        yield cluster


class Job:
    """The real script, in which the `dacbert` command is the given shell code."""

    def __init__(self, slurm, folder, command, options=(), flags=(), **environment):
        folder.mkdir(exist_ok=True)
        (folder / "dacbert").write_text(f"#!/usr/bin/env bash\n{command}\n")
        (folder / "dacbert").chmod(0o755)
        environment |= {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "MARKS": str(folder)}
        options = [f"--chdir={folder}", "--output=log", "--time=60", "--signal=USR1@600", *options]
        self.slurm, self.folder = slurm, folder
        self.number = slurm("sbatch", "--parsable", *options, ROOT / "launch/slurm.sh", *flags, **environment)

    def __getitem__(self, field):
        return self.slurm.job(self.number)[field]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_until_in(self, place):
        wait_for(lambda: (self.folder / place).exists() or self["JobState"] in ENDED, place)
        assert (self.folder / place).exists(), self.log

    def limit(self, minutes):
        self.slurm("scontrol", "update", f"JobId={self.number}", f"TimeLimit={minutes}")

    def run_out_of_time_in(self, place):
        """Bring the limit near once the job is there, so that the machine's speed does not matter."""
        self.wait_until_in(place)
        restarts = self["Restarts"]
        self.limit(10)
        wait_for(lambda: self["Restarts"] != restarts or self["JobState"] in ENDED, "Slurm's signal")
        if self["Restarts"] != restarts:
            self.limit(60)

    def end(self):
        wait_for(lambda: self["JobState"] in ENDED, "the job's end")
        return self["JobState"], int(self["Restarts"])


@pytest.mark.parametrize(
    ("tasks", "places"), [(1, ["start-up", "preparation", "training", "exit"]), (2, ["preparation", "training"])]
)
def test_a_requeued_job_ends_with_the_weights_of_one_left_alone(slurm, corpus, tmp_path, tasks, places):
    (tmp_path / "some text.txt").write_text(corpus.read_text(encoding="utf-8")[:20_000], encoding="utf-8")
    flags = [f"--train_file={tmp_path / 'some text.txt'}", "--vocab_size=300", "--max_seq_length=16", *SMALL]
    flags += ["--stage1_max_steps=30", "--max_steps=4", "--save_strategy=no", "--eval_strategy=no", "--cache_dir=cache"]
    flags += ["--output_dir", "the run", "--overwrite_output_dir"]
    command = f'exec "{sys.executable}" -m tests.training_dacbert.slurm_worker "$@"'
    options = [f"--ntasks-per-node={tasks}", "--gpus-per-node=0", "--cpus-per-task=1", "--mem=4G"]
    alone, stopped = (
        Job(slurm, tmp_path / name, command, options, flags, DAWDLE_IN=dawdle_in, GLOO_SOCKET_IFNAME="lo")
        for name, dawdle_in in {"alone": "", "stopped": " ".join(places)}.items()
    )
    for place in places:
        stopped.run_out_of_time_in(place)

    assert alone.end() == ("COMPLETED", 0), alone.log
    assert stopped.end() == ("COMPLETED", len(set(places) - {"exit"})), stopped.log
    assert stopped.log.count("stopped and saved at step") == tasks and f"on {tasks} x cpu" in stopped.log
    assert_close(weights(stopped.folder / "the run"), weights(alone.folder / "the run"), atol=0, rtol=0)


def test_each_task_gets_the_arguments_and_what_the_job_asked_for(slurm, tmp_path):
    command = """{
        printf '[%s]' "$@"; echo " $RANK of $WORLD_SIZE, GPU $LOCAL_RANK of $CUDA_VISIBLE_DEVICES"
        scontrol show step "$SLURM_JOB_ID.0"
    } > task$SLURM_PROCID; until [[ -s task0 && -s task1 ]]; do sleep 0.1; done"""
    options = ["--ntasks-per-node=2", "--gpus-per-node=2", "--exclusive"]
    job = Job(slurm, tmp_path, command, options, ["", "a b", "$x *"])
    assert job.end() == ("COMPLETED", 0), job.log
    for rank in (0, 1):
        seen = (tmp_path / f"task{rank}").read_text()
        assert f"[pretrain][][a b][$x *] {rank} of 2, GPU {rank} of 0,1" in seen
        assert "TRES=cpu=16,mem=32G" in seen


def test_a_crash_is_not_requeued(slurm, tmp_path):
    job = Job(slurm, tmp_path, "exit 2")
    assert job.end() == ("FAILED", 0) and job["ExitCode"] == "2:0"


def test_a_cancelled_job_is_not_requeued(slurm, tmp_path):
    job = Job(slurm, tmp_path, "trap 'sleep 2; touch saved; exit 143' TERM; touch started; sleep 600 & wait")
    job.wait_until_in("started")
    slurm("scancel", job.number)
    assert job.end() == ("CANCELLED", 0) and (tmp_path / "saved").exists()


def test_a_job_that_does_not_stop_before_its_limit_is_requeued(slurm, tmp_path):
    command = "trap '' USR1; ((${SLURM_RESTART_COUNT:-0})) || exec sleep 600"
    job = Job(slurm, tmp_path, command, ["--time=1"])
    assert job.end() == ("COMPLETED", 1) and "DUE TO TIME LIMIT" in job.log


def test_a_job_that_is_too_short_to_start_is_not_requeued_for_ever(slurm, tmp_path):
    job = Job(slurm, tmp_path, "exec sleep 600", ["--time=4"], DACBERT_MAX_REQUEUES="1")
    assert job.end() == ("FAILED", 1) and "longer --time" in job.log
