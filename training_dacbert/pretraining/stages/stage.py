"""Which stages a run has, and what each may spend."""

import math
from dataclasses import dataclass
from pathlib import Path

from base_dacbert.checkpoints.records import STAGE_FOLDERS
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.controls_dacbert import WINDOW
from preprocessing.rows.prepared import PreparedData
from training_dacbert.pretraining.arguments import PretrainingArguments, parse_duration
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.loop.schedule import Limits, micro_batch_size

BATCH_FLAGS = {0: "chunker_batch_size", 1: "stage1_batch_size", 2: "total_batch_size"}
OWN_FLAGS = {0: "chunker_(?!name_or_path).*", 1: "stage1_.*", 2: "total_batch_size|batch_ramp_share"}


@dataclass(frozen=True)
class Stage:
    number: int
    folder: Path
    limits: Limits
    batch_size: int  # rows in a step at the end of the ramp, over all processes
    micro_batch: int
    chunk_shares: tuple[float, ...] | None = None


def stage_folders(args: PretrainingArguments, source: ChunkSource, has_checkpoint: bool) -> dict[int, Path]:
    """The stages to run, by number. The last one ends in `output_dir` itself."""
    if not source.kind and args.stage in ("1", "all"):
        raise InputError(f"--stage {args.stage}: Crammed BERT has no submodels, so it has no stage 1")
    stage = args.stage or ("all" if source.kind and not has_checkpoint else "2")
    *earlier, last = sorted({*[0] * source.distils, *((1, 2) if stage == "all" else (int(stage),))})
    folders = {number: Path(args.output_dir, STAGE_FOLDERS[number]) for number in earlier} | {
        last: Path(args.output_dir)
    }
    for number in folders:
        if (total := getattr(args, BATCH_FLAGS[number])) % args.world_size:
            raise InputError(f"--{BATCH_FLAGS[number]} {total} cannot be split evenly over {args.world_size} processes")
    return folders


def plan_stage(
    number: int, args: PretrainingArguments, data: PreparedData, config: DacbertConfig, spent: float, folder: Path
) -> Stage:
    """The run's last stage has all that the others left of the budget."""
    is_last = folder == Path(args.output_dir)
    share = 1.0 if is_last else args.stage1_share if number else args.chunker_share
    seconds = None
    if args.budget:
        seconds = min(share * parse_duration(args.budget), parse_duration(args.budget) - spent)
        if seconds <= 0:
            raise InputError(
                f"the stages before stage {number} took {spent:.0f}s and left nothing of --budget {args.budget}. "
                f"Go on in a new folder, from their results in {args.output_dir}"
            )
    steps = {0: args.chunker_max_steps, 1: args.stage1_max_steps}.get(number)
    steps = steps or (math.ceil(share * args.max_steps) if args.max_steps else None)

    total = getattr(args, BATCH_FLAGS[number])
    micro_batch = micro_batch_size(total, args.per_device_train_batch_size, args.world_size, f"--{BATCH_FLAGS[number]}")
    rows, shares = None, None
    if number == 0:
        assert data.parsed is not None
        rows = args.chunker_epochs * len(data.parsed["train"])
    elif number == 1 and config.chunk_control == "windows":
        rows = min(len(data.train), args.stage1_max_chunks * WINDOW * len(AGREEMENT_TYPES) / data.record["row_length"])
    elif number == 1:
        rates = (
            config.chunker["chunks_per_token"] if config.chunker and not data.has_chunks else data.chunks_per_token()
        )
        rows, shares = _stage1_rows(args, data, rates)
    rows_per_round = micro_batch * args.world_size
    whole_rounds = None if rows is None else max(1, int(rows // rows_per_round)) * rows_per_round
    return Stage(number, folder, Limits(seconds, steps, whole_rounds), total, micro_batch, shares)


def _stage1_rows(
    args: PretrainingArguments, data: PreparedData, chunks_per_token: list[float]
) -> tuple[float, tuple[float, ...] | None]:
    """At most one epoch, and `stage1_max_chunks` of each type.

    It reads until the rarest type has had its chunks, and thins the others so that all four schedules end together.
    """
    per_row = [rate * data.record["row_length"] for rate in chunks_per_token]
    if not any(per_row):
        raise InputError("the parser found no chunk in the corpus, so stage 1 has nothing to learn. Is it English?")
    rows = min(len(data.train), args.stage1_max_chunks / min(filter(None, per_row)))
    shares = tuple(args.stage1_max_chunks / max(args.stage1_max_chunks, rate * rows) for rate in per_row)
    return rows, shares if min(shares) < 1 else None
