"""What the probes share: standardised input, a term for distance, and a fixed number of seeded steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from .words import evenly

SEED = 0
MAX_DISTANCE = 16  # heads that are further away on one side count as alike
NUM_DISTANCES = 2 * MAX_DISTANCE + 1
WORDS_FOR_SCALE = 10_000  # enough to estimate each dimension's mean and spread
DISTANCE_RATE = 0.1  # each of these weights is a logit by itself, so it has much further to go than the others


def distance_class(offsets: Tensor) -> Tensor:
    return offsets.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE


class Probe:
    """It draws from a generator of its own, so a fit repeats exactly and leaves a training run's draws alone."""

    def __init__(self, vectors: np.ndarray, device: torch.device) -> None:
        self.device, self.generator = device, torch.Generator(device).manual_seed(SEED)
        sample = self.tensor(vectors[evenly(len(vectors), WORDS_FOR_SCALE)]).float()
        self.mean, self.spread = sample.mean(dim=0), sample.std(dim=0).clamp(min=1e-3)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def standardised(self, vectors: np.ndarray) -> Tensor:
        return self.tensor(vectors).float().sub_(self.mean).div_(self.spread)

    def parameter(self, *shape: int, spread: float = 0.0) -> nn.Parameter:
        return nn.Parameter(torch.randn(shape, generator=self.generator, device=self.device) * spread)

    def minimise(
        self, loss_of_batch: Callable[[int], Tensor], count: int, steps: int, rates: dict[Tensor, float]
    ) -> None:
        """Adam over `count` batches, shuffled for each epoch, with each weight's rate falling to zero."""
        optimizer = torch.optim.Adam([{"params": [weight], "lr": rate} for weight, rate in rates.items()], fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
        epochs = np.tile(np.arange(count), (steps // count + 1, 1))
        with torch.enable_grad():
            for number in np.random.default_rng(SEED).permuted(epochs, axis=1).ravel()[:steps]:
                loss_of_batch(number).backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
