"""A pretraining run from start to end: check, plan, prepare, run each stage, record."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm
from transformers import TrainerCallback

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunFlags, RunRecord
from base_dacbert.errors import InputError, StoppedAtTheEnd
from base_dacbert.files.disk import check_writable
from base_dacbert.files.locking import only_run_in
from base_dacbert.flags.checks import warn_of_unused
from model_cards.curves import LEAK_NOTE, loss_name
from model_cards.upload.publish import push
from model_cards.upload.shareable import Shareable
from modeling_dacbert import DacbertConfig
from modeling_dacbert.remote_code_dacbert import public_name
from training_dacbert.hardware.cpu_products import quickest_attention
from training_dacbert.hardware.machine import describe_machine
from training_dacbert.hardware.memory import is_worth_releasing, release_memory
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.loading import estimate_data, load_data
from training_dacbert.pretraining.loop.progress import describe_scores
from training_dacbert.pretraining.loop.stopping import StopRequest
from training_dacbert.pretraining.models import (
    build_config,
    check_attention,
    check_stock_checkpoint,
    fit_to_data,
    load_stored,
)
from training_dacbert.pretraining.plan.pace import measure_pace
from training_dacbert.pretraining.plan.plan import make_plan
from training_dacbert.pretraining.schedule import group_of_hosts
from training_dacbert.pretraining.stages import STAGES, stages_of
from training_dacbert.pretraining.stages.stage import Job, Stage, Watch

from .folder import RunFolder
from .one_stage import run_stage

logger = logging.getLogger(__name__)


def pretrain(
    settings: Settings, callbacks: Sequence[TrainerCallback] = (), watch: Watch | None = None
) -> RunRecord | None:
    """Run the stages that are not yet done in `--output_dir`. A dry run has no record."""
    model_args, args, checkpoint = settings.model, settings.training, settings.model.model_name_or_path
    config = build_config(model_args)
    check_attention(model_args, args)
    model_args.attn_implementation = model_args.attn_implementation or quickest_attention(args)
    source = ChunkSource.choose(model_args, config, args.stage)
    kinds = stages_of(settings, source)
    _check_flags(settings, source, kinds)
    run = RunFolder(settings, [kind.number for kind in kinds])
    run.unfinished_record()  # a folder that is in the way is refused before the data is read
    if checkpoint and isinstance(config, DacbertConfig):  # and so are damaged weights
        load_stored(checkpoint)
    with_trees = any(kind.needs_trees(settings) for kind in kinds)
    estimate = estimate_data(settings, source, with_trees)
    if checkpoint and not isinstance(config, DacbertConfig):
        check_stock_checkpoint(checkpoint, config, estimate.row_length)
    check_writable(run.path)
    hosts = group_of_hosts(args)
    plan = make_plan(settings, source, config, kinds, run, estimate)
    if args.dry_run:
        return None
    repo = args.repo(run.path) if args.push_to_hub and args.should_save else None
    if repo:
        repo.log_in(args.license)

    with only_run_in(run.path, args.should_save):
        started = time.monotonic()
        data = load_data(settings, source, with_trees)
        logger.info(data.report())
        fit_to_data(config, data, is_new=not checkpoint)
        if data.has_chunks:
            logger.info(LEAK_NOTE)
        if repo:
            repo.create()
        job = Job(settings, source, config, data, run.stage_folders, hosts=hosts, watch=watch)
        record = _open_record(run, job, time.monotonic() - started)
        job = replace(job, stretch_rows=record.stretch_rows)
        with StopRequest() as request:
            for kind in (kind for kind in kinds if kind.number not in record.stages):
                pace = plan.paces.get(kind.number) or measure_pace(kind(job))
                record = run_stage(kind(job), pace, run, record, request, callbacks)
                if is_worth_releasing(pace.parameters, args.device):
                    release_memory()
    _summarise(record, run.path)
    if repo:
        push(Shareable.find(run.path), repo, args)
    if request.signal:
        raise StoppedAtTheEnd(f"stopped after the run in {run.path} had finished", request.signal)
    return record


def _check_flags(settings: Settings, source: ChunkSource, kinds: list[type[Stage]]) -> None:
    args, flags, given = settings.training, settings.as_json(), settings.given
    for kind in kinds:
        if (total := flags[kind.batch_flag]) % args.world_size:
            raise InputError(f"--{kind.batch_flag} {total} cannot be split evenly over {args.world_size} processes")
    has_own_limit = args.stage == "0" or (args.stage == "1" and flags["stage1_max_steps"])
    if not (args.budget or args.max_steps or has_own_limit):
        raise InputError("say how long to train, with --budget, --max_steps or a --recipe")
    unused = [flag for flag in given if not any(re.fullmatch(kind.uses, flag) for kind in kinds)]
    warn_of_unused(unused, "|".join(kind.uses for kind in STAGES), "on the stages of this run")
    if not source.kind:
        warn_of_unused(given, "share_embeddings", "on Crammed BERT")
    if not any(kind.needs_trees(settings) for kind in kinds):
        warn_of_unused(given, "syntax_(share|sample_words)", "without --syntax_loss")
    if source.to_parse == "nothing" and not args.prepared_dir and not flags["syntax_loss"]:
        warn_of_unused(given, "parser", "in a run that parses nothing")


def _open_record(run: RunFolder, job: Job, seconds: float) -> RunRecord:
    """The record of the unfinished run in the folder, or else a new one in its place."""
    settings, args, source = job.settings, job.settings.training, job.source
    with args.main_process_first(local=False):
        record = run.unfinished_record()
        if record and record.data.fingerprint != job.data.record.fingerprint:
            run.give_up("other text, or text prepared with other settings")
        elif record and record.chunker_weights != source.fingerprint:
            run.give_up(f"another chunker than the one that is now in {source.chunker}")
        elif record:
            before = (record.flags.per_device_train_batch_size, record.hardware.processes)
            if before != (args.per_device_train_batch_size, args.world_size):
                logger.warning("The micro-batch or the number of processes has changed, so the ramp's steps will too.")
            logger.info(f"Resuming the unfinished run in {run.path}")
            return record
        record = RunRecord(
            finished=False,
            recipe=public_name(settings.recipe),
            started_from=public_name(settings.model.model_name_or_path),
            flags=RunFlags(**settings.as_json()),
            **describe_machine(args),
            data=job.data.record,
            chunk_source=source.kind,
            chunker_weights=source.fingerprint,
            preparation_seconds=seconds,
            planned_stages=list(run.stage_folders),
            stages={},
            stretch_rows=job.stretch_rows,
        )
        if args.should_save:
            run.clear()
            record.write(run.path / RUN_RECORD)
    return record


def _summarise(record: RunRecord, folder: Path) -> None:
    for number, stage in record.stages.items():
        logger.info(
            f"Stage {number} saw {stage.tokens:,} tokens ({stage.epochs:,.2f} epochs) in "
            f"{tqdm.format_interval(stage.seconds)}. "
            f"Validation {describe_scores(stage.validation, loss_name(record.chunk_source, stage.predicts_tokens))}"
        )
    if record.chunk_source == "spacy":
        logger.info(LEAK_NOTE)
    if record.has_parsed:
        parsing = tqdm.format_interval(record.data.parsing_core_seconds)
        logger.info(f"Parsing, which is outside the budget, took {parsing} of one core's time.")
    logger.info(f"The checkpoint, its record and its curves are in {folder}")
