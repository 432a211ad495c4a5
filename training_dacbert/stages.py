"""Which stages a run has, and what each may spend."""

import math
from dataclasses import dataclass
from pathlib import Path

from model_cards.records import STAGE1_FOLDER
from modeling_dacbert import DacbertConfig
from preprocessing.errors import InputError
from preprocessing.prepared import PreparedData

from .arguments import PretrainingArguments, parse_duration
from .schedule import Limits, micro_batch_size

BATCH_FLAGS = {1: "stage1_batch_size", 2: "total_batch_size"}


@dataclass(frozen=True)
class Stage:
    number: int
    folder: Path
    limits: Limits
    batch_size: int  # rows in a step at the end of the ramp, over all processes
    micro_batch: int
    chunk_shares: tuple[float, ...] | None = None


def stage_folders(args: PretrainingArguments, config: DacbertConfig, has_checkpoint: bool) -> dict[int, Path]:
    """The stages to run, by number. The last one ends in `output_dir` itself."""
    if not config.agreement_types and args.stage in ("1", "both"):
        raise InputError(f"--stage {args.stage}: Crammed BERT has no submodels, so it has no stage 1")
    stage = args.stage or ("both" if config.agreement_types and not has_checkpoint else "2")
    output_dir = Path(args.output_dir)
    folders = {1: output_dir / STAGE1_FOLDER, 2: output_dir} if stage == "both" else {int(stage): output_dir}
    for number in folders:
        if (total := getattr(args, BATCH_FLAGS[number])) % args.world_size:
            raise InputError(f"--{BATCH_FLAGS[number]} {total} cannot be split evenly over {args.world_size} processes")
    return folders


def plan_stage1(args: PretrainingArguments, data: PreparedData, folder: Path) -> Stage:
    """At most one epoch, `stage1_max_chunks` of each type, and `stage1_share` of the budget."""
    batch_size, micro_batch = _batch_sizes(args, 1)
    share = 1.0 if args.stage == "1" else args.stage1_share

    # Read until the rarest type has had its chunks, and thin the others so that all four schedules end together.
    per_row = [of_type["count"] / sum(data.record["rows"].values()) for of_type in data.record["chunks"].values()]
    if not any(per_row):
        raise InputError("the parser found no chunk in the corpus, so stage 1 has nothing to learn. Is it English?")
    rows = min(len(data.train), args.stage1_max_chunks / min(filter(None, per_row)))
    shares = tuple(args.stage1_max_chunks / max(args.stage1_max_chunks, rate * rows) for rate in per_row)

    rows_per_round = micro_batch * args.world_size
    limits = Limits(
        seconds=share * parse_duration(args.budget) if args.budget else None,
        steps=args.stage1_max_steps or (math.ceil(share * args.max_steps) if args.max_steps else None),
        rows=max(1, int(rows // rows_per_round)) * rows_per_round,
    )
    return Stage(1, folder, limits, batch_size, micro_batch, shares if min(shares) < 1 else None)


def plan_stage2(args: PretrainingArguments, seconds_spent: float, folder: Path) -> Stage:
    """All that stage 1 left of the budget."""
    seconds = parse_duration(args.budget) - seconds_spent if args.budget else None
    if seconds is not None and seconds <= 0:
        raise InputError(
            f"stage 1 took {seconds_spent:.0f}s and left nothing of --budget {args.budget}. "
            f"Start stage 2 in a new folder, with --model_name_or_path {folder / STAGE1_FOLDER}"
        )
    return Stage(2, folder, Limits(seconds, args.max_steps), *_batch_sizes(args, 2))


def _batch_sizes(args: PretrainingArguments, stage: int) -> tuple[int, int]:
    total = getattr(args, BATCH_FLAGS[stage])
    return total, micro_batch_size(total, args.per_device_train_batch_size, args.world_size, f"--{BATCH_FLAGS[stage]}")
