import re
import shlex

import pytest

from base_dacbert.settings import make_settings
from dacbert.cli import main
from dacbert.command_line import read_words
from dacbert.commands import COMMANDS
from dacbert.demo.text import read_paragraphs
from dacbert.demo.trees import draw_tree
from preprocessing.treebanks.conllu import Sentence, Word, read_conllu
from tests.support import error_of, saved
from tests.training_dacbert import settings as pretrain


@pytest.mark.slow
def test_the_demo_shows_a_tree_two_scores_and_commands_that_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dacbert.demo.text.MAX_WORDS", 3000)
    monkeypatch.setattr("analysis.probing.HEAD_STEPS", 20)
    (tmp_path / "out" / "demo").mkdir(parents=True)
    main(["demo", "--budget=2s"])
    shown = capsys.readouterr().out

    assert (tmp_path / "out" / "demo-2" / "model.safetensors").exists()
    assert len(re.findall(r"trained model +\d+\.\d%", shown)) == 2 and "`-- " in shown
    assert "leak" not in shown.lower() and "epoch" not in shown
    train, test = (list(read_conllu(next(tmp_path.rglob(f"*-{part}.conllu")))) for part in ("train", "test"))
    example = re.search(r'Its tree for "(.*)"', shown)[1]
    assert example in {sentence.text for sentence in test} - {sentence.text for sentence in train}

    tagging, from_scratch, _ = map(shlex.split, re.findall(r"^ +dacbert (.*)", shown.replace("\\\n", ""), re.M))
    kinds = COMMANDS["finetune"].flag_classes()
    (task,) = make_settings(kinds, read_words(kinds, tagging[1:]))[0].load_tasks(with_test=False)
    assert "NOUN" in task.kind.labels and pretrain.parse(from_scratch[1:]).recipe == "syntax-tiny"
    assert "holds a finished run" in error_of(capsys, "demo", "--output_dir=out/demo-2")


def test_a_users_text_is_read_as_far_as_needed(tmp_path, monkeypatch):
    monkeypatch.setattr("dacbert.demo.text.MAX_WORDS", 5)
    path = saved(tmp_path, "text.csv", "text\nDéjà vu again.\nIt goes on and on.\nNever read.\n".encode("cp850"))
    assert read_paragraphs([str(path)], "cp850") == ["Déjà vu again.", "It goes"]


@pytest.mark.parametrize(
    "flag, message",
    [("--train_file=short.txt", "--train_file has 1."), ("--train_file=no.txt", "no such"), ("--budget=5", "unit")],
)
def test_bad_input_leaves_nothing_behind(tmp_path, monkeypatch, capsys, flag, message):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, "short.txt", "This is one sentence.\n_ _ _ _ _")
    assert message in error_of(capsys, "demo", flag)
    assert not (tmp_path / "out").exists()


def test_the_drawing_marks_what_differs_from_the_parser():
    def sentence(*words):
        return Sentence("1", "", tuple(Word(*word) for word in words))

    parsed = sentence(("The", 2, "det"), ("cat", 3, "nsubj"), ("sat", 0, "root"), (".", 3, "punct"))
    found = sentence(("The", 2, "det"), ("cat", 3, "dobj"), ("sat", 0, "root"), (".", 2, "punct"))
    assert draw_tree(found, parsed) == [
        "sat          root",
        "`-- cat      dobj       spaCy: nsubj",
        "    |-- The  det",
        '    `-- .    punct      spaCy: below "sat"',
    ]
