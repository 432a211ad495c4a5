"""The `dacbert` command. It imports nothing heavy until a subcommand is chosen."""

import argparse
import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from dacbert import __version__

COMMANDS = {
    "demo": "pretrain a small model in a few minutes, and use it",
    "doctor": "check that this machine is fit for a run, and time it",
    "prepare": "parse a corpus, build its vocabulary and pack it into rows",
    "pretrain": "pretrain DACBERT or Crammed BERT, preparing the data if needed",
    "add-chunker": "put a learned chunker into a checkpoint, so that it needs no parser",
    "glue": "fine-tune and score encoders on GLUE, or on your own labelled text",
    "probe": "measure how much syntax each frozen layer of an encoder holds",
    "finetune": "fine-tune encoders on your own classes, scores, tags or semantic roles",
    "norms": "measure tree complexity, and correlate it with encoders' vector norms",
    "rank": "order sentences by predicted complexity, and split them among annotators",
    "explain": "show a text's chunks, and what each submodel attends to",
    "blimp": "score masked language models on minimal pairs",
    "compare": "train and evaluate several arms over seeds, and report the differences",
    "push": "upload a checkpoint or a prepared data set to the Hub",
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="dacbert", description="Pretrain a syntax-aware encoder on one GPU in a day.")
    parser.add_argument("--version", action="version", version=f"dacbert {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1] or ["--help"]).command

    _ignore_working_directory()
    from base_dacbert.errors import InputError, Stopped
    from dacbert.console import set_up_console, stopping_on_sigterm
    from dacbert.failures import as_input_errors

    set_up_console()
    try:
        with stopping_on_sigterm(), as_input_errors():
            import_module(f"dacbert.commands.{command.replace('-', '_')}").run(argv[1:])
        atexit.register(_close_process_group)  # not after an error, when it could wait for the other processes for ever
    except InputError as error:
        _fail(f"dacbert {command}: error: {' '.join(str(error).splitlines())}", 2)
    except KeyboardInterrupt as stop:
        if isinstance(stop, Stopped):
            atexit.register(_close_process_group)
        _fail(f"dacbert {command}: {str(stop) or 'interrupted'}", 128 + getattr(stop, "signal", signal.SIGINT))


def _fail(line: str, status: int) -> None:
    if os.environ.get("DACBERT_TRACEBACK") == "1":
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
