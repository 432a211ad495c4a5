from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest

from base_dacbert.errors import InputError
from base_dacbert.settings import as_words, from_flags, not_at_default, read_flags, read_yaml, typed_flags
from tests.support import saved


@dataclass
class Example:
    name: str
    hidden_size: int = 8
    rate: float | None = None
    cased: bool = False
    stage: Literal["all", "2"] = "all"
    seed: list[int] = field(default_factory=lambda: [1])
    folder: Path | None = None
    objectives: list[Any] = field(default_factory=list)
    deepspeed: str | None = None

    def __post_init__(self):
        if self.name == "bug":
            raise ValueError("ours")

    @classmethod
    def refused_flags(cls):
        return {"deepspeed": "it is untried"}


def test_words_python_values_and_yaml_give_the_same_settings(tmp_path):
    expected = Example("no", 2000, 0.001, True, "2", [3, 4], Path.home() / "a")
    words = {"name": "no", "hidden_size": "2000", "rate": "1e-3", "cased": "Yes", "stage": "2", "seed": ["3", "4"]}
    values = {"name": Path("no"), "hidden_size": 2e3, "rate": np.float64(1e-3), "cased": np.True_, "stage": 2}
    text = "name: no\n--hidden-size: 2000\nrate: 1e-3\ncased: true\nstage: 2\nseed: [3, 4]\ndeepspeed: ~\n"
    for flags in (words, values | {"seed": np.arange(3, 5)}, read_flags(saved(tmp_path, "a.yaml", text))):
        assert from_flags(Example, flags | {"folder": "~/a"}) == expected


def test_none_leaves_the_default_and_objects_pass_through():
    objective = object()
    settings = from_flags(Example, {"name": "a", "hidden_size": None, "seed": [], "objectives": [objective]})
    assert settings == Example("a", objectives=[objective])
    assert not_at_default(settings) == ["name", "objectives"]


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"name": None}, "--name is required"),
        ({"name": ["a", "b"]}, "--name takes one value, not 2"),
        ({"name": {"a"}}, "not an object of type set"),
        ({"hidden_size": "1.5"}, "--hidden_size takes a whole number, not '1.5'"),
        ({"hidden_size": True}, "--hidden_size takes a whole number"),
        ({"hidden_size": 100_000}, "at most 16,384"),
        ({"seed": "9" * 400}, "more than 15 digits"),
        ({"cased": "perhaps"}, "--cased takes true or false"),
        ({"stage": 3}, "--stage takes all, 2, not '3'"),
        ({"hiden_size": 1}, r"Did you mean --hidden_size\?"),
        ({"deepspeed": "a.json"}, "--deepspeed is not supported: it is untried"),
    ],
)
def test_a_bad_value_is_refused_by_its_flag(flags, message):
    with pytest.raises(InputError, match=message):
        from_flags(Example, {"name": "a"} | flags)


def test_a_message_says_where_the_flag_came_from():
    with pytest.raises(InputError, match=r"^recipe a: --rate takes a number"):
        typed_flags([Example], {"rate": "fast"}, "recipe a: ")


def test_a_bug_in_a_check_is_not_the_users_mistake():
    with pytest.raises(ValueError, match="ours"):
        from_flags(Example, {"name": "bug"})


def test_a_merge_key_yields_to_the_mappings_own_entries_and_to_earlier_sources(tmp_path):
    text = "a: &a {x: 1, y: 1:30:00}\nb: &b {<<: *a, z: 2}\nc: {w: 3, <<: [{z: 4}, *b], x: 3}\n"
    entries = read_yaml(saved(tmp_path, "a.yaml", text))
    assert as_words(entries["c"], "c") == {"w": ["3"], "x": ["3"], "y": ["1:30:00"], "z": ["4"]}


@pytest.mark.parametrize(
    "text, message",
    [
        ("a: 1\nb: 2\na: 3\n", "line 3: .*a is set twice"),
        ("a_b: 1\na-b: 2\n", "a_b is set twice"),
        ("a: 1\nb: [2\n", "line 3: cannot be read as YAML"),
        ("a: *b\n", "undefined alias"),
        ("a: {b: 1}\n", "a must have a value or a list of values"),
        ("a: &a [*a]\n", "a must have a value or a list of values"),
        ("- a\n", "one `flag: value` on each line"),
        ("[" * 2000, "cannot be read as YAML"),
        (b"a: caf\xe9\n", "save it as UTF-8"),
    ],
    ids=range(9),
)
def test_yaml_that_holds_no_flags_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_flags(saved(tmp_path, "a.yaml", text))
