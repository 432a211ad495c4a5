"""What the commands show in a terminal or a job's log, and how they end."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import datasets
import transformers
from tqdm.auto import tqdm

from base_dacbert.errors import InputError, Stopped
from base_dacbert.files.disk import lack_of_room
from base_dacbert.launcher import lone_launcher, place

OUR_PACKAGES = (
    "analysis",
    "base_dacbert",
    "dacbert",
    "inference_dacbert",
    "model_cards",
    "preprocessing",
    "tasks_dacbert",
    "training_dacbert",
)


class AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage())
        sys.stdout.flush()  # a job's log is a file, and would lag by minutes


_HANDLER = AboveProgressBars()


def set_up_console() -> None:
    """Only the first process logs, and bars are drawn only on a terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's locale may be ASCII, and results must still print
        sys.stdout.reconfigure(errors="replace")
    if sys.stdout.isatty() and lone_launcher():  # its pipe would hide the bars, which are drawn on stderr
        sys.stderr = sys.stdout
    is_first = place().number == 0
    for name in OUR_PACKAGES:
        logging.getLogger(name).setLevel(logging.INFO if is_first else logging.ERROR)
        logging.getLogger(name).addHandler(_HANDLER)
    transformers.logging.disable_progress_bar()  # it would draw one for every checkpoint
    if not (is_first and sys.stderr.isatty()):
        datasets.disable_progress_bars()


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """As Ctrl-C does, so that workers are ended and scratch files removed."""
    command = os.getpid()

    def stop(number: int, _: object) -> None:
        if os.getpid() != command:  # a forked worker
            os._exit(128 + number)
        raise Stopped("terminated", number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def as_input_errors() -> Iterator[None]:
    """A full disk and a file that cannot be opened are the user's to put right. Any other error keeps its traceback."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if (reason := lack_of_room(error)) or isinstance(error, OSError):
            raise InputError(reason or str(error)) from error
        raise
