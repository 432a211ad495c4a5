"""The commands' flags and the public signatures, as plain data."""

import argparse
import dataclasses
import inspect
import json
from contextlib import suppress
from importlib import import_module
from unittest.mock import patch

from dacbert.cli import main

COMMANDS = (
    "demo",
    "prepare",
    "pretrain",
    "add-chunker",
    "glue",
    "norms",
    "rank",
    "explain",
    "blimp",
    "compare",
    "push",
)
RECIPES = ("tiny", "small", "paper", "best-tiny", "best-small", "best")


class Caught(BaseException):
    """Ends a command before it does any work, past its own error handling."""


def plain(value):
    return json.loads(json.dumps(value, default=str))


def actions_of(command):
    """By flag, or by place for a positional argument. The command's parser is the one that answers `--help`."""
    with patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help, suppress(SystemExit):
        main([command, "--help"])
    actions = print_help.call_args.args[0]._actions  # argparse has no public list
    positional = [action for action in actions if not action.option_strings]
    by_flag = {flag: action for action in actions for flag in action.option_strings}
    return {f"argument {place}": action for place, action in enumerate(positional, start=1)} | by_flag


def describe_flag(action):
    kind = type(action.type("1")).__name__ if action.type else "str"
    adds_up = False
    if action.nargs == "+":
        namespace = argparse.Namespace()
        for value in ("first", "second"):
            action(None, namespace, [value])
        adds_up = len(getattr(namespace, action.dest)) == 2
    return {
        "default": plain(action.default),
        "arity": action.nargs,
        "bare_value": action.const,
        "type": kind if kind in ("int", "float", "bool") else "str",
        "adds_up": adds_up,
        "choices": plain(list(action.choices)) if action.choices else None,
        "required": action.required,
    }


def values_with_recipe(command, recipe):
    """The value of each flag, once the command has parsed `--recipe` and nothing else."""
    actions, parse = actions_of(command), argparse.ArgumentParser.parse_known_args

    def parse_and_stop(parser, *args, **kwargs):
        namespace, rest = parse(parser, *args, **kwargs)
        if hasattr(namespace, actions["--vocab_size"].dest):
            raise Caught(namespace)
        return namespace, rest

    try:
        with patch.object(argparse.ArgumentParser, "parse_known_args", parse_and_stop):
            main([command, "--recipe", recipe])
    except Caught as caught:
        (namespace,) = caught.args
    return {flag: plain(getattr(namespace, actions[flag].dest, None)) for flag in filter(is_main_spelling, actions)}


def is_main_spelling(flag):
    return not flag.startswith("--no_") and "-" not in flag.removeprefix("--")


def find(name):
    """The object with a name such as `dacbert.Ranker.fit`."""
    package, *attributes = name.split(".")
    found = import_module(package)
    assert attributes[0] in found.__all__
    for attribute in attributes:
        found = getattr(found, attribute)
    return found


def describe_parameters(function):
    parameters = inspect.signature(function).parameters
    return {
        name: {"kind": parameter.kind.name}
        | ({} if parameter.default is parameter.empty else {"default": repr(parameter.default)})
        for name, parameter in parameters.items()
        if name != "self"
    }


def describe_fields(kind):
    def default_of(field):
        if field.default_factory is not dataclasses.MISSING:
            made = field.default_factory()
            return {"default": repr(made) if isinstance(made, list | dict) else type(made).__name__}
        return {} if field.default is dataclasses.MISSING else {"default": repr(field.default)}

    return {field.name: default_of(field) for field in dataclasses.fields(kind)}
