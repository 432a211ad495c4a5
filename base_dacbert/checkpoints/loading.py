"""Open a user's model with one clear line if that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import HFValidationError

from base_dacbert.errors import InputError, first_line


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub client and each model class raise their own
        reason = first_line(error)
        if isinstance(error, OSError | HFValidationError) and not Path(name).exists():
            reason = f"there is no such folder, and the Hub did not give it ({reason})"
        elif Path(name).is_dir() and not Path(name, "config.json").exists():
            reason = "no config.json"
        raise InputError(f"cannot use the model {name}: {reason}") from error


@contextmanager
def loading_model(name: str) -> Iterator[None]:
    """Also holds back transformers' report on the head's weights, which we leave out or make anew on purpose."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with explaining_failure(name):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_whole(kind: Any, name: str, **options: Any) -> Any:
    """`from_pretrained`, from safetensors only, and refusing an encoder that transformers would fill in at random."""
    model, report = kind.from_pretrained(name, use_safetensors=True, output_loading_info=True, **options)
    absent = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    # A pooler is part of the head, and masked language models have none.
    if lost := [key for key in absent if key.startswith(prefix) and "pooler" not in key]:
        raise ValueError(f"it lacks {len(lost)} of the encoder's weights, such as {min(lost)}")
    return model
