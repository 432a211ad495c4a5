import json

import pandas as pd
import pytest

from base_dacbert.errors import InputError
from base_dacbert.files.table_flags import TableFlags
from preprocessing.tasks.kinds import kind_of
from preprocessing.tasks.roles import load_roles, with_roles
from preprocessing.tasks.tags import load_tags
from tests.support import real_data, saved

WORDS = [("#", "New", "York", '"'), ("Zoë", "#won", "1")]
TAGS = [("O", "B-LOC", "I-LOC", "O"), ("B-PER", "O", "O")]
RECORDS = [{"id": 7, "tokens": words, "ner_tags": tags} for words, tags in zip(WORDS, TAGS, strict=True)]


def lines(form, above=""):
    sentences = (enumerate(zip(*sentence, strict=True), start=1) for sentence in zip(WORDS, TAGS, strict=True))
    return "\n".join(above + "".join(form.format(n, *cells) + "\n" for n, cells in rows) for rows in sentences)


PLAIN, CONLLU = lines("{1}\t{2}"), lines("{0}\t{1}\t_\t{2}\tX{0}\t_\t0\tdep\t_\t_", "# sent_id = a\n")
SAVED_AS = {
    "plain.conll": PLAIN,
    "wnut.annotated": PLAIN.replace("\n\n", "\n\t\n"),
    "conll2003.txt": "-DOCSTART- -X- -X- O\n\n" + lines("{1} NN I-NP {2}"),
    "comments.txt": lines("{1} {2}", "# id = 1\n# from the news\n"),
    "numbered.tsv": lines("{0}\t{1}\t{2}"),
    "header.tsv": "Tag\tWord\tPOS\n" + lines("{2}\t{1}\tNN"),
    "titled.tsv": "My tags\n\ntag\tword\n" + lines("{2}\t{1}", "tag\tword\n"),
    "excel.txt": PLAIN.replace('"', '""""').replace("\n", "\t\t\r\n").encode("utf-16"),
    "quoted.tsv": lines('"{1}"\t"{2}"').replace('"""', '""""'),
    "iobes.conll": PLAIN.replace("I-LOC", "E-LOC").replace("B-PER", "S-PER"),
    "ud.conllu": CONLLU.replace("2\tNew", "2-3\tNY" + "\t_" * 8 + "\n2\tNew") + "3.1\tis" + "\t_" * 8,
    "plus.conllup": "# global.columns = ID FORM NER MISC\n" + lines("{0}\t{1}\t{2}\t_"),
    "rows.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "rows.parquet": pd.DataFrame(RECORDS).to_parquet(),
}
ROLES = "".join(
    line.replace(" * ", " _ _ _ _ _ _ _ _ ").replace(" ", "\t").replace("~", " ") + "\n"
    for line in [
        "#~sent_id~=~a",
        "1 Ann * _ ARG0 ARG0",
        "2 tried * try.01 V _",
        "3 running * run.02 ARG1 V",
        "",
        "1 Yes * _ ",
    ]
)


def tags_in(path, dev=None, column=None, metric=None, test=None, **flags):
    return load_tags("t", (path, dev or path, test), None, column, metric, TableFlags(**flags))


@pytest.mark.parametrize("name", SAVED_AS)
def test_tags_read_the_same_however_they_are_saved(name, tmp_path):
    path = saved(tmp_path, name, SAVED_AS[name])
    task = tags_in(path, test=path)
    assert kind_of(path, [], None, TableFlags())[0] == "tags"
    assert (task.train.texts, task.train.labels, task.test["t"].texts) == (WORDS, TAGS, WORDS)
    assert (task.metric, task.label_names) == ("entity_f1", ("O", "B-LOC", "B-PER", "I-LOC", "I-PER"))


@pytest.mark.parametrize(
    "name, content, kind",
    [
        ("a.tsv", "text\tlabel\nGood one.\t1\n\nBad one.\t0\n", "text"),
        ("a.tsv", "text\tlabel\ngood\t1\nbad\t0\n", "text"),
        ("a.csv", "text,label\n\nGood one,1\n\nBad one,0\n", "text"),
        ("a.csv", "text,label\nA bus,1\nA car,0\n\nA van,1\nA cab,0\nA jet,1\n", "text"),
        ("a.jsonl", '{"text": "Good.", "tokens": ["Good", "."], "label": 1}', "text"),
        ("a.txt", ROLES, "roles"),
    ],
)
def test_the_kind_is_told_from_the_file(name, content, kind, tmp_path):
    assert kind_of(saved(tmp_path, name, content), [], None, TableFlags())[0] == kind


def test_another_column_is_scored_by_accuracy_and_a_test_file_needs_no_tags(tmp_path):
    path, test = saved(tmp_path, "a.conllu", CONLLU), saved(tmp_path, "new.txt", lines("{1}"))
    for column in ("XPOS", "5"):
        task = tags_in(path, column=column, test=test)
        assert (task.metric, task.train.labels[1], task.test["t"].texts) == ("accuracy", ("X1", "X2", "X3"), WORDS)
    with pytest.raises(InputError, match=r"has no column 'ner'\. Give one of id, form"):
        tags_in(path, column="ner")


@pytest.mark.parametrize(
    "content, message",
    [
        *((PLAIN.replace("I-LOC", tag), f"line 3: the tag '{tag}' is not O") for tag in ("I_LOC", "I-", "LOC", "0")),
        (PLAIN.replace("\tI-LOC", ""), r"line 3: 1 column\(s\) where 2"),
        (PLAIN.replace("I-LOC", "I-LOC\tO"), r"line 3: 3 column\(s\) where 2"),
        (PLAIN.replace("York", ""), "line 3: the word is empty"),
        (CONLLU.replace("I-LOC", "_"), "line 4: 'York' has no upos"),
        (CONLLU.replace("3\tYork", "5\tYork"), "line 4: '5' stands where the word number 3 is due"),
        ('{"words": ["a", "b"], "tags": ["O"]}', r"line 1: 2 word\(s\), but 1 tag"),
        ('{"words": ["a", "b"], "tags": ["B-X", null]}', "line 1, word 2: 'b' has no tag"),
        ('{"words": ["a", "b"], "tags": "O O"}', "line 1: the words, and their tags, must be a list"),
    ],
)
def test_a_bad_tag_is_refused_with_its_place(content, message, tmp_path):
    with pytest.raises(InputError, match=f"bad.txt, {message}"):
        tags_in(saved(tmp_path, "bad.txt", content))


def test_doubled_line_endings_are_refused(tmp_path):
    with pytest.raises(InputError, match="a blank line after each word"):
        tags_in(saved(tmp_path, "a.conll", (PLAIN * 10).replace("\n", "\r\r\n").encode()))


def test_tags_before_the_words_need_the_columns_named(tmp_path):
    path = saved(tmp_path, "a.bio", lines("{2}\t{1}"))
    with pytest.raises(InputError, match="has tags where words are due"):
        tags_in(path)
    assert load_tags("t", (path, path, None), "2", "1", None, TableFlags()).train.labels == TAGS


def test_a_dev_tag_that_training_lacks_is_named(tmp_path, caplog):
    dev = saved(tmp_path, "dev.conll", PLAIN.replace("B-PER", "B-ORG"))
    assert tags_in(saved(tmp_path, "a.conll", PLAIN), dev).dev["t"].labels[1][0] == "B-ORG"
    assert f"'B-ORG' at {dev}, line 6" in caplog.text


def test_roles_are_read_and_written_back(tmp_path):
    path = saved(tmp_path, "a.conllu", ROLES)
    task = load_roles("t", (path, path, None), TableFlags())
    assert [sentence.predicates for sentence in task.train.texts] == [(1, 2), ()]
    assert task.train.labels == [("ARG0", "_", "ARG1", "ARG0", "_", "_"), ()]
    assert list(map("\t".join, with_roles(task.train.texts[0], task.train.labels[0]))) == ROLES.splitlines()[:4]


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("ARG1\tV", "ARG1\tV\t_", r"line 4: 3 role column\(s\), but column 11 names 2"),
        ("ARG1\tV", "ARG1", r"line 4: 1 role column\(s\), but column 11 names 2"),
        ("run.02", "_", r"line 2: 2 role column\(s\), but column 11 names 1"),
        ("ARG1", "(ARG1*)", "line 4, column 12: .* is not a role"),
    ],
)
def test_bad_roles_are_refused_with_their_place(old, new, message, tmp_path):
    path = saved(tmp_path, "bad.conllu", ROLES.replace(old, new))
    with pytest.raises(InputError, match=f"bad.conllu, {message}"):
        load_roles("t", (path, path, None), TableFlags())


def test_wnut_is_read_whole():
    task = tags_in(real_data("wnut") / "wnut17train.conll")
    assert (len(task.train), sum(map(len, task.train.texts)), len(task.label_names)) == (3394, 62730, 13)


@pytest.mark.parametrize(
    "content, message",
    [("Ann ran home .\nBob sat down .\n", "on a line of its own"), ("In\nNew York\n.\n", "line 2: 2 column")],
)
def test_a_test_file_loses_no_word(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        tags_in(saved(tmp_path, "train.conll", PLAIN), test=saved(tmp_path, "test.txt", content))


def test_a_last_column_that_may_not_be_the_tags_is_not_taken_in_silence(tmp_path, caplog):
    path = saved(tmp_path, "a.iob2", lines("{0}\t{1}\t{2}\t-\tannotator{0}"))
    with pytest.raises(InputError, match="IOB tags in column 3, but not in its last"):
        tags_in(path)
    assert tags_in(path, column="3").train.labels == TAGS
    tags_in(saved(tmp_path, "nested.tsv", lines("{0}\t{1}\t{2}\t{2}")))
    assert "IOB tags in column 3 too" in caplog.text


def test_entities_that_only_mark_their_ends_stay_apart(tmp_path):
    path = saved(tmp_path, "a.conll", "Ann I-PER\nLi E-PER\nBob I-PER\nYu E-PER\nleft O\n")
    assert tags_in(path).train.labels == [("I-PER", "I-PER", "B-PER", "I-PER", "O")]


def test_columns_of_tags_can_be_named(tmp_path):
    path = saved(tmp_path, "a.txt", lines("{2} {1} NN"))
    assert tags_in(path, column_names=["ner", "word", "pos"]).train.labels == TAGS


@pytest.mark.parametrize("content", [PLAIN.replace("I-LOC", "I_LOC"), CONLLU.replace("3\tYork", "5\tYork")])
def test_a_broken_sentence_of_tags_can_be_skipped(tmp_path, caplog, content):
    assert tags_in(saved(tmp_path, "a.conll", content), skip_broken=True).train.texts == WORDS[1:]
    assert "Leaving out the sentence at" in caplog.text


def test_a_broken_sentence_of_roles_can_be_skipped(tmp_path):
    path = saved(tmp_path, "a.conllu", ROLES + "\n" + ROLES.replace("ARG1\tV", "ARG1"))
    assert len(load_roles("t", (path, path, None), TableFlags(skip_broken=True)).train) == 3
