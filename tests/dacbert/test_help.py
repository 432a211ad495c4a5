import re
import subprocess
import sys
from pathlib import Path

import pytest

from dacbert.cli import COMMANDS, main
from dacbert.help import help_page
from tests.released.interface import actions_of
from tests.support import error_of
from training_dacbert.recipes import recipe_names

ROOT = Path(__file__).parents[2]


def shown(capsys, *argv):
    with pytest.raises(SystemExit, match="0"):
        main(argv)
    return capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_the_short_help_fits_a_screen_and_the_long_one_has_every_flag(command, capsys):
    page, everything = shown(capsys, command, "--help"), shown(capsys, command, "--help_all")
    assert page == help_page(command) and f"\n  dacbert {command}" in page
    assert len(page.splitlines()) <= 60 and max(map(len, page.splitlines())) <= 80
    named = set(re.findall(r"--\w+", page)) - {"--flag"}
    assert named <= set(re.findall(r"--\w+", everything)) & actions_of(command).keys()
    assert all(flag in page for flag, action in actions_of(command).items() if action.required and "_" in flag)
    assert "--deepspeed" not in everything


@pytest.mark.parametrize("command", COMMANDS)
def test_the_defaults_that_it_names_are_the_real_ones(command):
    def comparable(word):
        return float(word) if re.fullmatch(r"[\d.e-]+", word) else word

    actions = actions_of(command)
    for entry in re.split(r"\n  (?=--)", help_page(command))[1:]:
        if named := re.search(r"\(default: (.*?)\)", entry):
            default = actions[entry.split()[0]].default
            real = map(str, default if isinstance(default, list) else [default])
            assert list(map(comparable, named[1].split())) == list(map(comparable, real)), entry


def test_the_overview_names_every_command_and_pretrain_every_recipe(capsys):
    overview = shown(capsys)
    assert set(COMMANDS) <= set(overview.split()) and max(map(len, overview.splitlines())) <= 80
    assert set(recipe_names()) <= set(re.findall(r"[\w-]+", help_page("pretrain")))


@pytest.mark.parametrize("start", ["-m dacbert", "-m dacbert finetune --seed 1", "run_pretrain.py"])
def test_help_imports_nothing_heavy(start):
    command = [sys.executable, "-X", "importtime", *start.split(), "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage: dacbert")
    assert not {"torch", "transformers", "numpy"} & set(result.stderr.split())


@pytest.mark.parametrize(
    "argv, end",
    [
        ("pretrian", "Did you mean pretrain?"),
        ("add_chunker", "Did you mean add-chunker?"),
        ("xyz", "dacbert --help lists the commands"),
        ("pretrain --recipe sytnax_tiny", "Did you mean syntax-tiny?"),
        ("pretrain --recipie tiny", "Did you mean --recipe?"),
        ("probe --tree_bank a", "Did you mean --treebank?"),
        ("probe --xyz a", "--help_all lists the flags"),
    ],
)
def test_a_mistyped_name_suggests_the_nearest(capsys, argv, end):
    (line,) = error_of(capsys, *argv.split()).splitlines()
    assert line.endswith(end)
