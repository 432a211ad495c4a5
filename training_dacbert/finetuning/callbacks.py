"""What watches a fine-tuning run: it shows the progress, and keeps the best epoch."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from accelerate.utils import broadcast_object_list
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from base_dacbert.errors import duration
from inference_dacbert.runner import SECONDS_BETWEEN_LINES

from .arguments import MOST_EPOCHS, FinetuningArguments

logger = logging.getLogger(__name__)


class Progress(TrainerCallback):
    """A bar on a terminal, and a line now and then in a log. `Trainer`'s own bar stays after each of many runs."""

    def on_train_begin(self, args: FinetuningArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        is_hidden = args.disable_tqdm or not state.is_world_process_zero
        self.bar = tqdm(total=state.max_steps, unit=" steps", leave=False, disable=is_hidden or None)
        self.started = self.said_at = time.monotonic()

    def on_step_end(self, args: FinetuningArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self.bar.update()
        if self.bar.disable and (now := time.monotonic()) > self.said_at + SECONDS_BETWEEN_LINES:
            self.said_at, left = now, (now - self.started) * (state.max_steps / state.global_step - 1)
            logger.info(f"Step {state.global_step:,} of {state.max_steps:,}, with about {duration(left)} to go.")

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()


class BestEpoch(TrainerCallback):
    """The latest within two standard errors of the best, since on few rows an early one often wins by chance.

    `Trainer`'s own way needs a checkpoint on disk, and a score from logits alone.
    """

    def __init__(self, score: Callable[[], float | None], rows: int, patience: float | None) -> None:
        self.score, self.rows, self.patience = score, rows, patience or math.inf
        self.curve: list[tuple[float, float]] = []
        self.epoch: float | None = None
        self._weights: dict[str, Tensor] = {}

    def on_epoch_end(
        self, args: FinetuningArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **_: Any
    ) -> None:
        epoch = round(state.epoch, 2)
        if epoch % math.ceil(state.num_train_epochs / MOST_EPOCHS) and state.global_step < state.max_steps:
            return
        (score,) = broadcast_object_list([self.score()])  # so that all processes decide alike
        if score is None or math.isnan(score):
            return
        self.curve.append((epoch, score))
        best = max(value for _, value in self.curve)
        if score >= best - 2 * _standard_error(best, self.rows):
            trained = ((name, weight) for name, weight in model.named_parameters() if weight.requires_grad)
            self.epoch, self._weights = epoch, {name: weight.detach().to("cpu", copy=True) for name, weight in trained}
        elif epoch - (self.epoch or 0) >= self.patience:
            control.should_training_stop = True

    def on_train_end(
        self, args: FinetuningArguments, state: TrainerState, *_: Any, model: nn.Module, **__: Any
    ) -> None:
        model.load_state_dict(self._weights, strict=False)
        if self.epoch and state.global_step < state.max_steps:
            logger.info(
                f"Stopping after epoch {state.epoch:g}, since all after epoch {self.epoch:g} were clearly worse."
            )


def _standard_error(score: float, rows: int) -> float:
    """As of a share of the rows. Two right and two wrong ones are added, so that a perfect score has one too."""
    share = (max(0, score) * rows + 2) / (rows + 4)
    return math.sqrt(share * (1 - share) / (rows + 4))
