"""Whether a command goes on with a stored run: every flag must be the same, but for those listed here."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from base_dacbert.checkpoints.run_record import RunFlags
from preprocessing.arguments import DataArguments, ReadingFlags

from .arguments import Settings, parse_duration

_MAY_CHANGE = (
    # Where the text is. Its fingerprint is compared once it has been read.
    r"recipe|prepared_dir|(train|validation)_file|dataset_.*|streaming|tokenizer_name|parser|cache_dir",
    *(field.name for field in fields(ReadingFlags)),
    # How the machine is used.
    r"per_device_.*|bf16|fp16|tf32|optim|attn_implementation|torch_.*|(gradient|activation)_checkpointing.*|use_cpu",
    r"full_determinism|local_rank|ddp_.*|dataloader_.*|preprocessing_num_workers",
    # What is logged, saved and uploaded.
    r"log(ging)?_.*|eval_.*|save_.*|disable_tqdm|report_to|run_name|project|trackio_.*|push_to_hub|hub_.*|license|base_model",
    r"output_dir|overwrite_output_dir|resume_from_checkpoint|dry_run|probe_treebank|milestones",
)


def changed_flags(stored: RunFlags, settings: Settings) -> dict[str, Any]:
    """With their stored values. A flag that the stored run did not have yet counts as having been at its default."""
    before, now = settings.defaults() | stored.model_dump(), settings.as_json()
    free = {name for name in now if re.fullmatch("|".join(_MAY_CHANGE), name)}
    free |= set(settings.training.refused_flags())  # their defaults may change with transformers
    if stored.prepared_dir or settings.training.prepared_dir:
        free |= {field.name for field in fields(DataArguments)}
    return {name: before[name] for name in now if name not in free and before[name] != now[name]}


def difference_in_flags(stored: RunFlags, settings: Settings) -> str | None:
    changed = changed_flags(stored, settings).items()
    return next((f"--{name} {value}, not {settings.as_json()[name]}" for name, value in changed), None)


def gets_more_budget(stored: RunFlags, settings: Settings) -> bool:
    """Whether nothing differs but a limit that has grown. With --overwrite_output_dir, that starts a new run."""
    changed, args = changed_flags(stored, settings), settings.training
    if not changed or changed.keys() - {"budget", "max_steps"} or args.overwrite_output_dir:
        return False
    sizes: dict[str, Callable[[Any], float]] = {"budget": parse_duration, "max_steps": int}
    limits = ((sizes[name], before, getattr(args, name)) for name, before in changed.items())
    return all(before and now and size(before) < size(now) for size, before, now in limits)
