# FORWARDER
"""Flags into dataclasses, with a recipe beneath them and one-line errors."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from base_dacbert.errors import InputError, did_you_mean, first_line
from base_dacbert.flags.checks import require_within_limits


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class FlagParser(HfArgumentParser):
    """
    Args:
        refused: Flags that the dataclasses have but the command cannot honour, each with the reason.
    """

    def __init__(
        self, command: str, description: str, types: Sequence[type], refused: Mapping[str, str] | None = None
    ) -> None:
        self.command, self.refused, self.names = command, refused or {}, set[str]()
        usage = "%(prog)s [--flag value ...]"
        super().__init__(types, prog=f"dacbert {command}", description=description, usage=usage, allow_abbrev=False)
        self.add_argument(
            "--help_all", "--help-all", action=_HelpAll, nargs=0, default=argparse.SUPPRESS, help="Show this list."
        )

    def add_argument(self, *options: str, **kwargs: Any) -> argparse.Action:
        name = _name_of(options[0])
        self.names.add(name)
        if kwargs.get("dest", name) in self.refused:
            kwargs["help"] = argparse.SUPPRESS
        if kwargs.get("nargs") == "+" and kwargs.get("default") == []:  # a repeated list flag adds to the list
            kwargs["action"] = "extend"
        if kwargs.get("action") == "store_true":  # so that `flag: true` in a YAML file works for every switch
            kwargs = {"help": kwargs.get("help"), "type": string_to_bool, "default": False}
        if kwargs.get("type") is string_to_bool:  # also where the default is None, a bare flag means true
            kwargs |= {"nargs": "?", "const": True}
        return super().add_argument(*options, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def parse_known_args(self, *args: Any, **kwargs: Any) -> tuple[argparse.Namespace, list[str]]:
        """The limits hold before any dataclass acts on its values."""
        namespace, unused = super().parse_known_args(*args, **kwargs)
        require_within_limits(vars(namespace))
        return namespace, unused

    def parse(self, argv: Sequence[str]) -> tuple[Any, ...]:
        """The dataclasses, then a namespace if flags were added by hand."""
        for name in flag_names(argv):
            self.check_name(name, "")
        try:
            *parsed, unused = self.parse_args_into_dataclasses(
                list(argv), return_remaining_strings=True, look_for_args_file=False
            )
        except (ValueError, TypeError) as error:  # from the checks in `TrainingArguments`
            raise InputError(first_line(error)) from error
        if unused:
            raise InputError(f"unexpected argument {unused[0]!r}")
        return tuple(parsed)

    def check_name(self, name: str, where: str) -> None:
        if reason := self.refused.get(name) or self.refused.get(name.removeprefix("no_")):
            raise InputError(f"{where}--{name} is not supported: {reason}")
        if name not in self.names | {"help"}:
            hint = did_you_mean(name, self.names - set(self.refused), "--") or ". --help_all lists the flags"
            raise InputError(f"{where}unknown flag --{name}{hint}")


def flag_names(argv: Sequence[str]) -> list[str]:
    return [_name_of(argument) for argument in argv if argument.startswith("--")]


def _name_of(option: str) -> str:
    return option.lstrip("-").partition("=")[0].replace("-", "_")
