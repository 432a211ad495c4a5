"""The plan of a run: its data, device, time, tokens, memory and disk. Making it writes nothing."""

import logging
import math
from dataclasses import dataclass, field, replace

import psutil
from tqdm import tqdm
from transformers import PreTrainedConfig

from base_dacbert.files.disk import check_room, describe_room, size_of
from base_dacbert.units import as_size, duration
from modeling_dacbert import DacbertConfig
from preprocessing.rows.estimate import Estimate
from training_dacbert.hardware.machine import describe_device
from training_dacbert.hardware.memory import free_memory
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.made_up import made_up_data
from training_dacbert.pretraining.models import copy_of
from training_dacbert.pretraining.run.folder import RunFolder
from training_dacbert.pretraining.schedule import Schedule
from training_dacbert.pretraining.stages.stage import Job, Stage

from .budget import CHECKPOINT_BYTES_PER_WEIGHT, Forecast, fit_schedule, forecast
from .pace import Pace, measure_pace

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

    def show(self) -> None:
        logger.info("\n".join(["Plan", *(f"  {name:<10} {line}" for name, line in self.lines.items())]))
        for warning in self.warnings:
            logger.warning(warning)


def make_plan(
    settings: Settings,
    source: ChunkSource,
    config: PreTrainedConfig,
    kinds: list[type[Stage]],
    run: RunFolder,
    data: Estimate,
) -> Plan:
    """Refuses a run that would fill a disk."""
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
        schedule, warnings = fit_schedule(stage, pace, spent, so_far)
        ahead = forecast(stage, pace, schedule)
        plan.warnings += [*warnings, *filter(None, [stage.shortfall(ahead.steps, ahead.rows)])]
        plan.lines[f"stage {kind.number}"] = _describe_stage(stage, ahead)
        done = so_far.seconds if so_far else 0
        spent += ahead.seconds
        seconds += (
            max(0, ahead.seconds - done) + schedule.validation.seconds + schedule.saving.seconds + SECONDS_TO_START
        )
        memory = max(memory, TRAINING_BYTES_PER_WEIGHT * pace.parameters + schedule.micro_batch * pace.row_bytes)
        result = 4 * (pace.parameters + frozen) + BYTES_BESIDE_WEIGHTS
        checkpoint = result + (CHECKPOINT_BYTES_PER_WEIGHT - 4) * pace.parameters
        kept = _checkpoints_kept(schedule, ahead, args.save_total_limit)
        disk += kept * checkpoint - size_of(*stage.folder.glob("checkpoint-*"))
        most_disk = max(most_disk, disk + (checkpoint if kept else result))  # an old one goes once the new is whole
        disk += result
        frozen = frozen if stage.predicts_tokens else pace.parameters  # later stages hold the chunker too

    plan.lines["in all"] = f"about {duration(seconds)}, with preparation and each stage's last validation and save"
    plan.lines["memory"] = _describe_memory(plan, settings, memory, data.memory)
    needs = data.disk | {run.path: most_disk}
    plan.lines["disk"] = "\n".ljust(14).join(describe_room(needs))
    if args.device.type == "cpu" and isinstance(config, DacbertConfig) and config.hidden_size >= NARROWEST_FOR_A_GPU:
        plan.warnings.insert(0, "This model is sized for a GPU, but the run is on a CPU. For a CPU, use --recipe tiny.")
    plan.show()
    check_room(needs)
    return plan


def _stand_in(settings: Settings, source: ChunkSource, config: PreTrainedConfig, data: Estimate) -> Job:
    """A job like the real one, but with made-up rows that come with chunks. A model of ours gets random weights."""
    vocab_size = config.vocab_size if settings.model.model_name_or_path else data.vocab_size
    rows = made_up_data(vocab_size, data.row_length, data.rows, tree_rows=data.tree_rows)
    rows.record.sample = data.sample
    if not isinstance(config, DacbertConfig):
        return Job(settings, source, config, rows, {})
    config = copy_of(config, None)
    config.vocab_size = vocab_size
    settings = replace(settings, model=replace(settings.model, model_name_or_path=None))
    return Job(settings, ChunkSource("spacy" if config.reads_chunks else source.kind), config, rows, {})


def _describe_stage(stage: Stage, ahead: Forecast) -> str:
    steps, tokens = max(1, round(ahead.steps)), tqdm.format_sizeof(ahead.rows * stage.data.record.row_length)
    return (
        f"{duration(ahead.seconds)}: {steps:,} step(s) of up to {stage.batch_size:,} rows, {tokens} tokens, "
        f"{stage.describe_epochs(ahead.rows)}"
    )


def _checkpoints_kept(schedule: Schedule, ahead: Forecast, limit: int) -> int:
    every = schedule.saving.every
    saves = 0.0 if not every else ahead.steps / every if every >= 1 else 1 / every
    saves = max(0, math.ceil(min(ahead.steps, max(saves, ahead.seconds / schedule.save_interval)) - 1.001))
    return min(saves, limit) if limit else saves


def _describe_memory(plan: Plan, settings: Settings, of_training: float, of_preparing: float) -> str:
    device = settings.training.device
    own, free = psutil.Process().memory_info().rss, free_memory(device)
    if device.type == "cuda":
        return (
            f"about {as_size(of_training)} of the GPU's {as_size(free)}, and {as_size(own + of_preparing)} on the host"
        )
    if of_training > free:
        plan.warnings.append("The run may not fit the free memory. Lower --per_device_train_batch_size.")
    return f"about {as_size(own + max(of_training, of_preparing))}, of {as_size(own + free)} available"
