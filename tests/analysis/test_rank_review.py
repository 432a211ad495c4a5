import tarfile

import conllu
import pandas as pd
import pytest

import dacbert
from analysis import review as reviewing
from dacbert.cli import main
from preprocessing.treebanks.conllu import Sentence, read_conllu
from tests.released.samples import V1
from tests.support import error_of, saved
from tests.treebank import treebank

WORD_COLUMNS = ["word_id", "word", "head_id", "head", "preferred_head_id", "preferred_head"]


def block(name, *rows):
    lines = (
        f"{n}\t{form}\t_\t{upos}\t_\t_\t{head}\t{deprel}\t_\t_\n"
        for n, (form, upos, head, deprel) in enumerate(map(str.split, rows), 1)
    )
    return f"# sent_id = {name}\n{''.join(lines)}\n"


RIGHT = ["The DET 2 det", "dog NOUN 3 nsubj", "see VERB 0 root", "a DET 5 det", "cat NOUN 3 obj", ". PUNCT 3 punct"]
ERRORS = {
    "<b>": {3: "a DET 2 det"},
    "relation": {4: "bird NOUN 3 nsubj"},
    "tag": {1: "horse VERB 3 nsubj"},
    "mark": {4: "baker NOUN 3 obj", 5: ". PUNCT 1 punct"},
    "reversed": {3: "a DET 3 obj", 4: "sailor NOUN 4 det"},
}
WRONG = "".join(block(name, *(new.get(n, row) for n, row in enumerate(RIGHT))) for name, new in ERRORS.items())


def review(out, *flags):
    main(["rank", "--review", f"--output_dir={out}", *map(str, flags)])
    return pd.read_csv(out / "doubts.tsv", sep="\t")


def test_heads_relations_and_tags_are_doubted_by_sentence_with_punctuation_last(parser, tmp_path, capsys):
    bare = "1\tNo\t_\t_\t_\t_\t_\t_\t_\t_\n\n"
    path, out = saved(tmp_path, "in.conllu", treebank(20, seed=9) + bare + WRONG), tmp_path / "out"
    doubts = review(out, f"--input_file={path}", f"--parser={parser}").set_index("sent_id")
    assert "skips 1 sentence without a tree" in capsys.readouterr().out
    assert set(doubts.index) == set(ERRORS) and doubts.index[-1] == "mark" and doubts["is_punctuation"].sum() == 1
    assert doubts.loc["<b>", WORD_COLUMNS].tolist() == [4, "a", 2, "dog", 5, "cat"]
    assert doubts.loc["relation", ["deprel", "preferred_deprel", "preferred_head_id"]].tolist() == ["nsubj", "obj", 3]
    assert doubts.loc["tag", ["upos", "preferred_upos"]].tolist() == ["VERB", "NOUN"]
    name, _, line = doubts.loc["tag", "where"].rpartition(":")
    assert name == str(path) and path.read_text().splitlines()[int(line) - 1].startswith("2\thorse")

    suggested = list(read_conllu(out / "suggested.conllu"))
    assert len(suggested) == len(ERRORS) and all(isinstance(sentence, Sentence) for sentence in suggested)
    assert {tuple(word.head for word in sentence.words) for sentence in suggested} == {(2, 3, 0, 5, 3, 3)}
    by_sentence, page = pd.read_csv(out / "review.tsv", sep="\t"), (out / "review.html").read_text()
    assert by_sentence["sent_id"][:5].tolist() == list(dict.fromkeys(doubts.index)) and len(by_sentence) == 25
    assert "<b>" not in page and "&lt;b&gt;" in page and page.count('"arc preferred') == len(doubts)


def test_a_finding_that_is_marked_as_checked_stays_away(parser, tmp_path):
    flags, out = [f"--input_file={saved(tmp_path, 'in.conllu', WRONG)}", f"--parser={parser}"], tmp_path / "out"
    doubts = review(out, *flags)
    doubts.assign(checked=doubts["sent_id"].map({"tag": "fine"})).to_csv(
        out / "doubts.tsv", sep="\t", encoding="utf-16"
    )
    saved(tmp_path, "in.conllu", treebank(2) + WRONG)  # its line moves
    for _ in range(2):
        assert set(review(out, *flags)["sent_id"]) == set(ERRORS) - {"tag"}
    assert "fine" in (out / "kept-1-doubts.tsv").read_text("utf-16")


def test_no_sentence_is_judged_by_a_parser_that_saw_it(parser, tmp_path, monkeypatch):
    seen, judged = [], []
    monkeypatch.setattr(
        reviewing.Reviewer, "_trained_on", lambda _, sentences, name: seen.append(sentences) or str(parser)
    )
    monkeypatch.setattr(reviewing, "findings", lambda sentence, *_: judged.append(sentence) or [])
    gold, few = saved(tmp_path, "gold.conllu", treebank(70)), saved(tmp_path, "few.conllu", WRONG + treebank(3))
    ranker = dacbert.Ranker.fit([gold, few], parser.parent / "encoder", review=True)
    assert ranker.rank(few, review=True).doubts.empty
    assert len(seen) == 1 and {one.text for one in seen.pop()}.isdisjoint(one.text for one in judged)
    judged.clear()
    ranker.rank([gold, few], review=True)
    for others in seen:
        texts = {sentence.text for sentence in others}
        count = 78 - len(others)
        assert count and texts.isdisjoint(sentence.text for sentence in judged[:count])
        del judged[:count]
    assert len(seen) == 3 and not judged


@pytest.mark.slow
def test_a_treebank_is_reviewed_by_itself_and_again_without_training(parser, tmp_path, capsys):
    path = saved(tmp_path, "in.conllu", treebank(200, seed=4) + WRONG)
    flags = [f"--input_file={path}", f"--model_name_or_path={parser.parent / 'encoder'}", f"--cache_dir={tmp_path}"]
    assert set(ERRORS) <= set(review(tmp_path / "out", *flags)["sent_id"])
    assert capsys.readouterr().out.count("Training a parser") == 3
    path.write_text(path.read_text().replace("horse\t_\tVERB", "horse\t_\tNOUN"))
    assert "tag" not in set(review(tmp_path / "out", *flags)["sent_id"])
    assert "Training a parser" not in capsys.readouterr().out


def test_too_few_trees_for_a_parser(bert, tmp_path, capsys):
    many, few = saved(tmp_path, "many.conllu", treebank(60)), saved(tmp_path, "few.conllu", WRONG)
    dacbert.Ranker.fit(many, bert, review=True).save(tmp_path)
    main(["rank", "--review", f"--ranker={tmp_path}", f"--input_file={few}", f"--output_dir={tmp_path / 'out'}"])
    assert "a parser cannot be trained on 5 trees" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/review.tsv", sep="\t")["difference"].abs().is_monotonic_decreasing
    flags = ["--review", f"--input_file={few}", f"--model_name_or_path={bert}", f"--output_dir={tmp_path / 'out'}"]
    assert f"{few}, line " in error_of(capsys, "rank", *flags)


def test_the_released_ranker_reviews(tmp_path):
    with tarfile.open(V1 / "samples.tar.xz") as samples:
        samples.extractall(tmp_path, filter="data")
    flags = [f"--ranker={tmp_path / 'reports/rank'}", f"--model_name_or_path={tmp_path / 'models/crammed'}"]
    doubts = review(
        tmp_path / "out", *flags, f"--input_file={tmp_path / 'inputs/trees.conllu'}", "--num_train_epochs=1"
    )
    assert set(WORD_COLUMNS) < set(doubts) and (tmp_path / "out/review.html").exists()


def test_batches_come_filled_in_and_the_least_confident_first(parser, tmp_path):
    text = "The dogs don't see a cat du baker. The bird feed a horse.\nHorse a a feed see the the.\n"
    bare = "# sent_id = bare\n" + "".join(f"{n}\t{row.split()[0]}" + "\t_" * 8 + "\n" for n, row in enumerate(RIGHT, 1))
    inputs, out = [saved(tmp_path, "new.txt", text), saved(tmp_path, "bare.conllu", bare)], tmp_path / "out"
    main(["rank", f"--parser={parser}", f"--output_dir={out}", "--input_file", *map(str, inputs)])
    table = pd.read_csv(out / "ranking.tsv", sep="\t")
    assert table["confidence"].is_monotonic_increasing and table["text"][0] in text.splitlines()[1]
    found = {
        s.metadata["sent_id"]: s
        for name in ("expert-1", "novice-1")
        for s in conllu.parse((out / f"{name}.conllu").read_text())
    }
    assert [word["head"] for word in found["bare"]] == [2, 3, 0, 5, 3, 3]
    assert [word["form"] for word in found["new-1"]][8:11] == ["du", "de", "le"] and found["new-1"][0]["upos"] == "DET"
