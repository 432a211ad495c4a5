"""Commands and calls that worked with the release still mean the same. Flags, choices and options may be added."""

import pytest

import dacbert

from .interface import (
    actions_of,
    describe_fields,
    describe_flag,
    describe_parameters,
    find,
    is_main_spelling,
    values_with_recipe,
)
from .samples import V1, read_json

FLAGS, RECIPES, PUBLIC = (read_json(V1 / f"{name}.json") for name in ("flags", "recipes", "signatures"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    actions = actions_of(command)
    assert not FLAGS[command].keys() - actions.keys()
    for flag, then in FLAGS[command].items():
        now = describe_flag(actions[flag])
        assert now | {"choices": then["choices"], "required": then["required"]} == then, flag
        assert then["required"] or not now["required"], flag
        if now["choices"]:
            assert then["choices"] and set(then["choices"]) <= set(now["choices"]), flag
    released = [actions[flag] for flag in FLAGS[command]]
    assert not [flag for flag, action in actions.items() if action.required and action not in released]


@pytest.mark.parametrize(("command", "recipe"), [(command, name) for command in RECIPES for name in RECIPES[command]])
def test_recipes(command, recipe):
    defaults = {flag: then["default"] for flag, then in FLAGS[command].items() if is_main_spelling(flag)}
    expected = defaults | RECIPES[command][recipe]
    values = values_with_recipe(command, recipe)
    assert {flag: values[flag] for flag in expected} == expected


@pytest.mark.parametrize("name", PUBLIC["names"])
def test_public_names_and_their_bases(name):
    bases = [kind.__name__ for kind in getattr(find(name), "__mro__", ())]
    assert set(PUBLIC["names"][name]) <= set(bases)


@pytest.mark.parametrize("name", PUBLIC["signatures"])
def test_signatures(name):
    then, now = PUBLIC["signatures"][name], describe_parameters(find(name))
    by_place = [[key for key in parameters if parameters[key]["kind"] in POSITIONAL] for parameters in (then, now)]
    assert by_place[1][: len(by_place[0])] == by_place[0]
    for key, parameter in then.items():
        if parameter["kind"].startswith("VAR_"):
            assert parameter in now.values(), key
        else:
            assert now[key]["kind"] in (parameter["kind"], "POSITIONAL_OR_KEYWORD"), key
            assert "default" not in parameter or now[key].get("default") == parameter["default"], key
    for key in now.keys() - then.keys():
        assert "default" in now[key] or now[key]["kind"].startswith("VAR_"), key


@pytest.mark.parametrize("name", PUBLIC["fields"])
def test_dataclass_fields(name):
    now = describe_fields(find(name))
    for field, then in PUBLIC["fields"][name].items():
        assert then.items() <= now[field].items(), field


def test_the_keywords_behind_options(unpacked, tmp_path):
    """The signatures show only `**options`."""
    switches = dict.fromkeys(["skip_broken", "sentence_per_line", "as_written", "trust_remote_code", "use_cpu"], False)
    options = {"convention": "liu", "parser": "en_core_web_sm", "cache_dir": str(tmp_path), **switches}
    assert dacbert.study_trees(unpacked / "inputs/trees.conllu", **options).convention == "liu"
