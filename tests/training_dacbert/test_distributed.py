import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from accelerate.commands.config.config_args import load_config_from_file
from torch.testing import assert_close

from preprocessing.corpus import shards as corpus_module
from tests.support import SHORT_RUN, SMALL, SMALL_BATCHES, pretrain, read_record, weights

WORKER, LAUNCH = "tests.training_dacbert.distributed_worker", Path(__file__).parents[2] / "launch"
ENVIRONMENT = {
    "PYTHONPATH": str(LAUNCH.parent),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(machines, *argv):
    """Two processes, from one launcher or from two."""
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nnodes={machines}",
        f"--nproc_per_node={2 // machines}",
    ]
    command += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | ENVIRONMENT}
    launchers = [
        subprocess.Popen([*command, f"--node_rank={n}", "-m", WORKER, *argv], **options) for n in range(machines)
    ]
    output = "".join(launcher.communicate(timeout=400)[0] for launcher in launchers)
    assert [launcher.returncode for launcher in launchers] == [0] * machines
    assert argv[0] == "sharded" or output.count("0 gloo threads at exit") == 2
    return output


@pytest.mark.slow
def test_two_machines_share_the_preparation_and_give_the_result_of_one_process(corpus, tmp_path, monkeypatch):
    """Rows are short and a process takes one at a time, so most micro-batches lack some chunk type."""
    (tmp_path / "text.txt").write_text(corpus.read_text(encoding="utf-8")[:40_000], encoding="utf-8")
    flags = [f"--train_file={tmp_path / 'text.txt'}", "--vocab_size=300", "--max_seq_length=16", *SHORT_RUN]
    flags += ["--batch_ramp_share=0", "--adam_epsilon=1e-6", "--per_device_train_batch_size=1", "--save_steps=0.5"]
    output = launch(2, "pretrain", f"--output_dir={tmp_path / 'two'}", f"--cache_dir={tmp_path / 'shared'}", *flags)
    assert output.count("40 steps under DDP") == 2

    monkeypatch.setattr(corpus_module, "SHARD_CHARS", 5000)
    one, two = pretrain(tmp_path / "one", f"--cache_dir={tmp_path}", *flags), read_record(tmp_path / "two")
    assert two["hardware"]["processes"] == 2 and two["data"]["rows"] == one["data"]["rows"]
    for stage in "12":
        for ours, theirs in zip(two["stages"][stage]["history"], one["stages"][stage]["history"], strict=True):
            keys = ours.keys() & {"loss", "grad_norm", "tokens", "eval_loss"}
            assert {key: ours[key] for key in keys} == pytest.approx({key: theirs[key] for key in keys}, rel=1e-4)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_two_processes_teach_a_stock_encoder_the_same_trees_as_one(bert, tree_data, tmp_path):
    """A process takes one row at a time, so half of its micro-batches have no tree."""
    flags = [f"--model_name_or_path={bert}", f"--prepared_dir={tree_data.folder}", *SMALL_BATCHES, "--syntax_loss=1"]
    flags += ["--max_steps=3", "--per_device_train_batch_size=1", "--save_steps=2", "--max_eval_samples=8"]
    launch(1, "pretrain", f"--output_dir={tmp_path / 'two'}", *flags)
    one, two = pretrain(tmp_path / "one", *flags), read_record(tmp_path / "two")
    assert two["stages"]["2"]["validation"] == pytest.approx(one["stages"]["2"]["validation"], rel=1e-4)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_the_model_under_fully_shard_gives_the_same_gradients():
    assert launch(1, "sharded").count("equal gradients") == 2


@pytest.mark.slow
def test_fine_tuning_under_ddp(learned_run, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "It is in the list.,yes\nNo.,no\n" * 4)
    files = [f"--{name}_file={tmp_path / 'rows.csv'}" for name in ("train", "validation")]
    flags = ["--seed=1", "--num_train_epochs=1", "--per_device_train_batch_size=2", "--use_cpu"]
    output = launch(
        1, "glue", f"--model_name_or_path={learned_run}", *files, *flags, f"--output_dir={tmp_path / 'out'}"
    )
    (run,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert output.count("2 steps under DDP") == 2 and run["hardware"]["processes"] == 2


@pytest.mark.slow
def test_the_slurm_script_requeues_when_one_process_is_signalled(data, tmp_path):
    """Slurm's commands are stand-ins. The budget is a time, on which the processes have to agree."""
    stand_ins = {
        "dacbert": f'exec "{sys.executable}" -m {WORKER} "$@"',
        "hostname": "echo 127.0.0.1",
        "scontrol": 'echo "scontrol $*"',
        "srun": 'shift; SLURM_PROCID=1 SLURM_LOCALID=1 "$@" & SLURM_PROCID=0 SLURM_LOCALID=0 "$@"; wait $!',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": str(free_port() % 10000), "SLURM_NTASKS": "2", "SLURM_NNODES": "1"}
    environment = os.environ | ENVIRONMENT | job | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STOP_AT": "3"}
    flags = [f"--prepared_dir={data.folder}", f"--output_dir={tmp_path / 'out'}", *SMALL, "--stage=2", "--budget=3s"]
    command = ["bash", LAUNCH / "slurm.sh", *flags, "--save_strategy=no", "--eval_strategy=no"]
    first = subprocess.check_output(command, env=environment, text=True, timeout=400)
    assert "scontrol requeue" in first and len(list(tmp_path.glob("out/checkpoint-*/rng_state_*"))) == 2
    assert first.count("0 gloo threads") == 2
    second = subprocess.check_output(command, env=environment | {"STOP_AT": ""}, text=True, timeout=400)
    assert "scontrol" not in second and second.count("steps under DDP") == second.count("0 gloo threads") == 2
    assert read_record(tmp_path / "out")["stages"]["2"]["seconds"] >= 3


def test_accelerate_reads_the_config_files():
    configs = {path.stem: load_config_from_file(str(path)) for path in LAUNCH.glob("*.yaml")}
    sizes = {name: (config.num_machines, config.num_processes) for name, config in configs.items()}
    assert sizes == {"one_gpu": (1, 1), "several_gpus": (1, 2), "several_machines": (2, 8)}


@pytest.mark.slow
def test_two_processes_fine_tune_on_one_file_and_keep_the_best_epoch(bert, tmp_path):
    rows = (f"{'a ' * (n % 20)}{word},{word}\n" for n, word in enumerate(["true"] * 20 + ["false"] * 10))
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(rows))
    flags = [f"--train_file={tmp_path / 'rows.csv'}", f"--output_dir={tmp_path / 'out'}", "--use_cpu"]
    output = launch(1, "finetune", f"--model_name_or_path={bert}", *flags, "--learning_rate=5e-3")
    (run,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert output.count(f"{run['steps']} steps under DDP") == 2 and (tmp_path / "out/config.json").exists()
    curve = dict(run["curves"]["dev score"])
    assert run["kept_epoch"] >= max(curve, key=curve.get) and run["kept_epoch"] in curve
