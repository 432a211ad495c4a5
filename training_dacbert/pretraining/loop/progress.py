"""A stage's progress bar and log lines."""

import logging
from typing import Any

from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from training_dacbert.pretraining.schedule import Clock

logger = logging.getLogger(__name__)


class Progress(TrainerCallback):
    def __init__(self, stage: int, clock: Clock, rows_per_epoch: int, loss_name: str) -> None:
        self.loss_name = loss_name
        self.name, self.clock, self.rows_per_epoch = f"Stage {stage}", clock, rows_per_epoch

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.was_in_first_epoch = self._is_in_first_epoch()
        self.bar = tqdm(
            desc="Training",
            total=1.0,
            initial=self.clock.share,
            bar_format="{l_bar}{bar}| [{elapsed}<{remaining}]",
            disable=args.disable_tqdm or not state.is_world_process_zero or None,  # None: only on a terminal
            leave=False,
        )

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.bar.update(min(self.clock.share - self.bar.n, 1 - self.bar.n))
        if self.was_in_first_epoch and not self._is_in_first_epoch():
            logger.info(f"{self.name}: the first epoch is over. Each further one reads the text in a new order.")
            self.was_in_first_epoch = False

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        parts = [f"{self.name} {self.clock.share:4.0%}", f"step {self.clock.steps:,}"]
        if "tokens_per_second" in logs:
            parts += [
                describe_scores(logs, self.loss_name),
                f"learning rate {logs['learning_rate']:.1e}",
                f"{logs['tokens_per_second']:,.0f} tokens/s"
                + (f" ({logs['share_of_peak']:.0%} of peak)" if "share_of_peak" in logs else ""),
                f"{tqdm.format_interval(logs['seconds_left'])} left",
            ]
        else:
            parts.append(f"validation {describe_scores(logs, self.loss_name)}")
        logger.info("  ".join(parts))

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    def _is_in_first_epoch(self) -> bool:
        return self.clock.rows <= self.rows_per_epoch


def describe_scores(logs: dict[str, float], loss_name: str) -> str:
    """Such as `loss 5.120  accuracy 21.0%  SV 19.5%`."""
    scores = {name.removeprefix("eval_"): value for name, value in logs.items()}
    if "loss" not in scores:
        return "had no masked token to predict, or none in a chunk"
    parts = [f"{loss_name} {scores['loss']:.3f}"]
    for name, value in scores.items():
        if name.startswith("accuracy"):
            parts.append(f"{name.split('_')[-1]} {value:.1%}")
        elif name.startswith("f1"):
            parts.append(f"{name.split('_')[-1].upper()} {value:.3f}")
        elif name in ("uas", "las"):
            parts.append(f"tree {name.upper()} {value:.1%}")
        elif name == "probe_uas":
            parts.append(f"UAS {value:.1%}")
        elif name == "leak_free_loss":
            parts.append(f"leak-free loss {value:.3f}")
    return "  ".join(parts)
