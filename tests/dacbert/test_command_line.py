import json
import re
import shlex
import subprocess
import sys
from dataclasses import MISSING, dataclass, field
from pathlib import Path

import pytest

from base_dacbert.settings import flags_of, refused_by
from dacbert.cli import main
from dacbert.command_line import read_words
from dacbert.commands import COMMANDS, Command
from tests.released.samples import V1, read_json
from tests.support import error_of
from training_dacbert.pretraining.settings import RECIPES

ROOT = Path(__file__).parents[2]
RELEASED_FLAGS = read_json(V1 / "flags.json")
# Unset, each means what its default did.
NOW_UNSET = {("prepare", "architecture"), ("glue", "label_column_name"), ("rank", "metric")}
NOW_UNSET |= {("glue", "max_seq_length"), ("rank", "output_format")}


@dataclass
class Greeting:
    names: list[str] = field(metadata={"help": "Whom to greet."})
    files: list[str] = field(default_factory=list)
    seed: list[int] = field(default_factory=lambda: [1, 2], metadata={"help": "One run for each."})
    loud_voice: bool = True
    rate: float = 0.0


def greet(args: Greeting):
    print(1 / args.rate, args)


@pytest.fixture
def with_greet(monkeypatch):
    monkeypatch.setitem(COMMANDS, "greet", Command("", f"{__name__}:greet", "Greet.", "names seed", "names"))


def shown(capsys, *argv):
    with pytest.raises(SystemExit, match="0"):
        main(argv)
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "words, expected",
    [
        ("a b --rate -1", Greeting(["a", "b"], rate=-1.0)),
        ("a --rate=1 --files x y --files z --seed 3 4 --seed 5", Greeting(["a"], ["x", "y", "z"], [5], rate=1.0)),
        ("--rate 1 a --no-loud-voice", Greeting(["a"], loud_voice=False, rate=1.0)),
        ("a --rate 1 --loud_voice no --loud-voice", Greeting(["a"], rate=1.0)),
    ],
)
def test_words_reach_the_function_as_its_dataclass(with_greet, capsys, words, expected):
    main(["greet", *words.split()])
    assert capsys.readouterr().out.endswith(f" {expected}\n")


def test_a_bug_keeps_its_traceback(with_greet):
    with pytest.raises(ZeroDivisionError):
        main(["greet", "a"])


def test_the_help_is_made_from_the_dataclass(with_greet, capsys):
    page = " ".join(shown(capsys, "help", "greet").split())
    assert page.startswith("usage: dacbert greet NAMES [--flag value ...] Greet.")
    assert "NAMES Whom to greet. (required) --seed N ... One run for each. (default: 1 2)" in page
    assert "--rate" not in page and "--rate NUMBER" in shown(capsys, "greet", "--help_all")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_fits_a_screen_explains_its_flags_and_has_examples_that_parse(name, capsys):
    page, command = shown(capsys, name, "--help"), COMMANDS[name]
    assert page == shown(capsys, "help", name)
    assert len(page.splitlines()) <= 80 and max(map(len, page.splitlines())) <= 80
    flags = flags_of(command.flag_classes())
    assert all(flags[flag].help for flag in re.findall(r"^  --(\w+)", page, re.M))
    examples = re.findall(r"^  dacbert (.*)", page.replace("\\\n", ""), re.M)
    assert examples
    for example in examples:
        given = read_words(command.flag_classes(), shlex.split(example)[1:], command.argument)
        assert {key for key, flag in flags.items() if flag.default is MISSING} <= given.keys()
    assert "--deepspeed" not in shown(capsys, name, "--help_all")


def test_the_help_of_pretrain_names_every_recipe(capsys):
    assert set(RECIPES) <= set(re.findall(r"[\w-]+", shown(capsys, "help", "pretrain")))


@pytest.mark.parametrize("name", RELEASED_FLAGS)
def test_the_first_releases_flags_take_the_same_words_and_keep_their_defaults(name):
    kinds, argument = COMMANDS[name].flag_classes(), COMMANDS[name].argument
    flags, first = flags_of(kinds), ["a"] * bool(argument)
    for option, then in RELEASED_FLAGS[name].items():
        key = option[2:].replace("-", "_")
        if not option.startswith("--") or key.startswith("help") or key.removeprefix("no_") in refused_by(kinds):
            continue
        if then["arity"] in (0, "?"):
            assert list(read_words(kinds, [*first, option], argument).values())[-1] is then["bare_value"], option
        for word in then["choices"] or ([] if then["arity"] == 0 else flags[key].choices or ["1"]):
            read_words(kinds, [*first, option, *[str(word)] * (1 + (then["arity"] == "+"))], argument)
        if key in flags and not then["required"] and (name, key) not in NOW_UNSET:
            default = json.loads(json.dumps(flags[key].default, default=str))
            assert default == then["default"] or not (default or then["default"]), option


def test_the_overview_and_the_package_import_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dacbert", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert set(COMMANDS) <= set(result.stdout.split()) and max(map(len, result.stdout.splitlines())) <= 80
    assert not {"torch", "transformers", "numpy"} & set(result.stderr.split())


@pytest.mark.parametrize(
    "argv, end",
    [
        ("pretrian", "Did you mean pretrain?"),
        ("help add_chunker", "Did you mean add-chunker?"),
        ("xyz", "dacbert --help lists the commands"),
        ("pretrain --recipe sytnax_tiny", "Did you mean syntax-tiny?"),
        ("pretrain --recipie tiny", "Did you mean --recipe?"),
        ("probe --tree_bank a", "Did you mean --treebank?"),
        ("probe --xyz a", "--help_all lists the flags"),
        ("compare a.yaml", "--output_dir is required"),
    ],
)
def test_a_mistyped_name_suggests_the_nearest(capsys, argv, end):
    (line,) = error_of(capsys, *argv.split()).splitlines()
    assert line.endswith(end)
