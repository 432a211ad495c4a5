"""The manual's commands run, and the flags and the pages that it names exist."""

import re
import shutil
from pathlib import Path

import pytest
from transformers import BertForMaskedLM

from base_dacbert.settings import flags_of, refused_by
from dacbert.command_line import read_words
from dacbert.commands import COMMANDS
from tests.manual import blocks, commands, follow, follow_the_python_script, follow_the_walk_throughs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LOOK_UP_PAGES = ["data", "pretraining", "syntax", "finetuning", "inference", "parsing", "sharing"]
LOOK_UP_PAGES += ["evaluating", "norms"]
OF_OTHER_PROGRAMS = {"help", "help_all", "version"}


@pytest.mark.slow
def test_the_walk_throughs_run_to_their_ends(manual_inputs, bert):
    follow_the_walk_throughs(ROOT / "docs/walkthroughs.md", bert)


@pytest.mark.slow
def test_the_readme_and_the_look_up_pages_run_in_order(manual_inputs, bert):
    with_head = shutil.copytree(bert, manual_inputs / "hub/bert")
    BertForMaskedLM.from_pretrained(bert).save_pretrained(with_head)
    for page in [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in LOOK_UP_PAGES)]:
        follow(page, with_head)


@pytest.mark.slow
def test_a_short_script_goes_from_texts_to_an_exported_classifier(manual_inputs, bert):
    follow_the_python_script(ROOT / "docs/python.md", bert)


@pytest.fixture(scope="module")
def known_flags():
    """Those of our commands, and those that our scripts and the manual's other commands have."""
    kinds = [kind for command in COMMANDS.values() for kind in command.flag_classes()]
    ours = {name for kind in kinds for name in (*flags_of([kind]), *refused_by([kind]))}
    others = [path.read_text() for folder in ("benchmarks", "launch") for path in (ROOT / folder).glob("*.*")]
    others += [line for page in PAGES for _, block in blocks(page) for line in block.replace("\\\n", "").splitlines()]
    named = re.findall(r"--([\w-]+)", "\n".join(text for text in others if not text.startswith("dacbert ")))
    return ours | set(named) | OF_OTHER_PROGRAMS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_flag_in_the_prose_exists(page, known_flags):
    for (name, *words), _ in (command for _, block in blocks(page) for command in commands(block)):
        if name != "help" and "--help" not in words:
            words = [word for word in words if not word.startswith("$")]  # a shell variable that holds flags
            read_words(COMMANDS[name].flag_classes(), words, COMMANDS[name].argument)
    assert not set(re.findall(r"`--([a-z][\w-]*\w)[` ]", page.read_text())) - known_flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, anchor
