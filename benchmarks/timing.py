"""Time rivals in turn, round after round, so that a machine's drift hits all alike."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch


def race(rivals: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> dict[str, np.ndarray]:
    """Each rival's seconds in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for turn in range(warm_up + rounds):
        for name in list(rivals)[:: -1 if turn % 2 else 1]:
            started = _now()
            rivals[name]()
            seconds[name].append(_now() - started)
    return {name: np.array(values[warm_up:]) for name, values in seconds.items()}


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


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
