"""`accelerate launch` with one process pipes its stderr, and kills it five seconds after a SIGTERM or Ctrl-C."""

import atexit
import os
import re
from contextlib import suppress

import psutil

_LAUNCHER = re.compile(r"(^|[/\\ ])accelerate( launch|-launch|\.commands\.launch)( |$)")


def lone_launcher() -> psutil.Process | None:
    """The `accelerate launch` that started this process, and no other."""
    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        if "RANK" not in os.environ and _LAUNCHER.search(" ".join(parent.cmdline())):
            return parent
    return None


def hold_launcher_until_exit() -> None:
    """Ending a step and saving a large model take longer than it would wait, and it has no setting for that."""
    if launcher := lone_launcher():
        with suppress(psutil.Error):
            launcher.suspend()
            atexit.register(launcher.resume)
