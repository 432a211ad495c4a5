"""A run's `--output_dir`: its record, its resumable checkpoints, and the rule that nothing is overwritten unasked."""

import logging
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from safetensors import SafetensorError, safe_open
from transformers import TrainerControl, TrainerState

from base_dacbert.checkpoints.contents import BEGUN_MARK, MILESTONES, STAGE_FOLDERS, read_trainer_state, weights_digest
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunFlags, RunRecord, StageRecord
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder, remove_empty, set_aside
from base_dacbert.files.storage import atomically, digest, follow_umask
from model_cards.cards import CARD_NAME, write_model_card
from model_cards.curves import CURVES_NAME, plot_curves
from training_dacbert.saved_models import remove_model, standard_files

from .arguments import Settings
from .resuming import difference_in_flags, gets_more_budget

logger = logging.getLogger(__name__)

_ADVICE = "Choose another --output_dir, or add --overwrite_output_dir"
_NOT_READ_ON_RESUMING = (".py", ".png", "training_args.bin")


def describe_checkpoint(folder: Path, record: RunRecord, with_curves: bool) -> None:
    """Put the run's record so far beside a checkpoint's weights, and the card that is made from it."""
    if with_curves:
        with OutputFolder(folder).adding() as scratch:
            plot_curves(record, scratch / CURVES_NAME)
    weights = weights_digest(folder)
    write_model_card(folder, weights, record)
    record.model_copy(update={"weights": weights}).write(folder / RUN_RECORD)  # last: it may say the run has finished


class RunFolder:
    def __init__(self, settings: Settings, stages: list[int]) -> None:
        self.settings, self.args, self.path = settings, settings.training, Path(settings.training.output_dir)
        *earlier, last = stages  # the last one ends in the folder itself
        self.stage_folders = {number: self.path / STAGE_FOLDERS[number] for number in earlier} | {last: self.path}
        self.go_back_to = self.args.resume_from_checkpoint
        self._damaged_file = cache(damaged_file)  # it reads gigabytes, and is asked several times before a stage
        self._to_redo: set[int] = set()

    def unfinished_record(self) -> RunRecord | None:
        """The record of the run that these flags go on with, or None if they start one. Changes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--output_dir {self.path} is a file")
        if self.args.overwrite_output_dir:
            self._refuse_deleting_inputs()
        record = self._stored_record()
        if record and gets_more_budget(record.flags, self.settings):
            record = self._reopened(record)
        elif record and record.finished:
            raise InputError(f"{self.path} holds a finished run. {_ADVICE}, or carry it on with a larger budget")
        elif record and (difference := difference_in_flags(record.flags, self.settings)):
            self.give_up(difference)
            record = None
        if record:
            self._forget_damaged_stages(record)
        if record and record.went_back_to == self.args.resume_from_checkpoint:
            self.go_back_to = None  # a requeued job repeats the flag, and must not go back again
        if chosen := self.go_back_to:
            pending = [number for number in self.stage_folders if record and number not in record.stages]
            if not pending or not self._is_asked_for(self.checkpoint_to_resume(pending[0])):
                raise InputError(
                    f"--resume_from_checkpoint {chosen} is not a whole checkpoint of an unfinished stage in "
                    f"{self.path}. Drop the flag to resume from the last one, or use --model_name_or_path"
                )
        return record

    def _reopened(self, record: RunRecord) -> RunRecord:
        """With the larger budget. A finished run goes back to its last checkpoint, before its rate had run out."""
        flags = RunFlags(**self.settings.as_json())
        if not record.finished:
            return record.model_copy(update={"flags": flags})
        *earlier, last = record.stages
        if not self.checkpoint_to_resume(last):
            raise InputError(
                f"{self.path} holds a finished run, and no checkpoint from which to lengthen it. To train it further, "
                "give it as --model_name_or_path, with another --output_dir"
            )
        stages = {number: record.stages[number] for number in earlier}
        return record.model_copy(update={"flags": flags, "finished": False, "stages": stages, "weights": None})

    def resume(self, record: RunRecord) -> None:
        """Store the record to go on with. The result of a finished run is first copied out of the way."""
        stored = RunRecord.read(self.path / RUN_RECORD)
        if stored.finished:
            result, kept = OutputFolder(self.path), self.path / f"earlier-{stored.last_stage.steps}"
            if kept.exists():
                set_aside(kept)
            with atomically(kept) as scratch:
                for path in {*result.present(), *standard_files(self.path), *self.path.glob(CARD_NAME)}:
                    (copy := scratch / path.relative_to(self.path)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
                stored.write(scratch / RUN_RECORD)
            logger.info(f"The run gets more budget. Its result so far is kept in {kept}")
        if stored.flags != record.flags:
            record.write(self.path / RUN_RECORD)

    def give_up(self, difference: str) -> None:
        """Let go of an unfinished run that differs from this one, if that was asked for."""
        if not self.args.overwrite_output_dir:
            raise InputError(
                f"{self.path} holds an unfinished run with {difference}. To resume it, repeat its command; "
                "to replace it, add --overwrite_output_dir"
            )

    def clear(self) -> None:
        """Delete what a run saved. Whatever else has a name that this run needs is set aside."""
        earlier = self._stored_stages()
        for folder in self._stage_folders_of(earlier or []):
            _remove_stage(folder)
        for folder in self._stage_folders_of(list(self.stage_folders)):
            if standard_files(folder) or checkpoints_in(folder) or folder.is_file():
                set_aside(folder)
        if earlier is not None or OutputFolder(self.path).listed() is not None:
            _remove_stage(self.path)
        for path in self._in_the_way():
            set_aside(path)
        OutputFolder(self.path).adopt([])

    def tidy(self, stage: int, record: RunRecord) -> None:
        """Leave the checkpoint to go on from as the stage's last."""
        folder = self.stage_folders[stage]
        if stage in self._to_redo and (name := self._damaged_file(folder, False)):
            logger.warning(f"{folder} is damaged: {name} is not as it was saved. Stage {stage} is finished again.")
        chosen = self.checkpoint_to_resume(stage)
        checkpoints = checkpoints_in(folder)
        instead = f"resumes from {chosen}" if chosen else f"begins stage {stage} anew"
        for path in checkpoints[checkpoints.index(chosen) + 1 :] if chosen else checkpoints:
            if not was_saved_to_the_end(path):
                logger.warning(f"{path} was not saved to the end. The run {instead}.")
                remove_checkpoint(path)
            elif self.go_back_to:
                kept = path.replace(path.with_name(f"abandoned-{path.name}-{weights_digest(path)[:6]}"))
                logger.info(f"The later checkpoint is now {kept}")
            else:
                set_aside(path, f"is damaged: {self._damaged_file(path)} is not as it was saved. The run {instead}")
        _remove_milestones(folder, after=_step_of(chosen) if chosen else 0)
        if self.go_back_to:
            record.went_back_to, self.go_back_to = self.go_back_to, None
            record.write(self.path / RUN_RECORD)

    def checkpoint_to_resume(self, stage: int) -> Path | None:
        """The one that was asked for, or else the newest that is whole."""
        checkpoints = checkpoints_in(self.stage_folders[stage])
        newest_first = [path for path in checkpoints if self._is_asked_for(path)] or reversed(checkpoints)
        return next((path for path in newest_first if not self._damaged_file(path)), None)

    def complete_checkpoint(self, stage: int, step: int, record: RunRecord) -> None:
        """Describe and list what `Trainer` has just saved, and only then delete older checkpoints."""
        checkpoint = self.stage_folders[stage] / f"checkpoint-{step}"
        follow_umask(checkpoint)
        describe_checkpoint(checkpoint, record, with_curves=False)
        (checkpoint / BEGUN_MARK).unlink(missing_ok=True)
        # The card's own seal says whether it is still ours.
        OutputFolder(checkpoint).adopt(path for path in checkpoint.rglob("*") if path.name != CARD_NAME)
        if limit := self.args.save_total_limit:
            for older in checkpoints_in(checkpoint.parent)[:-limit]:
                remove_checkpoint(older)

    @contextmanager
    def saving_result(self, stage: int, record: RunRecord) -> Iterator[Path]:
        """Yield the place for all the files of a stage's result, to every process."""
        folder = self.stage_folders[stage]
        if not self.args.should_save:
            yield folder
            return
        with OutputFolder(folder).adding() as scratch:
            yield scratch
        describe_checkpoint(folder, record, with_curves=True)
        if not record.finished:
            record.write(self.path / RUN_RECORD)

    @contextmanager
    def saving_milestone(self, stage: int, step: int) -> Iterator[Path]:
        folder = self.stage_folders[stage] / MILESTONES / f"step-{step}"
        if folder.exists():
            set_aside(folder)
        with atomically(folder) as scratch:
            yield scratch
            OutputFolder(scratch).adopt()

    def stage_so_far(self, stage: int) -> StageRecord | None:
        checkpoint = self.checkpoint_to_resume(stage)
        record = RunRecord.read_if_there(checkpoint / RUN_RECORD) if checkpoint else None
        so_far = record.stages.get(stage) if record else None
        if record and so_far and gets_more_budget(record.flags, self.settings):
            so_far.tree_share = None  # the trees must last longer now
        return so_far

    def _is_asked_for(self, checkpoint: Path | None) -> bool:
        return bool(checkpoint and self.go_back_to and checkpoint.resolve() == Path(self.go_back_to).resolve())

    def _stored_record(self) -> RunRecord | None:
        if self.args.overwrite_output_dir:
            # A requeued job repeats its command, this flag included, and must not delete its own work.
            with suppress(InputError):
                record = RunRecord.read_if_there(self.path / RUN_RECORD)
                if record and not record.finished and record.flags.overwrite_output_dir:
                    return record
            return None
        if (record := RunRecord.read_if_there(self.path / RUN_RECORD)) is None:
            if in_the_way := self._to_replace():
                raise InputError(f"{self.path} already holds {in_the_way[0].name}. {_ADVICE}")
            return None
        folders = ["", *(name for number, name in STAGE_FOLDERS.items() if number in record.planned_stages)]
        has_work = record.stages or any(
            was_saved_to_the_end(path) for name in folders for path in checkpoints_in(self.path / name)
        )
        return record if has_work else None

    def _forget_damaged_stages(self, record: RunRecord) -> None:
        """From the first whose result is damaged, finished stages resume from their last checkpoints."""
        self._to_redo = set()
        for number, folder in self.stage_folders.items():
            if number in record.stages and (self._to_redo or self._damaged_file(folder, False)):
                self._to_redo.add(number)
                del record.stages[number]

    def _stored_stages(self) -> list[int] | None:
        with suppress(InputError):
            if record := RunRecord.read_if_there(self.path / RUN_RECORD):
                return record.planned_stages
        return None

    def _stage_folders_of(self, stages: list[int]) -> list[Path]:
        """Those that are there. A folder called `chunker` may be another run, unless this one has that stage."""
        folders = (self.path / name for number, name in STAGE_FOLDERS.items() if number in stages[:-1])
        return [folder for folder in folders if folder.exists()]

    def _in_the_way(self) -> list[Path]:
        return [*standard_files(self.path), *self.path.glob(RUN_RECORD), *checkpoints_in(self.path)]

    def _to_replace(self) -> list[Path]:
        listed = OutputFolder(self.path).present()
        folders = self._stage_folders_of(list(self.stage_folders)) + self._stage_folders_of(self._stored_stages() or [])
        return sorted({*self._in_the_way(), *listed, *folders})

    def _refuse_deleting_inputs(self) -> None:
        doomed, flags = [path.resolve() for path in self._to_replace()], self.settings.as_json()
        inputs = [
            (name, flags[name])
            for name in ("model_name_or_path", "chunker_name_or_path", "tokenizer_name", "prepared_dir", "parser")
        ]
        for name, value in [*inputs, *(("train_file", file) for file in flags["train_file"])]:
            source = Path(value).resolve() if value else None
            is_the_folder = doomed and source == self.path.resolve() and name != "train_file"
            if source and (is_the_folder or any(source.is_relative_to(path) for path in doomed)):
                raise InputError(f"--overwrite_output_dir would delete --{name} {source}. Choose another --output_dir")


def _remove_stage(folder: Path) -> None:
    for checkpoint in checkpoints_in(folder):
        remove_checkpoint(checkpoint)
    _remove_milestones(folder, after=0)
    if folder.is_dir():
        remove_model(folder, RUN_RECORD)


def _remove_milestones(folder: Path, after: int) -> None:
    for milestone in folder.glob(f"{MILESTONES}/step-*/"):
        if _step_of(milestone) > after:
            OutputFolder(milestone).clear()
            remove_empty(milestone, milestone.parent)


def _step_of(folder: Path) -> int:
    """0 for a name that is not ours, such as a user's `checkpoint-best`."""
    return int(name[1]) if (name := re.fullmatch(r"(?:checkpoint|step)-([0-9]+)", folder.name)) else 0


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first, whole or not."""
    return sorted(filter(_step_of, folder.glob("checkpoint-*/")), key=_step_of)


def was_saved_to_the_end(checkpoint: Path) -> bool:
    """`Trainer` writes its state last, and the record follows it."""
    return (checkpoint / RUN_RECORD).exists() or read_trainer_state(checkpoint) is not None


def remove_checkpoint(checkpoint: Path) -> None:
    if not any(
        path.exists() for path in (checkpoint / RUN_RECORD, checkpoint / BEGUN_MARK, OutputFolder(checkpoint).list_path)
    ):
        set_aside(checkpoint, "has no record of being this run's own")
        return
    (checkpoint / BEGUN_MARK).unlink(missing_ok=True)
    remove_model(checkpoint, RUN_RECORD)
    if checkpoint.exists():
        set_aside(checkpoint, "is deleted, but for files that are not listed as dacbert's own")


def damaged_file(folder: Path, is_checkpoint: bool = True) -> str | None:
    """Of a checkpoint or of a stage's result."""
    if (saved := OutputFolder(folder)).list_path.exists():
        return saved.changed_file(_NOT_READ_ON_RESUMING)
    # Without a list, the record still has the weights' checksum, and PyTorch's archives have their own.
    try:
        record = RunRecord.read_if_there(folder / RUN_RECORD)
        safe_open(folder / "model.safetensors", "np")
    except InputError:
        return RUN_RECORD
    except (SafetensorError, OSError):
        return "model.safetensors"
    if record and record.weights != weights_digest(folder):
        return "model.safetensors"
    if not is_checkpoint:
        return None
    if not _has_whole_state(folder, record):
        return "trainer_state.json"
    # Without its optimiser, `Trainer` would resume in silence, with a new one.
    archives = [folder / "optimizer.pt", folder / "scheduler.pt", *folder.glob("rng_state*.pth")]
    return next((path.name for path in archives if not _is_whole_archive(path)), None)


def _has_whole_state(checkpoint: Path, record: RunRecord | None) -> bool:
    """The record, where there is one, has a copy of the log and the clock."""
    try:
        state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))
        clock = state.stateful_callbacks["Clock"]["attributes"]
        counts = (state.global_step, clock["steps"], clock["rows"], clock["seconds"])
        TrainerControl(**state.stateful_callbacks["TrainerControl"]["args"])
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return False
    if not record:
        return True
    stage = record.last_stage
    recorded = (stage.steps, stage.steps, stage.tokens // record.data.row_length, stage.seconds)
    return digest(counts, state.log_history) == digest(recorded, stage.history)


def _is_whole_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, OSError, ValueError, EOFError, RuntimeError):
        return False
