"""What the Python functions share. A command owns its process, but a function must leave it as it was."""

import logging
import os
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path

import datasets
import huggingface_hub.utils as hub
import numpy as np
import pandas as pd
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState, PartialState

from base_dacbert.launcher import place
from dacbert import our_packages
from dacbert.console import OUR_PACKAGES, AboveProgressBars, as_input_errors


class Shown(ABC):
    """Shows itself as sentences and tables: in HTML in a notebook, and as text elsewhere."""

    @abstractmethod
    def _parts(self) -> list[str | pd.DataFrame]: ...

    def __repr__(self) -> str:
        return "\n".join(part if isinstance(part, str) else part.to_string() for part in self._parts())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html() for part in self._parts())


@dataclass(frozen=True, repr=False, eq=False)
class InFolder(Shown):
    """As a path or a string it is its folder. transformers reads a path with `str`."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)


@contextmanager
def python_call(quiet: bool = False) -> Iterator[None]:
    """Make the settings inside it too, since `TrainingArguments` changes the process as it is made.

    Args:
        quiet: Show warnings alone, and no progress.
    """
    with our_packages(), ExitStack() as undo, torch.enable_grad(), as_input_errors():
        _show_log(undo, quiet)
        _hide_bars_of_libraries(undo, quiet)
        _keep_random_states(undo)
        _keep_torch_switches(undo)
        _keep_accelerate_state(undo)
        undo.callback(_restore_environment, dict(os.environ))
        undo.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
        yield


def _show_log(undo: ExitStack, quiet: bool) -> None:
    """Where the program has set up logging of its own, that decides what is shown."""
    handler = AboveProgressBars()
    for logger in map(logging.getLogger, OUR_PACKAGES):
        undo.callback(logger.setLevel, logger.level)
        if place().number > 0:
            logger.setLevel(logging.ERROR)
        elif quiet:
            logger.setLevel(max(logging.WARNING, logger.getEffectiveLevel()))
        elif not (logger.level or logger.hasHandlers()):
            logger.setLevel(logging.INFO)
        if not logger.hasHandlers():
            logger.addHandler(handler)
            undo.callback(logger.removeHandler, handler)


def _hide_bars_of_libraries(undo: ExitStack, quiet: bool) -> None:
    if transformers.logging.is_progress_bar_enabled():  # it would draw one for every checkpoint
        if hub.are_progress_bars_disabled():  # transformers switches the Hub's bars along with its own
            undo.callback(hub.disable_progress_bars)
        transformers.logging.disable_progress_bar()
        undo.callback(transformers.logging.enable_progress_bar)
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    if (quiet or not is_watched) and not datasets.are_progress_bars_disabled():
        datasets.disable_progress_bars()
        undo.callback(datasets.enable_progress_bars)


def _keep_random_states(undo: ExitStack) -> None:
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state())
    gpus_in_use = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    undo.enter_context(torch.random.fork_rng(devices=gpus_in_use))


def _keep_torch_switches(undo: ExitStack) -> None:
    """Those of --tf32 and --full_determinism. They are put back in the reverse order, from general to specific."""
    backends, cudnn = torch.backends, torch.backends.cudnn
    for owner in (backends.mkldnn.matmul, cudnn.rnn, cudnn.conv, backends.cuda.matmul, backends):  # type: ignore[attr-defined]
        undo.callback(_set_if_changed, owner, "fp32_precision", owner.fp32_precision)
    with suppress(RuntimeError):  # the older switches cannot be read where the program has used the newer ones
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
    for name in ("deterministic", "benchmark"):
        undo.callback(_set_if_changed, cudnn, name, getattr(cudnn, name))
    undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())


def _set_if_changed(owner: object, name: str, value: object) -> None:
    if getattr(owner, name) != value:
        setattr(owner, name, value)


def _keep_accelerate_state(undo: ExitStack) -> None:
    """Or the program's own `Accelerator` would get our device and precision. accelerate has no public way to this."""
    for kind in (PartialState, AcceleratorState, GradientState):
        undo.callback(kind._shared_state.update, dict(kind._shared_state))
        undo.callback(kind._shared_state.clear)


def _restore_environment(earlier: dict[str, str]) -> None:
    for name in os.environ.keys() - earlier.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in earlier.items() if os.environ.get(name) != value})
