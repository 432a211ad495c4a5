"""A run ends cleanly: on a signal after one more checkpoint, and on a full disk or a dead worker with a clear line."""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
from tqdm import tqdm

from base_dacbert.errors import InputError, Stopped, first_line
from base_dacbert.launcher import hold_launcher_until_exit

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
RESUMES = "The same command resumes the run"


class StopRequest:
    """While it is entered, a signal is only noted. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.signal = 0

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in SIGNALS:
                    undo.callback(signal.signal, number, signal.signal(number, self._note))
                if hasattr(signal, "SIGUSR1"):
                    undo.enter_context(_kept_from_new_processes(signal.SIGUSR1))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._undo.close()
        if self.signal and isinstance(error, Exception) and not isinstance(error, InputError):
            # A signal to the whole job also ends a compiler that is at work.
            raise Stopped(f"stopped before it could save ({first_line(error)}). {RESUMES}", self.signal) from error

    def _note(self, number: int, _: Any) -> None:
        # A launcher passes on the signal that its processes have already had from the terminal.
        if self.signal == number == signal.SIGINT and "RANK" not in os.environ:
            raise KeyboardInterrupt
        if number == signal.SIGTERM:
            hold_launcher_until_exit()
        self.signal = number


@contextmanager
def _kept_from_new_processes(number: int) -> Iterator[None]:
    """Slurm signals every process of a job, and the compiler's workers would die of it.

    They inherit this thread's mask, which blocks the signal. A thread that only waits is there to receive it.
    """
    is_over = threading.Event()
    threading.Thread(target=is_over.wait, daemon=True).start()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        is_over.set()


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
        is_of_a_library = any(sign in str(error) for sign in ("os error", "inline_container", "iostream"))
        if not (isinstance(error, OSError | SafetensorError) or is_of_a_library):
            raise
        free = tqdm.format_sizeof(shutil.disk_usage(folder).free, "B")
        raise InputError(
            f"cannot save in {folder}, where {free} is free ({first_line(error)}). The last checkpoint is intact: "
            "make room, and run the command again"
        ) from error
