"""A pretraining run from start to end: check, prepare, run each stage, record."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from tqdm import tqdm
from transformers import PreTrainedModel, TrainerCallback, set_seed

from base_dacbert.errors import InputError, Stopped
from base_dacbert.files.locking import only_run_in
from base_dacbert.flags.checks import warn_of_unused
from model_cards.curves import LEAK_NOTE, loss_name
from model_cards.upload.publish import push
from model_cards.upload.shareable import Shareable
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.arguments import DataArguments
from preprocessing.rows.prepared import PreparedData
from training_dacbert.hardware.cpu_products import quickest_attention
from training_dacbert.hardware.machine import describe_machine
from training_dacbert.hardware.memory import rows_that_fit
from training_dacbert.pretraining.arguments import ModelArguments, PretrainingArguments
from training_dacbert.pretraining.chunk_source import ChunkSource, new_chunker, warn_if_poor
from training_dacbert.pretraining.data.loading import load_data
from training_dacbert.pretraining.loop.progress import describe_scores
from training_dacbert.pretraining.loop.stopping import explaining_dead_worker, explaining_failed_write
from training_dacbert.pretraining.loop.trainer import PretrainingTrainer
from training_dacbert.pretraining.models import build_config, build_model, check_attention, load_stored
from training_dacbert.pretraining.stages.stage import BATCH_FLAGS, OWN_FLAGS, Stage, plan_stage, stage_folders

from .folder import RunFolder, describe_checkpoint, write_record
from .resume_check import describe_flags

logger = logging.getLogger(__name__)


def pretrain(
    model_args: ModelArguments,
    data_args: DataArguments,
    args: PretrainingArguments,
    recipe: str | None,
    given: Sequence[str],
) -> dict[str, Any]:
    """Run the stages that are not yet done in `args.output_dir`, and return the run's record.

    `given` names the flags that the user set, beside the recipe's.
    """
    config, checkpoint = build_config(model_args), model_args.model_name_or_path
    check_attention(model_args, args)
    model_args.attn_implementation = model_args.attn_implementation or quickest_attention(args)
    source = ChunkSource.choose(model_args, config, args.stage)
    folders = stage_folders(args, source, has_checkpoint=bool(checkpoint))
    for number in OWN_FLAGS.keys() - folders.keys():
        warn_of_unused(given, OWN_FLAGS[number], f"in a run without stage {number}")
    if list(folders) == [0]:
        warn_of_unused(given, "learning_rate|muon", "on the chunker")
    if not source.kind:
        warn_of_unused(given, "share_embeddings", "on Crammed BERT")
    if not (source.kind == "spacy" or source.distils or args.prepared_dir):
        warn_of_unused(given, "parser", "in a run that parses nothing")
    run = RunFolder(folders, {"recipe": recipe} | describe_flags(model_args, data_args, args))
    run.unfinished_record()  # a folder that is in the way is refused before the data is read
    if checkpoint:  # and so are damaged weights
        load_stored(checkpoint, config.stage)
    repo = args.repo(run.path) if args.push_to_hub and args.should_save else None
    if repo:
        repo.log_in(args.license)

    with only_run_in(run.path, args.should_save):
        started = time.monotonic()
        data = load_data(data_args, args.prepared_dir, checkpoint, source)
        logger.info(data.report())
        if checkpoint:
            config.max_position_embeddings = max(config.max_position_embeddings, data.record["row_length"])
        else:
            config.vocab_size, config.pad_token_id = len(data.tokenizer), data.tokenizer.pad_token_id
            config.max_position_embeddings = data.record["row_length"]
        if source.distils:
            config.chunker = new_chunker(data)
        if data.has_chunks:
            logger.info(LEAK_NOTE)
        if repo:
            repo.create()
        record = _open_record(run, data, source, args, time.monotonic() - started)

        for number, folder in folders.items():
            if str(number) in record["stages"]:
                continue
            set_seed(args.seed)  # a stage starts from the same weights whether or not this process ran the one before
            chunker = str(folders[0]) if number and source.distils else source.chunker
            model = build_model(number, config, model_args, folders.get(1) if number == 2 else None, chunker)
            spent = sum(stage["seconds"] for stage in record["stages"].values())
            stage = plan_stage(number, _fitted(args, model, number, data), data, model.config, spent, folder)
            with args.main_process_first(local=False):
                if args.should_save:
                    run.tidy(number, record)
            record = _train(model, args, data, stage, record, run.checkpoint_to_resume(number), run.path)
    _summarise(record, run.path)
    if repo:
        push(Shareable.find(run.path), repo, args)
    return record


def _open_record(
    run: RunFolder, data: PreparedData, source: ChunkSource, args: PretrainingArguments, seconds: float
) -> dict[str, Any]:
    """The record of the unfinished run in the folder, or else a new one in its place."""
    with args.main_process_first(local=False):
        record = run.unfinished_record()
        if record and record["data"]["fingerprint"] != data.record["fingerprint"]:
            run.give_up("other text, or text prepared with other settings")
        elif record and record["chunker_weights"] != source.fingerprint:
            run.give_up(f"another chunker than the one that is now in {source.chunker}")
        elif record:
            before = (record["flags"]["per_device_train_batch_size"], record["hardware"]["processes"])
            if before != (args.per_device_train_batch_size, args.world_size):
                logger.warning("The micro-batch or the number of processes has changed, so the ramp's steps will too.")
            logger.info(f"Going on with the unfinished run in {run.path}")
            return record
        record = {
            "finished": False,
            "recipe": public_name(run.flags["recipe"]),
            "started_from": public_name(run.flags["model_name_or_path"]),
            "flags": run.flags,
            **describe_machine(args),
            "data": data.record,
            "chunk_source": source.kind,
            "chunker_weights": source.fingerprint,
            "preparation_seconds": seconds,
            "planned_stages": list(run.stage_folders),
            "stages": {},
        }
        if args.should_save:
            run.clear()
            write_record(run.path, record)
    return record


def _fitted(args: PretrainingArguments, model: PreTrainedModel, stage: int, data: PreparedData) -> PretrainingArguments:
    """With a micro-batch that every process's GPU has room for."""
    if args.device.type != "cuda":
        return args
    if args.gradient_checkpointing:
        model.gradient_checkpointing_enable()
    wanted = min(args.per_device_train_batch_size, getattr(args, BATCH_FLAGS[stage]) // args.world_size)
    shape = (wanted, data.record["row_length"])
    rows = min(
        gather_object([rows_that_fit(model.to(args.device), stage, *shape, args.mlm_probability, args.compute_dtype)])
    )
    if not rows:
        raise InputError("the model and its optimiser do not fit the GPU's free memory, even with one row at a time")
    if rows < wanted:
        logger.warning(f"{wanted} rows at once do not fit the GPU, so it takes {rows}. The ramp's steps follow that.")
    return args.for_trainer(per_device_train_batch_size=rows)


def _train(
    model: PreTrainedModel,
    args: PretrainingArguments,
    data: PreparedData,
    stage: Stage,
    record: dict[str, Any],
    checkpoint: Path | None,
    run_folder: Path,
) -> dict[str, Any]:
    """Run a stage, save its result, and return the record with its part added."""
    logger.info(
        f"Stage {stage.number}: {model.num_parameters():,} parameters on {args.world_size} x {args.device.type}, "
        f"up to {stage.batch_size} rows a step in micro-batches of {stage.micro_batch}"
        + (f", from {checkpoint}." if checkpoint else ".")
    )
    trainer = PretrainingTrainer(model, args, data, stage)
    clock = trainer.clock

    def record_so_far() -> dict[str, Any]:
        return record | {"stages": record["stages"] | {str(stage.number): trainer.stage_record()}}

    class DescribeCheckpoints(TrainerCallback):
        def on_save(self, *_: Any, **__: Any) -> None:
            if args.should_save:
                with explaining_failed_write(run_folder):
                    describe_checkpoint(stage.folder / f"checkpoint-{clock.steps}", record_so_far(), with_curves=False)

    trainer.add_callback(DescribeCheckpoints)
    with clock.request, explaining_dead_worker():
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        record = record_so_far() | {"finished": clock.share >= 1 and stage.folder == run_folder}
        if clock.share >= 1:
            _save_result(trainer, record, run_folder)
        signal = max(gather_object([clock.request.signal]))  # also keeps the others until the result is saved
    if signal and not record["finished"]:
        PartialState().destroy_process_group()  # its threads could abort the exit, and Slurm's script reads the status
        raise Stopped(
            f"stopped and saved at step {clock.steps:,} of stage {stage.number}. The same command goes on", signal
        )
    return record


def _save_result(trainer: PretrainingTrainer, record: dict[str, Any], run_folder: Path) -> None:
    if trainer.stage.number == 0:
        scores = record["stages"]["0"]["validation"]
        f1 = {name.removeprefix("f1_"): value for name, value in scores.items() if name.startswith("f1_")}
        trainer.config.chunker["f1"] = {"all": scores["f1"], **f1}
        warn_if_poor(trainer.config)
    with explaining_failed_write(run_folder):
        trainer.save_model()
        if trainer.args.should_save:
            describe_checkpoint(trainer.stage.folder, record, with_curves=True)
            if not record["finished"]:
                write_record(run_folder, record)


def _summarise(record: dict[str, Any], folder: Path) -> None:
    for number, stage in record["stages"].items():
        logger.info(
            f"Stage {number} saw {stage['tokens']:,} tokens in {tqdm.format_interval(stage['seconds'])}. "
            f"Validation {describe_scores(stage['validation'], loss_name(record['chunk_source'], int(number)))}"
        )
    if record["chunk_source"] == "spacy":
        logger.info(LEAK_NOTE)
    if record["chunk_source"] == "spacy" or "0" in record["stages"]:
        parsing = tqdm.format_interval(record["data"]["parsing_core_seconds"])
        logger.info(f"Parsing, which is outside the budget, took {parsing} of one core's time.")
    logger.info(f"The checkpoint, its record and its curves are in {folder}")
