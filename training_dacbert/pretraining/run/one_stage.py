"""Train one stage, from its start or from its last checkpoint, and save its result."""

import logging
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import PreTrainedModel, TrainerCallback, set_seed

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.errors import InputError, Stopped
from training_dacbert.hardware.memory import rows_that_fit
from training_dacbert.pretraining.data.model_inputs import to_device
from training_dacbert.pretraining.loop.schedule import micro_batch_size
from training_dacbert.pretraining.loop.stopping import explaining_dead_worker, explaining_failed_write
from training_dacbert.pretraining.loop.trainer import PretrainingTrainer
from training_dacbert.pretraining.stages.stage import Stage

from .folder import RunFolder, describe_checkpoint

logger = logging.getLogger(__name__)

SPARE_ROWS = 1.1  # a trial takes that many times the rows, since other batches have more chunks


def run_stage(stage: Stage, run: RunFolder, record: RunRecord) -> RunRecord:
    """Return the record with the stage's part added."""
    args = stage.args
    set_seed(args.seed)  # a stage starts from the same weights whether or not this process ran the one before
    model = stage.build_model()
    size = micro_batch_size(stage.batch_size, _most_rows(stage, model), args.world_size, f"--{stage.batch_flag}")
    limits = stage.limits(record.seconds, size * args.world_size)
    with args.main_process_first(local=False):
        if args.should_save:
            run.tidy(stage.number, record)
    checkpoint = run.checkpoint_to_resume(stage.number)
    logger.info(
        f"Stage {stage.number}: {model.num_parameters():,} parameters on {args.world_size} x {args.device.type}, "
        f"up to {stage.batch_size} rows a step in micro-batches of {size}"
        + (f", from {checkpoint}." if checkpoint else ".")
    )
    trainer = PretrainingTrainer(stage, model, size, limits)
    clock = trainer.clock

    def record_so_far() -> RunRecord:
        stages = record.stages | {stage.number: trainer.stage_record()}
        return record.model_copy(update={"stages": stages, "finished": clock.share >= 1 and stage.folder == run.path})

    class DescribeCheckpoints(TrainerCallback):
        def on_save(self, *_: Any, **__: Any) -> None:
            if args.should_save:
                with explaining_failed_write(run.path):
                    describe_checkpoint(stage.folder / f"checkpoint-{clock.steps}", record_so_far(), with_curves=False)

    trainer.add_callback(DescribeCheckpoints)
    with clock.request, explaining_dead_worker():
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        record = record_so_far()
        if clock.share >= 1:
            stage.finish(model, record.last_stage.validation)
            with explaining_failed_write(run.path):
                trainer.save_model()
                if args.should_save:
                    describe_checkpoint(stage.folder, record, with_curves=True)
                    if not record.finished:
                        record.write(run.path / RUN_RECORD)
        signal = max(gather_object([clock.request.signal]))  # also keeps the others until the result is saved
    if signal and not record.finished:
        PartialState().destroy_process_group()  # its threads could abort the exit, and Slurm's script reads the status
        raise Stopped(
            f"stopped and saved at step {clock.steps:,} of stage {stage.number}. The same command goes on", signal
        )
    return record


def _most_rows(stage: Stage, model: PreTrainedModel) -> int:
    """That every process's GPU has room for at once."""
    args = stage.args
    wanted = min(args.per_device_train_batch_size, stage.batch_size // args.world_size)
    if args.device.type != "cuda":
        return wanted
    if args.gradient_checkpointing:
        model.gradient_checkpointing_enable()

    def loss_of(rows: int) -> torch.Tensor:
        (batch,) = stage.completed([stage.training_batches(round(SPARE_ROWS * rows))[0]])
        with torch.autocast("cuda", args.compute_dtype, enabled=args.compute_dtype != torch.float32):
            return model(**to_device(stage.inputs(batch, model.config), args.device)).loss

    rows = min(gather_object([rows_that_fit(model.to(args.device).train(), loss_of, wanted)]))
    if not rows:
        raise InputError("the model and its optimiser do not fit the GPU's free memory, even with one row at a time")
    if rows < wanted:
        logger.warning(f"{wanted} rows at once do not fit the GPU, so it takes {rows}. The ramp's steps follow that.")
    return rows
