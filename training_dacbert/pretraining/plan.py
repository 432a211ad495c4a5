"""The plan of a run: its data, device, time, tokens, memory and disk. Making it writes nothing."""

import copy
import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
import torch
from tqdm import tqdm
from transformers import PreTrainedConfig

from base_dacbert.encoder import is_pretrained_by_us, is_stock, reads_chunks
from base_dacbert.errors import as_size, counted, duration
from base_dacbert.files.disk import check_room, describe_room, size_of
from preprocessing.rows.estimate import Estimate
from training_dacbert.hardware import describe_device, free_memory

from .arguments import Settings
from .budget import CHECKPOINT_BYTES_PER_WEIGHT, Forecast, Pace, fit_schedule, measure_pace
from .chunker import ChunkSource
from .folder import RunFolder
from .models import fit_to_data
from .rows import made_up_data
from .schedule import Schedule
from .stages import Job, Stage

logger = logging.getLogger(__name__)

TRAINING_BYTES_PER_WEIGHT = 16  # the weight, its gradient and AdamW's two moments
BYTES_BESIDE_WEIGHTS = 400_000  # in a checkpoint: its tokenizer, code and card
SECONDS_TO_START = 2  # for a stage: building its model, and in the end drawing its curves
NARROWEST_FOR_A_GPU = 512


@dataclass
class Plan:
    paces: dict[int, Pace] = field(default_factory=dict)
    lines: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add_memory(self, device: torch.device, of_training: float, of_preparing: float) -> None:
        own, free = psutil.Process().memory_info().rss, free_memory(device)
        if device.type == "cuda":
            line = f"{as_size(of_training)} of the GPU's {as_size(free)}, and {as_size(own + of_preparing)} on the host"
        else:
            line = f"{as_size(own + max(of_training, of_preparing))}, of {as_size(own + free)} available"
            if of_training > free:
                self.warnings.append("The run may not fit the free memory. Lower --per_device_train_batch_size.")
        self.lines["memory"] = f"about {line}"

    def show(self, disk: dict[Path, int]) -> None:
        """Refuses work that would fill a disk."""
        lines = [*self.lines.items(), *(("disk", line) for line in describe_room(disk))]
        logger.info("\n".join(["Plan", *(f"  {name:<10} {line}" for name, line in lines)]))
        for warning in self.warnings:
            logger.warning(warning)
        check_room(disk)


def make_plan(
    settings: Settings,
    source: ChunkSource,
    config: PreTrainedConfig,
    kinds: list[type[Stage]],
    run: RunFolder,
    data: Estimate,
) -> Plan:
    args, record = settings.training, run.unfinished_record()
    plan = Plan(lines=data.lines() | {"device": describe_device(args)})
    job = _stand_in(settings, source, config, data)
    spent = record.seconds if record else 0.0
    seconds, memory, disk, most_disk, frozen = data.seconds, 0.0, 0, 0, 0
    for kind in kinds:
        if record and kind.number in record.stages:
            plan.lines[f"stage {kind.number}"] = "is finished"
            continue
        stage = kind(replace(job, folders={n: path for n, path in run.stage_folders.items() if n >= kind.number}))
        pace = plan.paces[kind.number] = measure_pace(stage)
        so_far = run.stage_so_far(kind.number) if record else None
        schedule, ahead, warnings = fit_schedule(stage, pace, spent, so_far)
        plan.warnings += warnings
        plan.lines[stage.title.lower()] = _describe_stage(stage, ahead)
        done = so_far.seconds if so_far else 0
        spent += ahead.seconds
        seconds += (
            max(0, ahead.seconds - done) + schedule.validation.seconds + schedule.saving.seconds + SECONDS_TO_START
        )
        memory = max(memory, TRAINING_BYTES_PER_WEIGHT * pace.parameters + schedule.micro_batch * pace.row_bytes)
        result = 4 * (pace.parameters + frozen) + BYTES_BESIDE_WEIGHTS
        checkpoint = result + (CHECKPOINT_BYTES_PER_WEIGHT - 4) * pace.parameters
        kept = _checkpoints_kept(schedule, ahead, args.save_total_limit)
        disk += schedule.milestones * result + kept * checkpoint - size_of(*stage.folder.glob("checkpoint-*"))
        most_disk = max(most_disk, disk + (checkpoint if kept else result))  # an old one goes once the new is whole
        disk += result
        frozen = frozen if stage.number else pace.parameters  # later stages hold the chunker too

    plan.lines["in all"] = f"about {duration(seconds)}, with preparation and the last validation and save"
    plan.add_memory(args.device, memory, data.memory)
    if args.device.type == "cpu" and is_pretrained_by_us(config) and config.hidden_size >= NARROWEST_FOR_A_GPU:
        plan.warnings.insert(0, "This model is sized for a GPU, but the run is on a CPU. Use a tiny recipe there.")
    plan.show(data.disk | {run.path: most_disk})
    return plan


def _stand_in(settings: Settings, source: ChunkSource, config: PreTrainedConfig, data: Estimate) -> Job:
    """A job like the real one, but with made-up rows that come with chunks. A DACBERT gets random weights."""
    config, is_new = copy.deepcopy(config), not settings.model.model_name_or_path
    vocab_size = data.vocab_size if is_new else config.vocab_size
    rows = made_up_data(vocab_size, data.row_length, data.rows, tree_rows=data.tree_rows)
    rows.record.sample = data.sample
    fit_to_data(config, rows, data.row_length, is_new)
    if not is_stock(config):
        settings = replace(settings, model=replace(settings.model, model_name_or_path=None))
    return Job(settings, ChunkSource("spacy" if reads_chunks(config) else source.kind), config, rows, {}).trial()


def _describe_stage(stage: Stage, ahead: Forecast) -> str:
    steps, tokens = max(1, round(ahead.steps)), tqdm.format_sizeof(ahead.rows * stage.data.record.row_length)
    return (
        f"{duration(ahead.seconds)}: {counted(steps, 'step')} of up to {stage.batch_size:,} rows, {tokens} tokens, "
        f"{stage.describe_epochs(ahead.rows)}"
    )


def _checkpoints_kept(schedule: Schedule, ahead: Forecast, limit: int) -> int:
    every = schedule.saving.every
    saves = 0.0 if not every else ahead.steps / every if every >= 1 else 1 / every
    saves = max(0, math.ceil(min(ahead.steps, max(saves, ahead.seconds / schedule.save_interval)) - 1.001))
    return min(saves, limit) if limit else saves
