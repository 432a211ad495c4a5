"""The `dacbert` command. It imports nothing heavy until a subcommand has work to do."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from base_dacbert.errors import InputError, Stopped, did_you_mean
from dacbert import __version__
from dacbert.help import help_page

COMMANDS = {
    "demo": "train a small model in minutes, and see the syntax it learned",
    "doctor": "check that this machine is fit for a run, and time it",
    "prepare": "parse a corpus, build its vocabulary and pack it into rows",
    "pretrain": "pretrain an encoder, or teach syntax to a pretrained one",
    "add-chunker": "put a learned chunker into a DACBERT, so that it needs no parser",
    "glue": "fine-tune and score encoders on GLUE",
    "probe": "measure how much syntax each frozen layer of an encoder holds",
    "finetune": "fine-tune encoders on your own classes, scores, tags or roles",
    "predict": "label a file with a fine-tuned model",
    "embed": "write a vector for each text in a file, from any encoder",
    "export": "export a checkpoint to ONNX, checked against the model",
    "norms": "measure tree complexity, and correlate it with vector norms",
    "rank": "order sentences for annotators, or find wrong heads in a treebank",
    "explain": "show a text's chunks, and what each submodel attends to",
    "blimp": "score masked language models on minimal pairs",
    "compare": "train several variants over seeds, and report the differences",
    "push": "upload a checkpoint or a prepared data set to the Hub",
}
OVERVIEW = """\
usage: dacbert COMMAND [--flag value ...]

Pretrain a syntax-aware encoder, or teach syntax to one that you already use.
To see what that gives, start with `dacbert demo`.

Commands:
{commands}

`dacbert COMMAND --help` shows an example and the usual flags, and
`dacbert --version` shows the version."""


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    _ignore_working_directory()
    command = _choose_command(argv[0] if argv else "--help")
    if {"-h", "--help"} & set(argv) and "torch" not in sys.modules:
        # The command's parser shows the same page, but building it imports torch, which takes seconds.
        print(help_page(command), end="")
        sys.exit(0)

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


def _choose_command(word: str) -> str:
    if word in COMMANDS:
        return word
    if word == "--version":
        print(f"dacbert {__version__}")
    elif word in ("-h", "--help", "--help_all", "help"):
        commands = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
        print(OVERVIEW.format(commands=commands))
    else:
        hint = did_you_mean(word, COMMANDS) or ". dacbert --help lists the commands"
        _fail(f"dacbert: error: unknown command {word!r}{hint}", 2)
    sys.exit(0)


def _fail(line: str, status: int) -> None:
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
