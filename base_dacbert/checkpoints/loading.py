# FORWARDER: use base_dacbert.encoder.Encoder
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import HFValidationError, HTTPError, StrictDataclassError
from safetensors import SafetensorError

from base_dacbert.errors import InputError, first_line
from base_dacbert.files.saved_files import read_list
from base_dacbert.files.storage import remembered_checksum

# A file that is absent or damaged, a Hub out of reach, a config that fails its checks, and a model's missing package.
_OF_BAD_INPUT = (OSError, ValueError, SafetensorError, HTTPError, StrictDataclassError, ImportError)
_READERS = ("transformers.", "huggingface_hub.", "torch")


@contextmanager
def loading_model(name: str) -> Iterator[None]:
    """Also holds back transformers' report on the head's weights, which we leave out or make anew on purpose."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        # transformers meets nonsense in a file with whichever error comes first, such as a KeyError.
        if not isinstance(error, _OF_BAD_INPUT) and not frame.f_globals["__name__"].startswith(_READERS):
            raise
        reason = first_line(error)
        if isinstance(error, OSError | HFValidationError) and not Path(name).exists():
            reason = f"there is no such folder, and the Hub did not give it ({reason})"
        elif Path(name).is_dir() and not Path(name, "config.json").exists():
            reason = "no config.json"
        raise InputError(f"cannot use the model {name}: {reason}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_whole(kind: Any, name: str, **options: Any) -> Any:
    """`from_pretrained`, from safetensors only, and refusing an encoder that transformers would fill in at random."""
    return load_noting_new(kind, name, **options)[0]


def load_noting_new(kind: Any, name: str, **options: Any) -> tuple[Any, set[str]]:
    """As `load_whole`, with the names of the head's weights that the checkpoint lacks."""
    if Path(name).is_dir() and (saved := read_list(Path(name))):
        for path, value in saved.present(Path(name)).items():
            if path.suffix == ".safetensors" and (now := remembered_checksum(path)) != value:
                _warn_once_of_change(path, now)
    lenient = options | {"ignore_mismatched_sizes": True}  # transformers' own refusal points to a report we hold back
    model, report = kind.from_pretrained(name, use_safetensors=True, output_loading_info=True, **lenient)
    misfits = [key for key, *_ in report["mismatched_keys"]]
    if misfits and not options.get("ignore_mismatched_sizes"):
        raise ValueError(f"the weight {min(misfits)} does not have the shape that config.json gives it")
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    # A pooler is part of the head, and masked language models have none.
    if lost := [key for key in (*report["missing_keys"], *misfits) if key.startswith(prefix) and "pooler" not in key]:
        raise ValueError(f"it lacks {len(lost)} of the encoder's weights, such as {min(lost)}")
    return model, set(report["missing_keys"])


@cache
def _warn_once_of_change(path: Path, checksum: str) -> None:
    logging.getLogger(__name__).warning(f"{path} changed after the run saved it. Unless that was you, it is damaged.")
