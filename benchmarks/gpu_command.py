"""The whole `dacbert pretrain` command beside its bare step."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from modeling_dacbert import DacbertConfig

from .gpu import new_process
from .rival import SHIPPED, Setup, get_ready, time_step
from .timing import Failure, Result

STEPS, LOG_EVERY, SAVE_AT = 100, 10, 60


def whole_command(setup: Setup, rounds: int) -> Iterator[Result | Failure]:
    """Stage 2 at its full batch, with one validation and one checkpoint on the way."""
    command = [sys.executable, "-m", "dacbert", "pretrain", f"--recipe={setup.recipe}", "--stage=2", "--bf16"]
    command += [f"--prepared_dir={setup.prepared_dir}", f"--use_cpu={setup.device == 'cpu'}", "--batch_ramp_share=0"]
    command += [f"--total_batch_size={setup.batch}", f"--per_device_train_batch_size={setup.micro_batch}"]
    command += ["--torch_compile", f"--torch_compile_backend={setup.backend}", "--attn_implementation=sdpa"]
    command += [f"--max_steps={STEPS}", f"--logging_steps={LOG_EVERY}"]
    command += [f"--eval_steps={SAVE_AT}", f"--save_steps={SAVE_AT}"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        if status := subprocess.run([*command, f"--output_dir={folder}"], stdout=sys.stderr).returncode:
            yield Failure("`dacbert pretrain`", f"exit status {status}")
            return
        whole = time.perf_counter() - started
        stage = RunRecord.read(Path(folder) / RUN_RECORD).last_stage
        same = replace(setup, vocab_size=DacbertConfig.from_pretrained(folder).vocab_size)
    with new_process() as process:
        process.submit(get_ready, SHIPPED, same).result()
        bare = np.array([process.submit(time_step).result() for _ in range(rounds)])

    logs = [entry for entry in stage.history if "tokens_per_second" in entry]
    per_step = np.diff([entry["seconds"] for entry in logs]) / np.diff([entry["step"] for entry in logs])
    measure, note = "`dacbert pretrain`, speed over its bare step's", f"micro-batches of {stage.micro_batch}"
    yield Result(f"{measure}, after its first log", bare / per_step.mean(), "at least 0.95", note)
    yield Result("the same from each log to the next", np.median(bare) / per_step, "", "one has the checkpoint")
    yield Result("the same from start to end, with compiling", STEPS * bare / whole, "", f"{whole:.0f} s")
