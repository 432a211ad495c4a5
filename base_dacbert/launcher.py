"""What a launcher such as `accelerate launch` tells a process. Reading it needs no torch."""

import os
from typing import NamedTuple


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
