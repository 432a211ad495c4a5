"""The `dacbert` command. It imports nothing heavy until a subcommand is chosen."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn

from base_dacbert.errors import InputError, Stopped, did_you_mean
from base_dacbert.settings import make_settings
from dacbert import __version__
from dacbert.command_line import help_lines, overview, read_words
from dacbert.commands import COMMANDS

HELP_ALL = {"--help_all", "--help-all"}
HELP = {"-h", "--help", *HELP_ALL}


def main(argv: Sequence[str] | None = None) -> None:
    name, *words = (sys.argv[1:] if argv is None else argv) or ["help"]
    _ignore_working_directory()
    if name in (*HELP, "help") and words and words[0] not in HELP:
        name, words = words[0], ["--help", name, *words[1:]]
    if name not in COMMANDS or HELP.intersection(words):
        _answer(name, words)

    from dacbert.console import as_input_errors, set_up_console, stopping_on_sigterm

    set_up_console()
    try:
        with stopping_on_sigterm(), as_input_errors():
            command = COMMANDS[name]
            run, kinds = resolve_name(command.entry), command.flag_classes()
            flags = read_words(kinds, words, command.argument)
            run(*([flags] if command.has_recipe else make_settings(kinds, flags)))
        atexit.register(_close_process_group)  # not after an error, when it could wait for the other processes for ever
    except InputError as error:
        _fail(f"dacbert {name}: error: {' '.join(str(error).splitlines())}", 2)
    except KeyboardInterrupt as stop:
        if isinstance(stop, Stopped):
            atexit.register(_close_process_group)
        _fail(f"dacbert {name}: {str(stop) or 'interrupted'}", 128 + getattr(stop, "signal", signal.SIGINT))


def _answer(name: str, words: Sequence[str]) -> NoReturn:
    """Show the help or the version."""
    if name in COMMANDS:
        with suppress(BrokenPipeError):  # as under `head`
            for line in help_lines(name, every_flag=bool(HELP_ALL.intersection(words))):
                print(line.rstrip(" "), flush=True)
    elif name == "--version":
        print(f"dacbert {__version__}")
    elif name in (*HELP, "help"):
        print(overview())
    else:
        hint = did_you_mean(name, COMMANDS) or ". dacbert --help lists the commands"
        _fail(f"dacbert: error: unknown command {name!r}{hint}", 2)
    sys.exit(0)


def _fail(line: str, status: int) -> NoReturn:
    if os.environ.get("DACBERT_TRACEBACK") == "1" and sys.exception():
        traceback.print_exc()
    print(line, file=sys.stderr)
    sys.exit(status)


def _close_process_group() -> None:
    """A gloo thread that frees its last tensor while Python shuts down aborts the process, and spoils its status."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        gc.collect()  # the threads end only when no DistributedDataParallel holds the group any more
        distributed.destroy_process_group()


def _ignore_working_directory() -> None:
    """`python -m dacbert` looks there first, where a user's own `preprocessing.py` would hide ours."""
    here = Path.cwd().resolve()
    if here != Path(__file__).resolve().parent.parent:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
