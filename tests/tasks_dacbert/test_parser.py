import json
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product

import conllu
import numpy as np
import pandas as pd
import pytest
import spacy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoModel
from udtools import udeval

import dacbert
from dacbert.cli import main
from preprocessing.treebanks.conllu import Sentence, read_conllu, sentence_of
from tasks_dacbert.parse import attachment_scores
from tasks_dacbert.parser_head import ARC_WIDTH, ParserHead, best_tree
from tasks_dacbert.segmentation import Segmenter, Text, as_written, joined, single_spaced
from tasks_dacbert.task import Example
from tests.support import error_of, pretrain, saved
from tests.treebank import treebank

TEXT = "The dogs don't see a cat du baker. The bird feed a horse."


@pytest.fixture(scope="module")
def loaded(parser):
    return dacbert.Parser(parser)


def predict(model, path, *flags):
    out = path.with_name("out.conllu")
    main(["predict", f"--model_name_or_path={model}", f"--input_file={path}", f"--output_file={out}", *flags])
    return out


def require_valid(path):
    command = [sys.executable, "-m", "udtools.cli", "--lang=ud", "--level=2", path]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "PASSED" in found.stdout + found.stderr, found.stderr


def without_confidence(text):
    return [[{**word, "misc": (word["misc"] or {}).get("SpaceAfter")} for word in one] for one in conllu.parse(text)]


def is_tree(heads):
    ancestors = np.array(heads)
    for _ in heads:
        ancestors = np.array(heads)[ancestors]
    return len(set(ancestors)) == 1 and sum(head == word for word, head in enumerate(heads)) == 1


@pytest.mark.parametrize("words", [1, 2, 3, 5])
def test_the_best_tree_is_the_best_of_all_with_one_root(words):
    trees = np.array(list(filter(is_tree, product(range(words), repeat=words))))
    for scores in np.random.default_rng(0).normal(size=(40, words, words)):
        assert best_tree(scores).tolist() == trees[scores[range(words), trees].sum(axis=1).argmax()].tolist()


def test_running_text_gets_the_treebanks_own_words_tags_lemmas_and_trees(parser, tmp_path):
    gold = treebank(20, seed=5)
    text = " ".join(sentence.metadata["text"] for sentence in conllu.parse(gold))
    out = predict(parser, saved(tmp_path, "in.txt", text))
    assert without_confidence(out.read_text()) == without_confidence(gold)
    require_valid(out)


def test_the_table_and_the_card_have_scores_with_given_words_and_from_raw_text(parser):
    (run,) = json.loads((parser / "results.json").read_text())["runs"]
    assert run["scores"]["custom"] > 0.98 and min(run["details"].values()) > 0.95
    assert all(name in (parser / "results.md").read_text() for name in ("UPOS", "UAS", "raw UPOS", "raw LAS"))
    card = (parser / "models/encoder/custom/README.md").read_text()
    assert "dacbert.Parser(" in card and "from raw text" in card and "language: xy" in card


def test_the_encoder_inside_is_a_stock_checkpoint(parser):
    _, report = AutoModel.from_pretrained(parser / "models/encoder/custom", output_loading_info=True)
    assert not report["missing_keys"]


def test_odd_text_loses_no_character_and_gives_valid_conllu(parser, tmp_path, capsys):
    lines = ["", "👩‍👩‍👧 see https://example.org/a?b=c&d=[MASK] \u200b", "   ", "the dog " * 1000, "x" * 500, "#", "_"]
    lines += ["cafe\u0301\tthe\u00a0cat", "狗看見貓。鳥飛了。", "?!" * 300]
    for flags in ([], ["--sentence_per_line"], ["--split_at_spaces"]):
        require_valid(out := predict(parser, saved(tmp_path, "in.txt", "\n".join(lines)), *flags))
        sentences = list(read_conllu(out))
        written = "".join(sentence.text for sentence in sentences).replace(" ", "")
        assert written == "".join("".join(lines).replace("e\u0301", "é").split())
        assert not flags or len(sentences) == 8
    assert "parsed in parts" in capsys.readouterr().out


@settings(max_examples=40)
@given(st.text(st.characters(codec="utf-8") | st.sampled_from(" .'du"), max_size=200))
def test_any_text_gives_trees(loaded, text):
    ((_, answer),) = loaded.predictor.answer([Example("", {}, (text,))])
    sentences = [sentence_of(block, "") for block in answer["predicted_conllu"].split("\n\n")[:-1]]
    assert "".join(sentence.text for sentence in sentences).replace(" ", "") == single_spaced(text).replace(" ", "")


def test_conllu_keeps_its_words_comments_and_other_columns(parser, tmp_path):
    rows = [
        "# sent_id = mine",
        "# a free comment",
        "1\tThe\t_\tX\tDT\t_\t2\tx\t2:det\tGloss=le",
        "2\tdog cat\t_\t_\tNN\t_\t1\tx\t_\tHeadProb=0.01",  # a cycle, which is replaced
        "2.1\tgone\t_\t_\t_\t_\t_\t_\t2:dep\t_",
        "3-4\tzum\t_\t_\t_\t_\t_\t_\t_\t_",
        "3\tzu\t_\t_\t_\t_\t_\t_\t_\t_",
        "4\tdem\t_\t_\t_\t_\t_\t_\t_\t_",
    ]
    out = predict(parser, saved(tmp_path, "in.conllu", "\r\n".join(rows).encode("utf-16")))
    found, (sentence,) = out.read_text().splitlines(), read_conllu(out)
    assert isinstance(sentence, Sentence) and sentence.is_parsed and sentence.words[0].upos == "DET"
    assert [found[n] for n in (0, 1, 4, 5)] == [rows[n] for n in (0, 1, 4, 5)]
    first, second = (line.split("\t") for line in found[2:4])
    assert (first[4], first[8], first[9].partition("|")[2]) == ("DT", "2:det", "Gloss=le")
    assert second[1] == "dog cat" and second[9].count("HeadProb") == 1


def test_a_table_keeps_its_rows(parser):
    rows = dacbert.predict(
        parser, pd.DataFrame({"id": [1, 2, 3], "text": [TEXT, "", "The cat see a dog."]}), quiet=True
    )
    assert [len(conllu.parse(block)) for block in rows.labels] == [2, 0, 1] and rows[2]["id"] == 3


def test_from_python_and_from_spacy(parser, loaded):
    first, second, third = loaded([TEXT, ["The", "cat", "see", "a", "dog", "."]])
    assert [word["form"] for word in first][7:10] == ["cat", "du", "de"] and second.to_tree().token["form"] == "feed"
    assert len(third) == 6 and float(third[0]["misc"]["HeadProb"]) > 0.5
    nlp = spacy.blank("en")
    nlp.add_pipe("dacbert_parser", config={"model": str(parser)})
    for doc in (loaded.doc(TEXT), nlp(TEXT)):
        assert doc.text == TEXT and [sentence.root.text for sentence in doc.sents] == ["see", "feed"]
        assert (doc[7].text, doc[7].head.text, doc[1].lemma_, str(doc[1].morph)) == (
            "du",
            "baker",
            "dog",
            "Number=Plur",
        )
    assert len(loaded.doc("")) == len(loaded(" ")) == 0


def test_our_scores_are_those_of_uds_scorer(loaded, tmp_path):
    gold = saved(tmp_path, "gold.conllu", treebank(12, seed=7).replace("bird", "b-i").replace("horse", "a.b"))
    truth = joined(list(map(as_written, read_conllu(gold))))
    ours = attachment_scores([truth.words], [loaded.predictor.guess([Text(truth.text)])[0].label])
    found = saved(tmp_path, "found.conllu", "".join(sentence.serialize() for sentence in loaded(truth.text)))
    theirs = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, found)))
    assert ours["LAS"] < 0.99
    assert ours == pytest.approx({name: theirs[name if name.isupper() else name.title()].f1 for name in ours})


def test_a_prefix_that_the_treebank_splits_off_is_tried_on_new_words():
    rows = "1\twa\t_\t_\t_\t_\t2\tcc\t_\tSpaceAfter=No\n2\t{}\t_\t_\t_\t_\t0\troot\t_\t_"
    segmenter = Segmenter.learn([as_written(sentence_of(rows.format("k" * n), "")) for n in range(1, 12)])
    assert [slot[0] for slot in segmenter._slots("wazzz", [0])] == [0, 2]


def test_it_starts_from_the_tree_head_of_pretraining():
    torch.manual_seed(0)
    weights = {"projection.weight": torch.randn(260, 8), "projection.bias": torch.randn(260)}
    weights |= {
        "distance.weight": torch.randn(65, 1),
        "relation.weight": torch.randn(2, 64),
        "relation.bias": torch.randn(2),
    }
    head, states = ParserHead(8, [3, 1, 1, 1]).eval(), torch.randn(1, 5, 8)
    torch.nn.init.zeros_(head.projection.weight), torch.nn.init.zeros_(head.projection.bias)
    head.take_over(weights, ["obj", "prep"], ["nsubj", "det", "obj"])
    query, key = (states @ weights["projection.weight"].T + weights["projection.bias"]).split(64, dim=-1)[:2]
    expected = query @ key.mT / 8 + weights["distance.weight"][torch.arange(5) - torch.arange(5)[:, None] + 32, 0]
    slots = torch.tensor([[[2, 2, piece, 0, 20, 20] for piece in range(5)]])
    torch.testing.assert_close(head(states, slots, None)[1], expected)
    assert torch.equal(head.relation.weight[2, : ARC_WIDTH // 2], weights["relation.weight"][0])


def test_its_trees_teach_a_new_encoder_from_which_a_parser_then_starts(parser, tmp_path):
    text = "\n\n".join(sentence.metadata["text"] for sentence in conllu.parse(treebank(300, seed=3)))
    flags = [
        f"--train_file={saved(tmp_path, 'text.txt', text)}",
        f"--parser={parser}",
        "--max_seq_length=32",
        "--use_cpu",
    ]
    flags += ["--hidden_size=64", "--num_hidden_layers=1", "--max_steps=2", f"--cache_dir={tmp_path / 'cache'}"]
    record = pretrain(tmp_path / "small", "--recipe=syntax-tiny", "--long_share=0", *flags)
    assert {"nsubj", "nmod:poss"} <= set(record["data"]["trees"]["relations"])
    files = parser.parent / "xy_toy-ud-train.conllu", parser.parent / "dev.conllu"
    still = {"max_steps": 1, "learning_rate": 1e-9, "head_learning_rate": 0, "task_kind": "parse"}
    result = dacbert.finetune(tmp_path / "small", *files, output_dir=tmp_path / "fast", quiet=True, **still)
    taught = load_file(tmp_path / "small/training/heads.safetensors")["tree_head.distance.weight"]
    torch.testing.assert_close(load_file(result.folder / "model.safetensors")["parser_head.distance.weight"], taught)
    chunked = dacbert.prepare(
        tmp_path / "text.txt", recipe="tiny", parser=parser, cache_dir=tmp_path / "cache", quiet=True
    )
    assert json.loads((chunked.folder / "prepared.json").read_text())["chunks"]["DOBJ"]["count"] > 250


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_its_export_parses_as_it_does(parser, loaded, tmp_path, int8):
    dacbert.export(parser, tmp_path, int8=int8, quiet=True)
    found, expected = ("".join(one.serialize() for one in parse(TEXT)) for parse in (dacbert.Parser(tmp_path), loaded))
    assert without_confidence(found) == without_confidence(expected)


def test_what_is_refused(parser, bert, tmp_path, capsys):
    with pytest.raises(dacbert.InputError, match="gives no classes"):
        dacbert.Parser(bert)
    bare = saved(tmp_path, "bare.conllu", "1\tNo\t_\t_\t_\t_\t_\t_\t_\t_\n")
    flags = [f"--model_name_or_path={bert}", "--task_kind=parse", f"--output_dir={tmp_path / 'out'}"]
    assert "line 1: the sentence has no tree" in error_of(
        capsys, "finetune", *flags, "--train_file", bare, "--validation_file", bare
    )
    later = shutil.copytree(parser / "models/encoder/custom", tmp_path / "later")
    (later / "config.json").write_text(
        (later / "config.json").read_text().replace('"format_version": 1', '"format_version": 2')
    )
    with pytest.raises(dacbert.InputError, match="a later dacbert"):
        dacbert.Parser(later)


@pytest.mark.parametrize("sentence", ["the dog see a cat.", "لم ير الطائرات من قبل.", "개가 고양이를 본다."])
def test_text_without_capitals_is_cut_into_short_rows_at_its_full_stops(loaded, sentence):
    text, maker = " ".join([sentence] * 80), replace(loaded.predictor.maker, max_length=512)
    rows = loaded.predictor.kind.encode([Text(text)], [], maker)
    assert max(len(row["input_ids"]) for row in rows) < 200
    assert all(text[: row["_end"]].rstrip().endswith(".") and not row["_is_cut"] for row in rows)
