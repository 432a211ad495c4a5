import tarfile

import numpy as np
import pandas as pd
import pytest

import dacbert
from analysis import annotation, measuring, probing
from analysis.states import run_pass
from dacbert.cli import main
from tests.released.samples import V1
from tests.support import conllu, error_of

WORDS = ["name", "value", "list", "type", "class", "object"]
WORD_COLUMNS = ["word_id", "word", "head_id", "head", "preferred_head_id", "preferred_head"]


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    """Distance alone explains the chains below."""
    monkeypatch.setattr(probing, "HEAD_STEPS", 20)
    monkeypatch.setattr(probing, "DISTANCE_RATE", 1.0)
    monkeypatch.setattr(probing, "HEAD_RATE", 0.1)


def chains(count, seed=0):
    """Sentences in which each word's head is the one before it."""
    draw = np.random.default_rng(seed)
    return "".join(conllu(range(length), list(draw.choice(WORDS, length))) for length in draw.integers(5, 9, count))


def wrong_tree():
    return conllu([0, 1, 2, 3, 4, 1], ["name", "<script>", "list", "type", "value", "=1+1"], sent_id="<b>")


def review(out, *flags):
    main(["rank", "--review", f"--output_dir={out}", *flags])
    return pd.read_csv(out / "review.tsv", sep="\t")


def test_a_treebank_is_reviewed_by_itself_in_one_pass(bert, tmp_path, monkeypatch):
    passes, path, out = [], tmp_path / "in.conllu", tmp_path / "out"
    monkeypatch.setattr(measuring, "run_pass", lambda *arguments: passes.append(1) or run_pass(*arguments))
    path.write_text(conllu(range(120), sent_id="long") + chains(40) + wrong_tree() + chains(30, seed=1))
    table = review(out, f"--input_file={path}", f"--model_name_or_path={bert}")
    assert len(table) == 72 and len(passes) == 1
    assert {"rank", "difference", "sent_id", "mhd", "predicted_mhd", "text"} < set(table)
    assert table.loc[0, ["sent_id", *WORD_COLUMNS]].tolist() == ["<b>", 6, "'=1+1", 1, "name", 5, "value"]
    assert table["doubt"].dropna().is_monotonic_decreasing
    by_word = pd.read_csv(out / "doubts.tsv", sep="\t")
    assert by_word["doubt"].is_monotonic_decreasing
    assert by_word.loc[0, WORD_COLUMNS].tolist() == table.loc[0, WORD_COLUMNS].tolist()
    page = (out / "review.html").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert page.count('"arc annotated') == page.count('"arc preferred') == len(by_word)


def test_sentences_without_trees_are_ranked_but_teach_the_finder_nothing(bert, tmp_path, capsys):
    (tmp_path / "in.conllu").write_text(chains(60) + conllu(["_"] * 3))
    (tmp_path / "todo.txt").write_text("The list is in the class. " * 60)
    inputs = ["--input_file", str(tmp_path / "in.conllu"), str(tmp_path / "todo.txt")]
    assert len(review(tmp_path / "out", *inputs, f"--model_name_or_path={bert}")) == 60
    assert "by folds" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "out/ranking.tsv", sep="\t")) == 121


def test_no_sentence_is_judged_by_a_finder_that_saw_it(bert, tmp_path, monkeypatch):
    judged = []

    class Watched(probing.HeadFinder):
        def __init__(self, gold, device):
            super().__init__(gold, device)
            self.seen = {sentence.where for sentence in gold.sentences}

        def find(self, words):
            judged.extend(sentence.where in self.seen for sentence in words.sentences)
            return super().find(words)

    monkeypatch.setattr(annotation, "HeadFinder", Watched)
    gold, few = tmp_path / "gold.conllu", tmp_path / "few.conllu"
    gold.write_text(chains(60))
    few.write_text(wrong_tree())
    ranker = dacbert.Ranker.fit([gold, few], bert, review=True)
    assert ranker.rank(few, review=True).doubts["word"].iloc[0] == "=1+1"  # by the gold trees
    assert ranker.rank([gold, few], review=True).review()["word"].iloc[0] == "=1+1"  # by folds
    assert judged == [False] * 62


def test_a_stored_ranker_has_no_gold_trees(bert, tmp_path, capsys):
    many, few = tmp_path / "many.conllu", tmp_path / "few.conllu"
    many.write_text(chains(60) + wrong_tree())
    few.write_text(chains(5))
    dacbert.Ranker.fit(many, bert, review=True).save(tmp_path)
    assert review(tmp_path / "out", f"--ranker={tmp_path}", f"--input_file={many}")["sent_id"][0] == "<b>"
    table = review(tmp_path / "out", f"--ranker={tmp_path}", f"--input_file={few}")
    assert "a head finder cannot be fitted on 5 trees" in capsys.readouterr().out
    assert table["difference"].abs().is_monotonic_decreasing and not (tmp_path / "out/review.html").exists()
    flags = ["--review", f"--input_file={few}", f"--model_name_or_path={bert}", f"--output_dir={tmp_path / 'out'}"]
    assert f"{few}, line " in error_of(capsys, "rank", *flags)


def test_the_released_ranker_reviews_by_word(tmp_path):
    with tarfile.open(V1 / "samples.tar.xz") as samples:
        samples.extractall(tmp_path, filter="data")
    flags = [f"--ranker={tmp_path / 'reports/rank'}", f"--model_name_or_path={tmp_path / 'models/crammed'}"]
    table = review(tmp_path / "out", *flags, f"--input_file={tmp_path / 'inputs/trees.conllu'}")
    assert table.loc[0, WORD_COLUMNS].notna().all()


def test_trees_without_a_doubt(bert, tmp_path):
    (tmp_path / "in.conllu").write_text(chains(60))
    table = review(tmp_path / "out", f"--input_file={tmp_path / 'in.conllu'}", f"--model_name_or_path={bert}")
    assert table["word"].isna().all() and "for 0 words" in (tmp_path / "out/review.html").read_text()
