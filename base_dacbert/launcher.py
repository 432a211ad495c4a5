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
