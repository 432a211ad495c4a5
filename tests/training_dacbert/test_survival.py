"""Runs that are killed, signalled, starved of disk or left without a worker."""

import multiprocessing
import os
import pty
import random
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from torch.testing import assert_close

from preprocessing.corpus import shards as corpus_module
from preprocessing.rows import parsing
from tests.support import SHORT_RUN, SMALL, error_of, pretrain, small_model, stopped_copy, weights
from training_dacbert.pretraining import schedule
from training_dacbert.pretraining.batches import TrainingBatches
from training_dacbert.pretraining.trainer import PretrainingTrainer

KILLS = int(os.environ.get("DACBERT_KILLS", 4))
EXACTLY = {"atol": 0, "rtol": 0}
FRESH = multiprocessing.get_context("forkserver")  # processes that start with the imports done
FRESH.set_forkserver_preload(["dacbert.watched_run", "spacy"])


def run_until_write(folder, flags, fatal_writes, delay):
    """The whole job is killed `delay` seconds after it opens one of those files. All are listed in `writes`."""
    os.setsid()
    corpus_module.SHARD_CHARS = 5000
    log = (folder / "writes").open("w", buffering=1)

    def count(event, args):
        is_write = event == "open" and args[2] & os.O_WRONLY
        if (is_write or event == "os.rename") and str(folder) in str(args[0]) and "lock" not in str(args[0]):
            name = re.sub("[0-9a-f]{8,}", "", str(args[0]).removeprefix(str(folder)))
            print(name, file=log)
            if name in fatal_writes:
                threading.Timer(delay, os.killpg, [0, signal.SIGKILL]).start()

    sys.addaudithook(count)
    pretrain(folder / "out", f"--cache_dir={folder / 'cache'}", *flags)


def phase_of(path):
    marks = {"/out/chunker/": "stage 0", "/out/stage1/": "stage 1", "/out/checkpoint": "stage 2", "/out/": "a record"}
    return next((phase for mark, phase in marks.items() if mark in path), "preparation")


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_with_the_same_weights(corpus, tmp_path):
    (tmp_path / "text.txt").write_text(corpus.read_text(encoding="utf-8")[:40_000], encoding="utf-8")
    flags = [f"--train_file={tmp_path / 'text.txt'}", "--vocab_size=300", "--max_seq_length=32", *SHORT_RUN]
    flags += ["--chunker=learned", "--chunker_max_steps=60", "--chunker_batch_size=8", "--stage1_max_steps=8"]
    flags += ["--preprocessing_num_workers=1", "--save_total_limit=2", "--save_steps=0.25", "--eval_strategy=no"]

    def attempt(folder, fatal_writes=(), delay=0):
        folder.mkdir(exist_ok=True)
        process = FRESH.Process(target=run_until_write, args=(folder, flags, fatal_writes, delay))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode, (folder / "writes").read_text().splitlines()

    files = list(dict.fromkeys(attempt(tmp_path / "alone")[1]))
    last = max(place for place, name in enumerate(files) if "/out/checkpoint" in name)  # later, the run might finish
    chance, phases, killed = random.Random(0), Counter(), tmp_path / "killed"
    for kill in range(KILLS):
        place = int((kill + chance.random()) * last / KILLS)
        status, writes = attempt(killed, files[place:], chance.uniform(0, 0.03))
        assert status == -signal.SIGKILL, f"the run ended after {phases.total()} kills"
        phases[phase_of(writes[-1])] += 1
    attempt(killed)
    print(f"Killed in: {dict(phases)}")
    assert len(phases) >= min(4, KILLS // 2)
    assert_close(weights(killed / "out"), weights(tmp_path / "alone/out"), **EXACTLY)


def at_step(monkeypatch, step, action):
    """Once, as that step of stage 2 begins."""
    original = PretrainingTrainer.training_step

    def training_step(self, *args):
        if (self.stage.number, self.clock.steps + 1) == (2, step):
            monkeypatch.setattr(PretrainingTrainer, "training_step", original)
            action()
        return original(self, *args)

    monkeypatch.setattr(PretrainingTrainer, "training_step", training_step)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_to_the_whole_job_saves_and_stops(finished_run, data, tmp_path, monkeypatch, capsys, number):
    def signal_all():
        for pid in [*(child.pid for child in multiprocessing.active_children()), os.getpid()]:
            os.kill(pid, number)

    at_step(monkeypatch, 3, signal_all)
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--save_strategy=no", "--dataloader_num_workers=1"]
    with pytest.raises(SystemExit, match=str(128 + number)):
        pretrain(tmp_path, *flags)
    assert "saved at step 3 of stage 2" in capsys.readouterr().err
    pretrain(tmp_path, *flags)
    assert "checkpoint-3" in capsys.readouterr().out
    assert_close(weights(tmp_path), weights(finished_run), **EXACTLY)


def test_a_helper_process_such_as_the_compilers_outlives_slurms_signal(data, tmp_path, monkeypatch):
    def signal_a_new_process_and_this_one():
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as helper:
            for pid in (helper.pid, os.getpid()):
                os.kill(pid, signal.SIGUSR1)
            assert helper.communicate(b"alive")[0] == b"alive"

    at_step(monkeypatch, 3, signal_a_new_process_and_this_one)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR1)):
        pretrain(tmp_path, f"--prepared_dir={data.folder}", *SHORT_RUN, "--stage=2")
    assert (tmp_path / "checkpoint-3").exists()


SLOW_SAVE = """
import os, signal, sys, time
from dacbert.cli import main
from training_dacbert.pretraining.trainer import PretrainingTrainer as Trainer

step, save = Trainer.training_step, Trainer.save_model
Trainer.training_step = lambda *args: os.kill(os.getppid(), signal.SIGTERM) or time.sleep(1) or step(*args)
Trainer.save_model = lambda *args, **kwargs: time.sleep(5) or save(*args, **kwargs)
print("bars are drawn:", __import__("dacbert.console").console.set_up_console() or sys.stderr.isatty())
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_accelerate_launch_waits_for_a_slow_save_and_shows_the_bars(data, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_SAVE)
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=1", tmp_path / "slow.py", "pretrain"]
    flags = [f"--prepared_dir={data.folder}", f"--output_dir={tmp_path / 'out'}", *SHORT_RUN, "--stage=2"]
    screen, terminal = pty.openpty()
    status = subprocess.run([*launch, *flags], stdout=terminal, stderr=terminal, timeout=400).returncode
    shown = os.read(screen, 100_000).decode()
    assert status == 128 + signal.SIGTERM and "bars are drawn: True" in shown
    assert (tmp_path / "out/checkpoint-1/run.json").exists()


def test_checkpoints_are_saved_by_time(data, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "time", type("Clock", (), {"monotonic": iter(range(999)).__next__}))
    flags = ["--stage=2", "--max_steps=10", "--save_steps=99", "--save_interval=4s"]
    pretrain(tmp_path, f"--prepared_dir={data.folder}", *SMALL, *flags)
    assert {path.name for path in tmp_path.glob("checkpoint-*")} == {"checkpoint-4", "checkpoint-8"}


@pytest.mark.slow
@pytest.mark.parametrize("size", [100, 100_000, 800_000], ids=["config", "weights", "optimiser"])
def test_a_full_disk_leaves_the_last_checkpoint(finished_run, data, tmp_path, monkeypatch, capsys, size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    at_step(monkeypatch, 6, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1])))
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--save_total_limit=1"]
    try:
        message = error_of(capsys, "pretrain", f"--output_dir={tmp_path}", *flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot save in" in message and "make room" in message
    pretrain(tmp_path, *flags)
    assert "checkpoint-4." in capsys.readouterr().out
    assert_close(weights(tmp_path), weights(finished_run), **EXACTLY)


def test_a_users_model_under_a_checkpoints_name_outlives_resuming(data, tmp_path):
    flags = [f"--prepared_dir={data.folder}", *SMALL, "--architecture=crammed", "--max_steps=2", "--save_steps=1"]
    pretrain(tmp_path / "whole", *flags)
    stopped_copy(tmp_path / "whole", "checkpoint-1", tmp_path / "out")
    small_model().save_pretrained(tmp_path / "out" / "checkpoint-9000")
    mine = weights(tmp_path / "out" / "checkpoint-9000")
    pretrain(tmp_path / "out", *flags)
    assert_close(weights(tmp_path / "out" / "kept-1-checkpoint-9000"), mine, rtol=0, atol=0)


def test_a_dead_data_worker_is_named(data, tmp_path, monkeypatch, capsys):
    original = TrainingBatches.__getitem__
    monkeypatch.setattr(TrainingBatches, "__getitem__", lambda self, n: original(self, n) if n < 20 else die())
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--dataloader_num_workers=1"]
    assert "a data worker died" in error_of(capsys, "pretrain", f"--output_dir={tmp_path}", *flags)


def test_a_dead_parser_is_named_and_finished_shards_are_kept(corpus, tmp_path, monkeypatch, capsys):
    parse = parsing.ParseCache._map

    def parse_or_die(self, shard):
        die() if len(list(self.folder.glob("*.arrow"))) >= 2 else parse(self, shard)

    monkeypatch.setattr(corpus_module, "SHARD_CHARS", 5000)
    monkeypatch.setattr(parsing.ParseCache, "_map", parse_or_die)
    flags = [f"--train_file={corpus}", f"--cache_dir={tmp_path}", "--preprocessing_num_workers=2"]
    assert "a worker died" in error_of(capsys, "prepare", *flags)
    assert len(list(Path(tmp_path).glob("chunks/*/*.arrow"))) >= 2


def die():
    with suppress(OSError):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60)


def test_going_back_to_a_checkpoint_happens_once(finished_run, data, tmp_path, monkeypatch, capsys):
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--save_total_limit=3"]
    for step, more in [(7, []), (5, [f"--resume_from_checkpoint={tmp_path / 'checkpoint-4'}"])]:
        at_step(monkeypatch, step, lambda: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            pretrain(tmp_path, *flags, *more)
    capsys.readouterr()
    pretrain(tmp_path, *flags, *more)
    assert "checkpoint-5." in capsys.readouterr().out and len(list(tmp_path.glob("abandoned-*"))) == 2
    assert_close(weights(tmp_path), weights(finished_run), **EXACTLY)
