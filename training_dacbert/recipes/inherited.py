"""The flags that a run takes from its starting checkpoint, where no recipe is named."""

import logging
from pathlib import Path

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.flags.yaml_files import Flags
from training_dacbert.pretraining.arguments import ModelArguments
from training_dacbert.pretraining.models import build_config
from training_dacbert.pretraining.scaffold.stock import stock_config

from . import read_recipe

logger = logging.getLogger(__name__)

INHERITED = (
    *("total_batch_size", "stage1_batch_size", "chunker_batch_size", "per_device_train_batch_size"),
    *("learning_rate", "muon", "mlm_probability"),
)
WIDEST = {"tiny": 191, "small": 511}  # a wider model gets the paper's settings, which are the defaults

# For a pretrained encoder of another family: many small steps, at a rate that does not wipe out what it knows.
STOCK_FLAGS = {
    "total_batch_size": 16,
    "per_device_train_batch_size": 16,
    "batch_ramp_share": 0,
    "adam_epsilon": 1e-6,
    "max_grad_norm": 1,
    "max_eval_samples": 256,
    "logging_steps": 0.02,
    "eval_steps": 0.25,
    "save_steps": 0.25,
}
STOCK_RATE, STOCK_WIDTH = 1e-4, 768  # the rate falls as the width grows
STOCK_SAMPLE_WORDS = 2_000_000


def stock_flags(checkpoint: str, has_rows: bool) -> Flags:
    rate = STOCK_RATE * STOCK_WIDTH / max(stock_config(checkpoint).hidden_size, STOCK_WIDTH / 4)
    flags = STOCK_FLAGS | {"learning_rate": rate} | ({} if has_rows else {"syntax_sample_words": STOCK_SAMPLE_WORDS})
    return {name: [str(value)] for name, value in flags.items()}


def inherited_flags(checkpoint: str, output_dir: str | None) -> Flags:
    """Those that it was trained with or, if it has no record, those of the recipe nearest to its size."""
    record = RunRecord.read_if_there(Path(output_dir, RUN_RECORD)) if output_dir else None
    # A stopped run keeps what it began with, whatever has become of the checkpoint's record.
    if not record or record.finished or dict(record.flags).get("model_name_or_path") != checkpoint:
        record = RunRecord.read_if_there(Path(checkpoint, RUN_RECORD))
    if record:
        logger.info(
            f"Batch sizes, learning rate, optimiser and masking not given are those of the run of {checkpoint}."
        )
        return {name: [str(getattr(record.flags, name))] for name in INHERITED}
    width = build_config(ModelArguments(model_name_or_path=checkpoint)).hidden_size
    recipe = next((name for name, widest in WIDEST.items() if width <= widest), "paper")
    logger.info(f"Batch sizes and learning rate not given are those of the recipe {recipe}, for a width of {width}.")
    return (
        {} if recipe == "paper" else {name: value for name, value in read_recipe(recipe).items() if name in INHERITED}
    )
