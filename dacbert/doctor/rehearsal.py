"""The real `pretrain` and `glue` commands on a toy language, with this device's default settings."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoModel, AutoTokenizer, TrainerCallback, TrainerState

from base_dacbert.checkpoints.finetuning_records import SWEEP_RECORD, SweepRecord
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.errors import Stopped
from dacbert.commands import glue
from dacbert.commands.pretrain import parse
from training_dacbert.pretraining.run.pretrain import pretrain

from .findings import require
from .toy_language import write_corpus, write_task

PRETRAINING = [
    *("--recipe=best-tiny", "--stage=all", "--hidden_size=64", "--num_hidden_layers=1", "--max_seq_length=32"),
    *("--chunker_max_steps=60", "--stage1_max_steps=10", "--max_steps=60", "--per_device_train_batch_size=8"),
    *("--validation_split_percentage=10", "--eval_steps=0.5", "--save_strategy=no", "--preprocessing_num_workers=2"),
]
FINE_TUNING = ["--seed", "1", "2", "--learning_rate=1e-3", "--num_train_epochs=3"]  # the better seed counts
STOP_AT = 3
# What the toy language allows: a model that knows only the words' frequencies has a loss of about 3.
HIGHEST_LOSS, LOWEST_F1, LOWEST_ACCURACY = 2.0, 0.8, 0.8
LOSS_TOLERANCE = 0.1  # a GPU adds in another order each time


class StopEachStage(TrainerCallback):
    """With the signal that the Slurm script asks for."""

    def on_step_begin(self, _: Any, state: TrainerState, *__: Any, **___: Any) -> None:
        if state.global_step + 1 == STOP_AT:
            os.kill(os.getpid(), signal.SIGUSR1)


@dataclass(frozen=True)
class Rehearsal:
    folder: Path
    device_flags: list[str]

    def checks(self) -> dict[str, Callable[[], str]]:
        return {"pretraining": self.pretrain, "stopping and resuming": self.resume, "fine-tuning": self.fine_tune}

    def pretrain(self) -> str:
        write_corpus(self.folder / "text")
        record = self._run("model", [])
        f1, loss = record.stages[0].validation["f1"], record.last_stage.validation["loss"]
        inputs = AutoTokenizer.from_pretrained(self.folder / "model")("The dog saw a cat.", return_tensors="pt")
        states = AutoModel.from_pretrained(self.folder / "model")(**inputs).last_hidden_state
        require(states.isfinite().all(), "the saved model gives numbers that are not finite")
        return require(f1 > LOWEST_F1 and loss < HIGHEST_LOSS, f"three stages, chunker F1 {f1:.2f}, loss {loss:.2f}")

    def resume(self) -> str:
        alone, stops = self._finished(), 0
        while stops <= len(alone.stages):
            try:
                resumed = self._run("resumed", [StopEachStage()])
                break
            except Stopped as stop:
                if stop.signal != signal.SIGUSR1:  # the user's own
                    raise
                stops += 1
        require(stops == len(alone.stages), f"it stopped {stops} times in {len(alone.stages)} stages")
        if resumed.weights == alone.weights:
            return "stopped in each stage, it ends with the same weights"
        gap = abs(resumed.last_stage.validation["loss"] - alone.last_stage.validation["loss"])
        is_close = gap < LOSS_TOLERANCE and parse(self._flags("resumed")).training.device.type != "cpu"
        return require(
            is_close, f"stopped in each stage, it ends with other weights, and a loss that differs by {gap:.3f}"
        )

    def fine_tune(self) -> str:
        self._finished()
        write_task(train := self.folder / "train.csv", 400)
        write_task(dev := self.folder / "dev.csv", 100)
        files = [f"--train_file={train}", f"--validation_file={dev}", f"--model_name_or_path={self.folder / 'model'}"]
        glue.run([*files, *FINE_TUNING, *self._places("scores")])
        runs = SweepRecord.read(self.folder / "scores" / SWEEP_RECORD).runs
        scores = [score for run in runs for score in run.scores.values() if score is not None]
        require(scores, "it diverged")
        return require(max(scores) > LOWEST_ACCURACY, f"accuracy {max(scores):.2f}")

    def _places(self, name: str) -> list[str]:
        return [f"--output_dir={self.folder / name}", f"--cache_dir={self.folder / 'cache'}", *self.device_flags]

    def _flags(self, name: str) -> list[str]:
        return [*PRETRAINING, f"--train_file={self.folder / 'text'}", *self._places(name)]

    def _run(self, name: str, callbacks: list[TrainerCallback]) -> RunRecord:
        pretrain(parse(self._flags(name)), callbacks)
        return RunRecord.read(self.folder / name / RUN_RECORD)

    def _finished(self) -> RunRecord:
        record = RunRecord.read_if_there(self.folder / "model" / RUN_RECORD)
        if not (record and record.finished):
            raise RuntimeError("it needs the pretraining above, which did not finish")
        return record
