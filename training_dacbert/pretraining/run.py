"""A pretraining run from start to end: check, plan, prepare, run each stage, record."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from tqdm import tqdm
from transformers import PreTrainedConfig, TrainerCallback, set_seed

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunFlags, RunRecord
from base_dacbert.cpu_products import quickest_attention
from base_dacbert.encoder import Encoder, is_pretrained_by_us, is_stock, reads_chunks
from base_dacbert.errors import InputError, Stopped, StoppedAtTheEnd
from base_dacbert.files.disk import check_room, check_writable
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.launcher import join_processes
from base_dacbert.settings import Flags, warn_of_unused
from model_cards.curves import LEAK_NOTE, loss_name
from model_cards.publish import Shareable, push
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.arguments import DataArguments
from preprocessing.rows.estimate import estimate
from preprocessing.rows.prepare import prepare
from preprocessing.rows.prepared import PreparedData
from training_dacbert.hardware import describe_machine, is_worth_releasing, release_memory

from .arguments import ModelArguments, Settings
from .budget import Pace, fit_schedule, measure_pace
from .chunker import ChunkSource
from .folder import RunFolder
from .models import build_config, check_attention, check_foreign_checkpoint, fit_to_data, load_start
from .plan import Plan, make_plan
from .rows import estimate_data, in_terms_of, load_data
from .scaffold import KeptHeads
from .schedule import group_of_hosts
from .settings import preparing_settings
from .stages import STAGES, Job, Stage, Watch, long_factor, stages_of
from .stopping import RESUMES, StopRequest, explaining_dead_worker, explaining_failed_write
from .trainer import PretrainingTrainer, describe_scores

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
    _check_flags(settings, config, source, kinds)
    run = RunFolder(settings, [kind.number for kind in kinds])
    run.unfinished_record()  # a folder that is in the way is refused before the data is read
    if start := Encoder.open(checkpoint, any_stage=True) if checkpoint else None:  # and so are damaged weights
        load_start(start)
    foreseen = estimate_data(settings, source)
    longest_row = long_factor(settings, foreseen.row_length) * foreseen.row_length
    if start and re.search("Classification|QuestionAnswering|MultipleChoice|Roles", start.architecture):
        logger.warning(f"{checkpoint} is fine-tuned. The head for its task is left out, so fine-tune the result again.")
    if start and not is_pretrained_by_us(config):
        check_foreign_checkpoint(start, foreseen.row_length, longest_row)
    check_writable(run.path)
    hosts = group_of_hosts(args)
    plan = make_plan(settings, source, config, kinds, run, foreseen)
    if args.dry_run:
        return None
    repo = args.repo(run.path) if args.push_to_hub and args.should_save else None
    if repo:
        repo.log_in(args.license)

    with OutputFolder(run.path).locked(args.should_save):
        started = time.monotonic()
        data = load_data(settings, source)
        logger.info(data.report())
        fit_to_data(config, data, longest_row, is_new=not checkpoint)
        if data.has_chunks:
            logger.info(LEAK_NOTE)
        if repo:
            repo.create()
        job = Job(settings, source, config, data, run.stage_folders, hosts=hosts, watch=watch)
        record = _open_record(run, job, time.monotonic() - started)
        job = replace(job, stretch_rows=record.stretch_rows)
        with StopRequest() as request:
            for kind in (kind for kind in kinds if kind.number not in record.stages):
                pace = plan.paces.get(kind.number) or measure_pace(kind(job.trial()))
                record = _run_stage(kind(job), pace, run, record, request, callbacks)
                if is_worth_releasing(pace.parameters, args.device):
                    release_memory()
    _summarise(record, run.path)
    if repo:
        push(Shareable.find(run.path), repo, args)
    if request.signal:
        raise StoppedAtTheEnd(f"stopped after the run in {run.path} had finished", request.signal)
    return record


def prepare_ahead(flags: Flags) -> PreparedData | None:
    """Prepare the rows that a run with the same flags will read. A dry run gives none."""
    args, data_args = preparing_settings(flags)
    of_model = {field.name for field in fields(ModelArguments)}
    model = ModelArguments(**{name: value for name, value in asdict(args).items() if name in of_model})
    config, with_trees = build_config(model), args.syntax_loss > 0
    given = [name for name, value in flags.items() if value is not None]
    # A model that reads no chunks may still take a chunker's vocabulary.
    source = ChunkSource.choose(model, config, stage=None) if reads_chunks(config) else ChunkSource(None)
    if checkpoint := model.model_name_or_path or model.chunker_name_or_path:
        warn_of_unused(given, "vocab_size", f"with {checkpoint}, which brings its own vocabulary")
        data_args = in_terms_of(checkpoint, replace(data_args, vocab_size=DataArguments.vocab_size))
    if source.to_parse != "sample":
        warn_of_unused(given, "chunker_sample_words", "where no chunker is distilled")
    _warn_of_unused_parsing(given, source, with_trees)
    foreseen = estimate(data_args, source.to_parse, args.output_dir, with_trees, warns=args.dry_run)
    plan = Plan(lines=foreseen.lines())
    if foreseen.memory:
        plan.add_memory(torch.device("cpu"), 0, foreseen.memory)
    if join_processes()[0] == 0:
        plan.show(foreseen.disk)
    else:
        check_room(foreseen.disk)
    if args.dry_run:
        return None
    data = prepare(data_args, source.to_parse, args.output_dir, with_trees)
    logger.info(f"{data.report()}\nThe prepared data is in {data.folder}")
    return data


def _check_flags(settings: Settings, config: PreTrainedConfig, source: ChunkSource, kinds: list[type[Stage]]) -> None:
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
        warn_of_unused(given, "share_embeddings", "on a model without submodels")
    if settings.model.architecture == "modernbert":
        warn_of_unused(given, "num_submodel_layers", "on ModernBERT, whose depth is --num_hidden_layers")
    if not ((checkpoint := settings.model.model_name_or_path) and is_stock(config)):
        warn_of_unused(given, "keep_vectors", "on a new model, a DACBERT or a Crammed BERT")
    if not args.long_seq_length:
        warn_of_unused(given, "long_share", "without --long_seq_length")
    _warn_of_unused_parsing(
        [flag for flag in given if flag != "parser" or not args.prepared_dir], source, settings.needs_trees
    )
    if settings.objectives and kinds[-1].number != 2:
        raise InputError(f"objectives train the encoder, which --stage {args.stage} does not")
    if checkpoint:
        for name in KeptHeads.of(checkpoint).flags.get("objectives", []):
            if name not in flags["objectives"]:
                logger.warning(f"{checkpoint} was trained with the objective {name}. To keep it, pass it from Python.")


def _warn_of_unused_parsing(given: list[str], source: ChunkSource, with_trees: bool) -> None:
    if not with_trees:
        warn_of_unused(given, "syntax_(share|sample_words)", "without --syntax_loss")
    if not with_trees and source.to_parse == "nothing":
        warn_of_unused(given, "parser", "where nothing is parsed")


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
            logger.info(f"Resuming the run in {run.path}")
            if args.should_save:
                run.resume(record)
            return record
        record = RunRecord(
            finished=False,
            recipe=public_name(settings.recipe),
            started_from=public_name(settings.model.model_name_or_path),
            flags=RunFlags(**settings.as_json()),
            given=settings.given,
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


def _run_stage(
    stage: Stage,
    pace: Pace,
    run: RunFolder,
    record: RunRecord,
    request: StopRequest,
    callbacks: Sequence[TrainerCallback],
) -> RunRecord:
    """Return the record with the stage's part added."""
    args = stage.args
    with args.main_process_first(local=False):
        if args.should_save:
            run.tidy(stage.number, record)
    checkpoint = run.checkpoint_to_resume(stage.number)
    schedule, *_ = fit_schedule(stage, pace, record.seconds, run.stage_so_far(stage.number))  # the plan has warned
    set_seed(args.seed)  # a stage starts from the same weights whether or not this process ran the one before
    model = stage.build_model()
    logger.info(
        f"{stage.title}: {model.num_parameters():,} parameters on {args.world_size} x {args.device.type}, "
        f"up to {stage.batch_size} rows a step in micro-batches of {schedule.micro_batch}"
        + (f", from {checkpoint}." if checkpoint else ".")
    )
    trainer = PretrainingTrainer(stage, model, schedule, request)
    trainer.args.save_total_limit = None  # `Trainer` would also delete what a user put there, or named alike
    clock = trainer.clock

    def record_so_far() -> RunRecord:
        stages = record.stages | {stage.number: trainer.stage_record()}
        return record.model_copy(update={"stages": stages, "finished": clock.share >= 1 and stage.folder == run.path})

    class Saving(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if clock.is_at_milestone and args.should_save:
                with explaining_failed_write(run.path), run.saving_milestone(stage.number, clock.steps) as folder:
                    stage.save(model, folder)
                    stage.save_heads(model, folder, is_result=True)

        def on_save(self, *_: Any, **__: Any) -> None:
            if args.should_save:
                with explaining_failed_write(run.path):
                    run.complete_checkpoint(stage.number, clock.steps, record_so_far())

    for callback in (Saving, *callbacks):
        trainer.add_callback(callback)
    with explaining_dead_worker():
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        record = record_so_far()
        if clock.share >= 1:
            stage.finish(model, record.last_stage.validation)
            with explaining_failed_write(run.path), run.saving_result(stage.number, record) as place:
                trainer.save_model(str(place))
    request.signal = max(gather_object([request.signal]))  # also keeps the others until the result is saved
    if request.signal and not record.finished:
        raise Stopped(f"stopped and saved at step {clock.steps:,} of {stage.title.lower()}. {RESUMES}", request.signal)
    return record


def _summarise(record: RunRecord, folder: Path) -> None:
    for number, stage in record.stages.items():
        logger.info(
            (f"Stage {number}" if record.chunk_source else "The model")
            + f" saw {stage.tokens:,} tokens ({stage.epochs:,.2f} epochs) in "
            f"{tqdm.format_interval(stage.seconds)}. "
            f"Validation {describe_scores(stage.validation, loss_name(record.chunk_source, stage.predicts_tokens))}"
        )
    if record.chunk_source == "spacy":
        logger.info(LEAK_NOTE)
    if record.has_parsed:
        parsing = tqdm.format_interval(record.data.parsing_core_seconds)
        logger.info(f"Parsing, which is outside the budget, took {parsing} of one core's time.")
    logger.info(f"The checkpoint, its record and its curves are in {folder}")
