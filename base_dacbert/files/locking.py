"""One run at a time in a folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from base_dacbert.errors import InputError


@contextmanager
def only_run_in(folder: Path, is_writer: bool) -> Iterator[None]:
    """Hold the folder's lock. If the run fails before it writes anything, leave no folder behind."""
    if not is_writer:
        yield
        return
    is_new, lock = not folder.exists(), folder / ".lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            raise InputError(f"another run is using {folder}") from None
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
