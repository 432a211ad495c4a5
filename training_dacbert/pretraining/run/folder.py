"""A run's `--output_dir`: its record, its resumable checkpoints, and the rule that nothing is overwritten unasked."""

import logging
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from base_dacbert.checkpoints.contents import STAGE_FOLDERS, weights_digest, whole_checkpoints
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord, StageRecord
from base_dacbert.errors import InputError
from base_dacbert.files.storage import remove
from model_cards.cards import write_model_card
from model_cards.curves import CURVES_NAME, plot_curves
from model_cards.upload.shareable import CHECKPOINT_FILES
from training_dacbert.pretraining.arguments import Settings

from .resume_check import difference_in_flags

logger = logging.getLogger(__name__)

_OUR_FILES = re.compile(
    rf"{CHECKPOINT_FILES.pattern}|{RUN_RECORD}|{CURVES_NAME}|checkpoint-\d+|training_args\.bin|"
    + "|".join(STAGE_FOLDERS.values())
)


def describe_checkpoint(folder: Path, record: RunRecord, with_curves: bool) -> None:
    """Put the run's record so far beside a checkpoint's weights, and the card that is made from it."""
    if with_curves:
        plot_curves(record, folder / CURVES_NAME)
    weights = weights_digest(folder)
    write_model_card(folder, weights, record)
    record.model_copy(update={"weights": weights}).write(folder / RUN_RECORD)  # last: it may say the run has finished


class RunFolder:
    def __init__(self, settings: Settings, stages: list[int]) -> None:
        self.settings, self.args, self.path = settings, settings.training, Path(settings.training.output_dir)
        *earlier, last = stages  # the last one ends in the folder itself
        self.stage_folders = {number: self.path / STAGE_FOLDERS[number] for number in earlier} | {last: self.path}
        self.go_back_to = self.args.resume_from_checkpoint

    def unfinished_record(self) -> RunRecord | None:
        """The record of the run that these flags go on with, or None if they start one. Changes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--output_dir {self.path} is a file")
        if self.args.overwrite_output_dir:
            self._refuse_deleting_inputs()
        record = self._stored_record()
        if record and (difference := difference_in_flags(record.flags, self.settings)):
            self.give_up(difference)
            record = None
        if record and record.went_back_to == self.args.resume_from_checkpoint:
            self.go_back_to = None  # a requeued job repeats the flag, and must not go back again
        if chosen := self.go_back_to:
            pending = [folder for n, folder in self.stage_folders.items() if record and n not in record.stages]
            if not pending or Path(chosen).resolve() not in map(Path.resolve, _resumable(pending[0])):
                raise InputError(
                    f"--resume_from_checkpoint {chosen} is not a whole checkpoint of an unfinished stage in "
                    f"{self.path}. Drop the flag to go on from the last one, or use --model_name_or_path"
                )
        return record

    def give_up(self, difference: str) -> None:
        """Let go of an unfinished run that differs from this one, if that was asked for."""
        if not self.args.overwrite_output_dir:
            raise InputError(
                f"{self.path} holds an unfinished run with {difference}. To go on with it, repeat its command; "
                "to replace it, add --overwrite_output_dir"
            )

    def clear(self) -> None:
        """Delete what a run wrote, and nothing else."""
        for path in self._our_files():
            remove(path)

    def tidy(self, stage: int, record: RunRecord) -> None:
        """Leave the checkpoint to go on from as the stage's last. Half-written ones would count among those to keep."""
        whole = _resumable(self.stage_folders[stage])
        for path in self.stage_folders[stage].glob("checkpoint-*"):
            if _OUR_FILES.fullmatch(path.name) and path not in whole:
                logger.warning(f"{path} was not saved to the end. It is deleted, and the run goes on from before it.")
                remove(path)
        if self.go_back_to:
            for path in whole[[path.resolve() for path in whole].index(Path(self.go_back_to).resolve()) + 1 :]:
                kept = path.replace(path.with_name(f"abandoned-{path.name}-{weights_digest(path)[:6]}"))
                logger.info(f"The later checkpoint is now {kept}")
            record.went_back_to, self.go_back_to = self.go_back_to, None
            record.write(self.path / RUN_RECORD)

    def checkpoint_to_resume(self, stage: int) -> Path | None:
        return next(reversed(_resumable(self.stage_folders[stage])), None)

    def stage_so_far(self, stage: int) -> StageRecord | None:
        checkpoint = self.checkpoint_to_resume(stage)
        record = RunRecord.read_if_there(checkpoint / RUN_RECORD) if checkpoint else None
        return record.stages.get(stage) if record else None

    def _stored_record(self) -> RunRecord | None:
        if self.args.overwrite_output_dir:
            # A requeued job repeats its command, this flag included, and must not delete its own work.
            with suppress(InputError):
                record = RunRecord.read_if_there(self.path / RUN_RECORD)
                if record and not record.finished and record.flags.overwrite_output_dir:
                    return record
            return None
        advice = "Choose another --output_dir, or add --overwrite_output_dir"
        if (record := RunRecord.read_if_there(self.path / RUN_RECORD)) is None:
            if in_the_way := self._our_files():
                raise InputError(f"{self.path} already holds {in_the_way[0].name}. {advice}")
            return None
        if record.finished:
            raise InputError(f"{self.path} holds a finished run. {advice}")
        folders = ["", *(name for number, name in STAGE_FOLDERS.items() if number in record.planned_stages)]
        has_work = record.stages or any(whole_checkpoints(self.path / name) for name in folders)
        return record if has_work else None

    def _our_files(self) -> list[Path]:
        """A folder called `chunker` may be another run, unless this run or the earlier one here has that stage."""
        stages = set(self.stage_folders)
        with suppress(InputError):
            if record := RunRecord.read_if_there(self.path / RUN_RECORD):
                stages |= set(record.planned_stages)
        others = {name for number, name in STAGE_FOLDERS.items() if number not in stages}
        return sorted(
            path for path in self.path.glob("*") if _OUR_FILES.fullmatch(path.name) and path.name not in others
        )

    def _refuse_deleting_inputs(self) -> None:
        doomed, flags = [path.resolve() for path in self._our_files()], self.settings.as_json()
        inputs = [
            (name, flags[name])
            for name in ("model_name_or_path", "chunker_name_or_path", "tokenizer_name", "prepared_dir", "parser")
        ]
        for name, value in [*inputs, *(("train_file", file) for file in flags["train_file"])]:
            source = Path(value).resolve() if value else None
            is_the_folder = doomed and source == self.path.resolve() and name != "train_file"
            if source and (is_the_folder or any(source.is_relative_to(path) for path in doomed)):
                raise InputError(f"--overwrite_output_dir would delete --{name} {source}. Choose another --output_dir")


def _resumable(folder: Path) -> list[Path]:
    """Oldest first. Without its optimiser, `Trainer` would go on from a checkpoint in silence, with a new one."""
    return [path for path in whole_checkpoints(folder).values() if _has_its_files(path)]


def _has_its_files(checkpoint: Path) -> bool:
    try:
        safe_open(checkpoint / "model.safetensors", "np")
    except (SafetensorError, OSError):
        return False
    archives = [checkpoint / "optimizer.pt", checkpoint / "scheduler.pt", *checkpoint.glob("rng_state*.pth")]
    return all(map(zipfile.is_zipfile, archives))
