"""What a launcher such as `accelerate launch` tells a process. Reading it needs no torch."""

import atexit
import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

import psutil

_ACCELERATE = re.compile(r"(^|[/\\ ])accelerate( launch|-launch|\.commands\.launch)( |$)")


class Place(NamedTuple):
    number: int
    processes: int
    on_this_machine: int


def place() -> Place:
    settings = (("RANK", 0), ("WORLD_SIZE", 1), ("LOCAL_WORLD_SIZE", 1))
    return Place(*(int(os.environ.get(name, alone)) for name, alone in settings))


def join_processes() -> tuple[int, int]:
    """This process's rank and the number of processes, for work that they share through files alone."""
    if place().processes > 1:
        from accelerate import PartialState

        state = PartialState(cpu=True)  # a training run's own state, if there is one
        return state.process_index, state.num_processes
    # Plain `srun` names no address to meet at. A batch script has SLURM_NTASKS too, but it is no step, and runs alone.
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    return (int(os.environ["SLURM_PROCID"]), tasks) if tasks > 1 and "RANK" not in os.environ else (0, 1)


def lone_launcher() -> psutil.Process | None:
    """The `accelerate launch` that started this process, and no other. It pipes our stderr."""
    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        if "RANK" not in os.environ and _ACCELERATE.search(" ".join(parent.cmdline())):
            return parent
    return None


def hold_launcher_until_exit() -> None:
    """It kills a lone process five seconds after a SIGTERM, which is too soon to end a step and save a large model.

    A shell lets it go on when our end of a pipe closes, so that it does so even if we are killed.
    """
    if launcher := lone_launcher():
        script = f"trap '' TERM USR1; read _; kill -CONT {launcher.pid}"  # Slurm signals every process of a job
        quiet = subprocess.DEVNULL
        with suppress(psutil.Error, OSError):
            waker = subprocess.Popen(
                ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
            atexit.register(waker.communicate, b"\n")
            launcher.suspend()
