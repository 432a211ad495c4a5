"""Trees as targets, and other languages."""

import numpy as np
import pytest
import spacy
from spacy.training import Example
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer
from transformers import BertTokenizer

from base_dacbert.errors import InputError
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.parsing_dacbert import Parser
from preprocessing.arguments import DataArguments
from preprocessing.corpus.documents import Trees
from preprocessing.rows.estimate import estimate
from preprocessing.rows.packing import TreeTargets, within_rows
from preprocessing.rows.parsing import with_content_heads
from preprocessing.rows.prepare import prepare
from preprocessing.rows.prepared import read_rows

from .test_parsed_corpora import chunks, ud

GERMAN = "Die/2/NK Bären/3/SB schlafen/0/ROOT gern/3/MO"  # TIGER's labels, which give no chunks
FINNISH = "Äiti/2/nsubj istuu/0/root ison/4/amod talon/2/obl takana/4/case"


def prepared(tmp_path, sentence, *how, with_trees=True, **flags):
    (tmp_path / "trees.conllu").write_text((ud(sentence) + "\n") * 40, encoding="utf-8")
    settings = {"cache_dir": str(tmp_path / "cache"), "vocab_size": 200, "max_seq_length": 12} | flags
    return prepare(DataArguments(train_file=[str(tmp_path / "trees.conllu")], **settings), *how, with_trees=with_trees)


def arcs(data, split="train"):
    """Each target as its token, its relation and its head's token."""
    rows = read_rows(data.trees[split], np.arange(len(data.trees[split])))
    found = set()
    for ids, trees in zip(rows["input_ids"], rows["trees"], strict=True):
        tokens = data.tokenizer.convert_ids_to_tokens(ids.tolist())
        for place in np.flatnonzero(trees[:, 1]):
            found.add(
                (tokens[place], data.record.trees.relations[trees[place, 1] - 1], tokens[place + trees[place, 0]])
            )
    return found


def test_any_label_set_is_a_target_and_the_language_keeps_accents(tmp_path):
    data = prepared(tmp_path, GERMAN, "nothing", language="de")
    verb = "schlafen"
    assert arcs(data) == {("die", "nk", "bären"), ("bären", "sb", verb), (verb, "root", verb), ("gern", "mo", verb)}
    assert (data.record.language, data.record.parsing_core_seconds, data.tokenizer.parser) == ("de", 0, None)
    assert prepared(tmp_path, GERMAN, "nothing").tokenizer.tokenize("Bären") == ["baren"]
    assert prepared(tmp_path, GERMAN, "nothing", cased=True).tokenizer.tokenize("Bären") == ["Bären"]
    with pytest.raises(InputError, match="neither spaCy's nor UD's labels"):
        prepared(tmp_path, GERMAN, "all")


def test_a_dacbert_from_a_treebank_is_warned_that_its_language_has_no_parser(tmp_path, caplog):
    prepared(tmp_path, FINNISH, "sample", language="et", with_trees=False)
    assert "will need a parser" not in caplog.text
    prepared(tmp_path, FINNISH, "all", language="et", with_trees=False)
    assert "will need a parser for new text" in caplog.text and "--chunker learned" in caplog.text


def test_text_that_is_not_english_is_warned_of_in_a_dry_run_and_for_cached_rows(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("Äiti istuu ison talon takana.\n\n" * 200, encoding="utf-8")
    args = DataArguments(train_file=[str(tmp_path / "a.txt")], cache_dir=str(tmp_path / "cache"), max_seq_length=12)
    estimate(args, "nothing", warns=True)
    prepare(args, "nothing")
    estimate(args, "nothing")
    prepare(args, "nothing")
    assert caplog.text.count("Is it English?") == 3


def test_trees_that_were_edited_are_not_taken_from_the_cache(tmp_path):
    prepared(tmp_path, GERMAN, "nothing")
    assert ("gern", "mo", "baren") in arcs(prepared(tmp_path, GERMAN.replace("gern/3", "gern/2"), "nothing"))


def test_the_parser_gives_trees_to_a_sample_and_one_parse_serves_chunks_too(tmp_path, monkeypatch):
    monkeypatch.setattr("preprocessing.corpus.shards.SHARD_CHARS", 300)
    monkeypatch.setattr("preprocessing.corpus.shards.MIN_SHARD_CHARS", 300)
    texts = [f"The dog saw the cat. It has {n} legs. " * 10 for n in range(8)]
    (tmp_path / "a.txt").write_text("\n\n\n".join(texts))
    args = DataArguments(
        train_file=[str(tmp_path / "a.txt")], cache_dir=str(tmp_path / "cache"), max_seq_length=16, vocab_size=200
    )
    args.syntax_sample_words = 150
    plan = estimate(args, "nothing", with_trees=True)
    data = prepare(args, "nothing", with_trees=True)
    assert (data.record.trees.words, data.record.words, data.record.language) == (180, 720, "en")
    assert 100 < plan.words_to_parse < 400 and not data.has_chunks
    assert {("the", "det", "dog"), ("dog", "nsubj", "saw"), ("saw", "root", "saw")} <= arcs(data)
    both, alone = prepare(args, "all", with_trees=True), prepare(args, "all")
    assert both.trees["train"].column_names == ["input_ids", "chunk_lengths", "trees"]
    assert both.train[:]["chunk_lengths"] == alone.train[:]["chunk_lengths"]


@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "sentencepiece"])
def test_a_word_is_its_first_token(kind):
    text, words = "Cats don't swim", [(3, 0, 4), (2, 5, 7), (1, 7, 10), (0, 11, 15)]
    if kind == "wordpiece":
        pieces = ["[UNK]", "cat", "##s", "don", "'", "t", "swim"]
        tokenizer = BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).backend_tokenizer
    else:
        tokenizer = ByteLevelBPETokenizer() if kind == "bytes" else SentencePieceBPETokenizer()
        tokenizer.train_from_iterator(["Cat s don ' t swim"] * 3, show_progress=False)
    offsets = np.array(tokenizer.encode(text, add_special_tokens=False).offsets)
    labels = list("abcd")
    targets = TreeTargets(None, labels, labels).align(Trees(np.array(words), labels, labels), offsets)
    places = np.flatnonzero(targets[:, 1])
    assert [text[start:end].strip()[0] for start, end in offsets[places]] == ["C", "d", "'", "s"]
    assert (places + targets[places, 0] == places[-1]).all() and targets[places, 1].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "spacys, expected",
    [
        ("Cats/2/nsubj sat/2/root on/2/prep the/5/det mat/3/pobj", "2/nsubj 2/root 5/case 5/det 2/prep"),
        (
            "He/2/nsubj was/2/root very/4/advmod busy/2/acomp at/2/prep noon/5/pobj",
            "4/nsubj 4/cop 4/advmod 4/root 6/case 4/prep",
        ),
        ("Go/1/root out/1/prep of/2/prep town/3/pobj", "1/root 4/case 4/case 1/prep"),
        ("It/2/nsubj 's/2/root odd/2/acomp", "3/nsubj 3/cop 3/root"),
        ("There/2/expl is/2/root time/2/attr", "2/expl 2/root 2/attr"),
        ("Go/1/root to/1/prep Ann/2/pobj or/2/cc to/2/conj Al/5/pobj", "1/root 3/case 1/prep 3/cc 6/case 3/conj"),
        ("It/2/nsubj seems/2/root odd/2/acomp", "2/nsubj 2/root 2/acomp"),
    ],
)
def test_the_parsers_function_words_hang_from_their_content_words(spacys, expected):
    forms, heads, relations = zip(*(word.split("/") for word in spacys.split()), strict=True)
    text = "".join(form.ljust(10) for form in forms)
    places = [(int(heads[n]) - n - 1, 10 * n, 10 * n + len(form)) for n, form in enumerate(forms)]
    trees = with_content_heads(Trees(np.array(places), list(relations), list(relations)), text)
    found = [f"{n + 1 + trees.places[n, 0]}/{relation}" for n, relation in enumerate(trees.relations)]
    assert " ".join(found) == expected


def test_a_head_in_another_row_is_no_target():
    row = np.array([[[0, 0, 0], [-1, 1, 1], [-1, 2, 2], [1, 3, 3]]])
    assert within_rows(row)[0].tolist() == [[0, 0, 0], [0, 0, 0], [-1, 2, 2], [0, 0, 0]]


def test_chunks_need_no_guess_at_the_scheme(tmp_path):
    stanford = "The/2/det baker/5/nsubj was/5/cop very/5/advmod busy/0/root in/5/prep town/6/pobj"
    (tmp_path / "a.conll").write_text(ud(stanford))
    assert chunks(tmp_path / "a.conll") == ["COMP was very busy", "POBJ in town", "SV The baker was"]
    (tmp_path / "a.conll").write_text(ud(FINNISH), encoding="utf-8")
    assert chunks(tmp_path / "a.conll") == ["POBJ ison talon takana", "SV Äiti istuu"]


def test_a_pipeline_with_uds_labels_gives_chunks_in_its_own_language(tmp_path, caplog):
    spacy.util.fix_random_seed(0)
    nlp, text = spacy.blank("fi"), "Äiti näki koiran talon takana"
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    tree = {"heads": [1, 1, 1, 1, 3], "deps": ["nsubj", "ROOT", "obj", "obl", "case"]}
    examples = [Example.from_dict(nlp.make_doc(text), tree)]
    optimiser = nlp.initialize(lambda: examples)
    for _ in range(25):
        nlp.update(examples, sgd=optimiser)
    nlp.to_disk(tmp_path / "fi")
    (spans,) = Parser(str(tmp_path / "fi")).spans([text])
    found = [f"{AGREEMENT_TYPES[kind]} {text[start:end]}" for kind, start, end in spans]
    assert found == ["SV Äiti näki", "DOBJ näki koiran", "POBJ talon takana"]

    (tmp_path / "a.txt").write_text(f"{text}\n\n" * 200, encoding="utf-8")
    settings = {"parser": str(tmp_path / "fi"), "cache_dir": str(tmp_path / "cache"), "max_seq_length": 12}
    prepare(DataArguments(train_file=[str(tmp_path / "a.txt")], vocab_size=100, **settings))
    assert "will drop accents. To keep them, give --language fi" in caplog.text


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"language": "fi"}, "python -m spacy download fi_core_news_sm"),
        ({"language": "et"}, "spaCy publishes no parser for --language et"),
        ({"language": "fi", "parser": "en_core_web_sm"}, "is for the language en, but --language is fi"),
        ({"language": "Finnish"}, "ISO 639 code"),
    ],
)
def test_another_language_does_not_go_through_the_english_parser(tmp_path, monkeypatch, flags, message):
    monkeypatch.setattr("spacy.util.get_installed_models", list)
    (tmp_path / "a.txt").write_text("Äiti istuu talon takana.", encoding="utf-8")
    with pytest.raises((InputError, OSError), match=message):
        prepare(DataArguments(train_file=[str(tmp_path / "a.txt")], cache_dir=str(tmp_path / "cache"), **flags))
