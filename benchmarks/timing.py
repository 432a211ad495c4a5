"""Time rivals in turn, round after round, so that a machine's drift hits all alike."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np


def race(rivals: Mapping[str, Sequence[Callable[[], object]]], rounds: int, warm_up: int = 1) -> dict[str, np.ndarray]:
    """For each rival, the seconds `(rounds, parts)` of each part of its work."""
    seconds = {name: np.zeros((warm_up + rounds, len(parts))) for name, parts in rivals.items()}
    for turn in range(warm_up + rounds):
        for name in list(rivals)[:: -1 if turn % 2 else 1]:
            for number, part in enumerate(rivals[name]):
                started = time.perf_counter()
                part()
                seconds[name][turn, number] = time.perf_counter() - started
    return {name: values[warm_up:] for name, values in seconds.items()}


def timed(*argv: object) -> float:
    """The seconds that a module takes as a process of its own."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, argv)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


@dataclass(frozen=True)
class Result:
    measure: str
    ratios: np.ndarray  # one for each round
    target: str = ""
    note: str = ""

    def __str__(self) -> str:
        spread = f"{np.median(self.ratios):.3f} ({self.ratios.min():.3f} to {self.ratios.max():.3f})"
        return f"| {self.measure} | {spread} | {self.target} | {self.note} |"


HEADER = "| measure | median ratio (range) | target | |\n| --- | --- | --- | --- |"
