"""What the released manual shows still runs, and the calls that it documents keep their parameters."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import dacbert
from tests.manual import follow, follow_the_python_script, follow_the_walk_throughs

from .samples import V1, read_json

PAGES = Path(__file__).with_name("manual")
SIGNATURES = read_json(V1 / "signatures.json")["signatures"]
DOCUMENTED = r"dacbert\.[\w.]*[a-z]|.*\.(Dacbert(Model|For\w+)\.forward|DacbertTokenizer\.__call__)"


@pytest.mark.slow
def test_the_readme_and_the_walk_throughs(manual_inputs, bert):
    follow_the_walk_throughs(PAGES / "walkthroughs.md", bert)
    Path("out").rename("earlier")  # both pages write to the same folders
    follow(PAGES / "front_page.md", bert)
    assert Path("out/review/review.html").exists() and read_json("out/taught/run.json")["finished"]


@pytest.mark.slow
def test_the_python_script(manual_inputs, bert):
    follow_the_python_script(PAGES / "python.md", bert)


@pytest.mark.parametrize("name", [name for name in SIGNATURES if re.fullmatch(DOCUMENTED, name)])
def test_a_released_call_gives_each_argument_to_the_same_parameter(name):
    """Once with every argument, by place where it may be, and once with only those that were required."""
    function = resolve_name(name)
    now = inspect.signature(function)
    own = ["self"] * ("self" in now.parameters)
    then = {key: facts for key, facts in SIGNATURES[name].items() if not facts["kind"].startswith("VAR_")}
    by_place = [key for key in then if then[key]["kind"].startswith("POSITIONAL")]
    bound = now.bind(*own, *by_place, **{key: key for key in then if key not in by_place})
    assert all(bound.arguments.get(key, bound.kwargs.get(key)) == key for key in then)

    least = now.bind(*own, **{key: key for key in then if "default" not in then[key]})
    least.apply_defaults()
    defaults = {key: facts["default"] for key, facts in then.items() if "default" in facts}
    assert {key: repr(least.arguments[key]) for key in defaults} == defaults


def test_the_keywords_behind_options(unpacked, tmp_path):
    """The signatures show only `**options`."""
    switches = dict.fromkeys(["skip_broken", "sentence_per_line", "as_written", "trust_remote_code", "use_cpu"], False)
    options = {"convention": "liu", "parser": "en_core_web_sm", "cache_dir": str(tmp_path), **switches}
    assert dacbert.study_trees(unpacked / "inputs/trees.conllu", **options).convention == "liu"
