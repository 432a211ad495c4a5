"""A command's words as flags, and its help. Both follow from the dataclasses of its settings."""

import argparse
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import MISSING
from typing import Any, NoReturn

from base_dacbert.errors import InputError
from base_dacbert.settings import Flag, flags_of, typed_flags
from dacbert.commands import COMMANDS

WIDTH, HELP_COLUMN = 80, 28
_PLACEHOLDERS = {"_dir": "FOLDER", "_file": "FILE", "_or_path": "MODEL", "budget": "TIME"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def read_words(kinds: Sequence[Any], words: Sequence[str], argument: str = "") -> dict[str, Any]:
    """The flags that are given, and no others."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name, flag in _taking_words(kinds).items():
        if name == argument:
            parser.add_argument(name, nargs="+" if flag.is_list else None)
        elif flag.kind is bool:
            parser.add_argument(*_spellings(name), dest=name, nargs="?", const=True)
            if flag.default is True:
                parser.add_argument(*_spellings(f"no_{name}"), dest=name, action="store_false")
        elif flag.is_list:  # a list that has no default grows when its flag is repeated
            action = "extend" if flag.default in ([], MISSING) else "store"
            parser.add_argument(*_spellings(name), dest=name, nargs="+", action=action)
        else:
            parser.add_argument(*_spellings(name), dest=name)
    given, others = parser.parse_known_args(words)
    unknown = {word[2:].partition("=")[0].replace("-", "_") for word in others if word.startswith("--")}
    flags = typed_flags(kinds, dict.fromkeys(sorted(unknown), "") | vars(given))
    if others:
        raise InputError(f"unexpected argument {others[0]!r}")
    return flags


def overview() -> str:
    commands = "\n".join(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: dacbert COMMAND [--flag value ...]\n\n"
        "Pretrain a syntax-aware encoder, or teach syntax to one that you already use.\n"
        "To see what that gives, start with `dacbert demo`.\n\n"
        f"Commands:\n{commands}\n\n"
        "`dacbert help COMMAND` shows an example and the usual flags, and\n`dacbert --version` shows the version."
    )


def help_lines(name: str, every_flag: bool) -> Iterator[str]:
    """The examples come at once. The flags may take seconds, since their dataclasses import PyTorch."""
    command = COMMANDS[name]
    about, *examples = (" ".join(part.split()) for part in command.about.split("$ "))
    yield f"usage: {' '.join(['dacbert', name, *command.argument.upper().split()])} [--flag value ...]\n"
    yield "\n".join(_wrapped(about, WIDTH, 0, 0)) + "\n"
    for example in examples:
        yield " \\\n".join(_wrapped(example, WIDTH - 2, 2, 6))
    yield "\nFlags:"
    flags = _taking_words(command.flag_classes())
    shown = flags if every_flag or not command.usual else command.usual.split()
    for flag in (flags[key] for key in shown):
        head = f"  {flag.name.upper() if flag.name == command.argument else f'--{flag.name} {_placeholder(flag)}'}"
        lines = _wrapped(_description(flag), WIDTH, HELP_COLUMN, HELP_COLUMN) or [""]
        yield from [head, *lines] if len(head) >= HELP_COLUMN else [head + lines[0][len(head) :], *lines[1:]]
    if len(shown) < len(flags):
        yield "\n--help_all lists every flag."


def _taking_words(kinds: Sequence[Any]) -> dict[str, Flag]:
    return {name: flag for name, flag in flags_of(kinds).items() if flag.kind is not object}


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]))


def _placeholder(flag: Flag) -> str:
    by_name = next((word for end, word in _PLACEHOLDERS.items() if flag.name.endswith(end)), "NAME")
    return {bool: "", int: "N", float: "NUMBER"}.get(flag.kind, by_name) + " ..." * flag.is_list


def _description(flag: Flag) -> str:
    notes = []
    if not all(str(choice) in flag.help for choice in flag.choices):
        notes.append(f"one of {', '.join(map(str, flag.choices))}")
    if flag.default is MISSING:
        notes.append("required")
    elif flag.default and "default" not in flag.help:
        notes.append(f"default: {' '.join(map(str, flag.default)) if flag.is_list else flag.default}")
    return f"{flag.help} ({'; '.join(notes)})" if notes else flag.help


def _wrapped(text: str, width: int, first: int, later: int) -> list[str]:
    return textwrap.wrap(text, width, initial_indent=" " * first, subsequent_indent=" " * later, break_on_hyphens=False)
