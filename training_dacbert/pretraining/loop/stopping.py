"""A run ends cleanly: on a signal after one more checkpoint, and on a full disk or a dead worker with a clear line."""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from tqdm import tqdm

from base_dacbert.errors import InputError, first_line

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


class StopRequest:
    """While it is entered, a signal is only noted. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.signal = 0

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS if is_main}

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: Any) -> None:
        # A launcher passes on the signal that its processes have already had from the terminal.
        if self.signal == number == signal.SIGINT and "RANK" not in os.environ:
            raise KeyboardInterrupt
        self.signal = number


def outlive_signals(_: int) -> None:
    """For a data worker. A terminal or Slurm signals the whole job, but only the parent may end its workers."""
    for number in SIGNALS:
        if number != signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_the_parent_says, daemon=True).start()


def _exit_when_the_parent_says() -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
        pass
    os._exit(0)


@contextmanager
def explaining_dead_worker() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker"):
            raise
        raise InputError(
            f"a data worker died ({first_line(error)}). The last checkpoint is intact: run the command again, with "
            "more memory or a lower --dataloader_num_workers"
        ) from error


@contextmanager
def explaining_failed_write(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on a full disk torch.save raises RuntimeError, and tokenizers a bare Exception
        if not (isinstance(error, OSError | RuntimeError | SafetensorError) or "os error" in str(error)):
            raise
        free = tqdm.format_sizeof(shutil.disk_usage(folder).free, "B")
        raise InputError(
            f"cannot save in {folder}, where {free} is free ({first_line(error)}). The last checkpoint is intact: "
            "make room, and run the command again"
        ) from error
