"""Train one stage, from its start or from its last checkpoint, and save its result."""

import logging
from collections.abc import Sequence
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback, set_seed

from base_dacbert.checkpoints.run_record import RunRecord
from base_dacbert.errors import Stopped
from training_dacbert.pretraining.loop.stopping import (
    RESUMES,
    StopRequest,
    explaining_dead_worker,
    explaining_failed_write,
)
from training_dacbert.pretraining.loop.trainer import PretrainingTrainer
from training_dacbert.pretraining.plan.budget import fit_schedule
from training_dacbert.pretraining.plan.pace import Pace
from training_dacbert.pretraining.stages.stage import Stage

from .folder import RunFolder

logger = logging.getLogger(__name__)


def run_stage(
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
    schedule, _ = fit_schedule(
        stage, pace, record.seconds, run.stage_so_far(stage.number)
    )  # the plan gave the warnings
    set_seed(args.seed)  # a stage starts from the same weights whether or not this process ran the one before
    model = stage.build_model()
    logger.info(
        f"Stage {stage.number}: {model.num_parameters():,} parameters on {args.world_size} x {args.device.type}, "
        f"up to {stage.batch_size} rows a step in micro-batches of {schedule.micro_batch}"
        + (f", from {checkpoint}." if checkpoint else ".")
    )
    trainer = PretrainingTrainer(stage, model, schedule, request)
    trainer.args.save_total_limit = None  # `Trainer` would also delete what a user put there, or named alike
    clock = trainer.clock

    def record_so_far() -> RunRecord:
        stages = record.stages | {stage.number: trainer.stage_record()}
        return record.model_copy(update={"stages": stages, "finished": clock.share >= 1 and stage.folder == run.path})

    class DescribeCheckpoints(TrainerCallback):
        def on_save(self, *_: Any, **__: Any) -> None:
            if args.should_save:
                with explaining_failed_write(run.path):
                    run.complete_checkpoint(stage.number, clock.steps, record_so_far())

    for callback in (DescribeCheckpoints, *callbacks):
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
        raise Stopped(f"stopped and saved at step {clock.steps:,} of stage {stage.number}. {RESUMES}", request.signal)
    return record
