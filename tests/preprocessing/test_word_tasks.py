import json

import pandas as pd
import pytest

from base_dacbert.errors import InputError
from tasks_dacbert.kinds import read_task
from tasks_dacbert.task import TaskArguments
from tests.support import real_data, saved

WORDS = [("#", "New", "York", '"'), ("Zoë", "#won", "1")]
TAGS = [("O", "B-LOC", "I-LOC", "O"), ("B-PER", "O", "O")]
RECORDS = [{"id": 7, "tokens": words, "ner_tags": tags} for words, tags in zip(WORDS, TAGS, strict=True)]
WORD_ROWS = pd.DataFrame({"sentence_id": [0] * 4 + [1] * 3, "Word": sum(WORDS, ()), "Tag": sum(TAGS, ())})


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
    "numbered_rows.csv": WORD_ROWS.to_csv(index=False),
    "named_once.csv": WORD_ROWS.assign(sentence_id=["s1", "", "", "", "s2", "", ""]).to_csv(index=False, sep=";"),
    "blank_rows.csv": WORD_ROWS[["Word", "Tag"]].to_csv(index=False).replace("Zoë", ",\nZoë"),
    "word_rows.parquet": WORD_ROWS.to_parquet(),
    "lists.csv": pd.DataFrame(json.loads(json.dumps(RECORDS))).to_csv(index=False),
    "beside_upos.conllup": "# global.columns = ID FORM UPOS NE\n" + lines("{0}\t{1}\tX\t{2}"),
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


def task_in(path, dev=None, **flags):
    return read_task(TaskArguments(train_file=str(path), validation_file=str(dev or path), **flags))


def tags_in(path, dev=None, column=None, **flags):
    return task_in(path, dev, task_kind="tags", label_column_name=column, **flags)


@pytest.mark.parametrize("name", SAVED_AS)
def test_tags_read_the_same_however_they_are_saved(name, tmp_path):
    task = task_in(saved(tmp_path, name, SAVED_AS[name]))
    assert (task.train.texts, task.train.labels) == (WORDS, TAGS)
    assert (task.kind.metric, task.kind.labels) == ("entity_f1", ("O", "B-LOC", "B-PER", "I-LOC", "I-PER"))


@pytest.mark.parametrize(
    "name, content, kind",
    [
        ("a.tsv", "text\tlabel\nGood one.\t1\n\nBad one.\t0\n", "Texts"),
        ("a.tsv", "text\tlabel\ngood\t1\nbad\t0\n", "Texts"),
        ("a.tsv", "text\tlabel\n" + "とても良い\t1\n悪い\t0\n\n" * 4, "Texts"),
        ("a.csv", "text,label\n\nGood one,1\n\nBad one,0\n", "Texts"),
        ("a.csv", "text,label\nA bus,1\nA car,0\n\nA van,1\nA cab,0\nA jet,1\n", "Texts"),
        ("a.csv", "text,label\nAnn,B\nBob,O\nCy,B\nDi,A\n", "Texts"),
        ("a.jsonl", '{"text": "Good.", "tokens": ["Good", "."], "label": 1}\n{"text": "Bad.", "label": 0}', "Texts"),
        ("a.csv", "sent_id,token,pos\n1,It,PRON\n1,is,AUX\n2,So,ADV\n2,be,AUX\n", "Tags"),
        ("a.txt", ROLES, "Roles"),
    ],
)
def test_the_kind_is_told_from_the_file(name, content, kind, tmp_path):
    assert type(task_in(saved(tmp_path, name, content)).kind).__name__ == kind


def test_a_kind_that_only_blank_lines_show_is_said_in_a_quiet_run_too(tmp_path, caplog):
    task_in(saved(tmp_path, "a.txt", "It PRON\nis AUX\n\n" * 3))
    assert [record.levelname for record in caplog.records if "as tagged words" in record.message] == ["WARNING"]


def test_another_column_is_scored_by_accuracy(tmp_path):
    path = saved(tmp_path, "a.conllu", CONLLU)
    for column in ("XPOS", "5"):
        task = tags_in(path, column=column)
        assert (task.kind.metric, task.train.labels[1]) == ("accuracy", ("X1", "X2", "X3"))
    with pytest.raises(InputError, match=r"has no column 'ner'\. Give one of id, form"):
        tags_in(path, column="ner")


@pytest.mark.parametrize(
    "content, message",
    [
        *((PLAIN.replace("I-LOC", tag), f"line 3: the tag '{tag}' is not O") for tag in ("I_LOC", "I-", "LOC", "0")),
        (PLAIN.replace("\tI-LOC", ""), r"line 3: 1 column where 2"),
        (PLAIN.replace("I-LOC", "I-LOC\tO"), r"line 3: 3 columns where 2"),
        (PLAIN.replace("York", ""), "line 3: the word is empty"),
        (CONLLU.replace("I-LOC", "_"), "line 4: 'York' has no upos"),
        (CONLLU.replace("3\tYork", "5\tYork"), "line 4: '5' stands where the word number 3 is due"),
        ('{"words": ["a", "b"], "tags": ["O"]}', r"line 1: 2 words, but 1 tag"),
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
    assert tags_in(path, column="1", text_column_names=["2"]).train.labels == TAGS


def test_a_dev_tag_that_training_lacks_is_named(tmp_path, caplog):
    dev = saved(tmp_path, "dev.conll", PLAIN.replace("B-PER", "B-ORG"))
    assert tags_in(saved(tmp_path, "a.conll", PLAIN), dev).dev["custom"].labels[1][0] == "B-ORG"
    assert f"'B-ORG' at {dev}, line 6" in caplog.text


ROLES_AS = {
    "english.conllu": ROLES,
    "french.conllu": ROLES.replace("_\t_\ttry", "Y\ttry")
    .replace("_\t_\trun", "Y\trun")
    .replace("_\t_\tARG0\tARG0", "_\tARG0\tARG0")
    .replace("\tV", "\t_")
    .replace("_\t_\t\n", "_\n"),
    "second.conllup": "# global.columns = ID FORM UP:PRED UP:ARGHEADS UP:ARGSPANS\n1\tAnn\t_\t_\t_\n"
    "2\ttried\ttry.01\tARG0:1|ARG1:3\t_\n3\trunning\trun.02\tARG0:1\t_\n\n1\tYes\t_\t_\t_\n",
}


@pytest.mark.parametrize("name", ROLES_AS)
def test_roles_read_the_same_in_each_layout(name, tmp_path):
    task = task_in(saved(tmp_path, name, ROLES_AS[name]))
    assert [sentence[:2] for sentence in task.train.texts] == [(("Ann", "tried", "running"), (1, 2)), (("Yes",), ())]
    assert task.train.labels == [("ARG0", "_", "ARG1", "ARG0", "_", "_"), ()]


@pytest.mark.parametrize(
    "content",
    [
        "# global.columns = ID UPOS NER\n1\tPROPN\tB-PER\n2\tVERB\tO\n",
        lines("{0}\t_\t_\t{2}\t_\t_\t0\tdep\t_\t_"),
        ROLES.replace("Ann", "_").replace("tried", "_").replace("running", "_").replace("Yes", "_"),
    ],
)
def test_a_file_without_words_is_refused(content, tmp_path):
    with pytest.raises(InputError, match="has no words"):
        task_in(saved(tmp_path, "a.conllup", content))


TEXT, MARKED = "(Dr Li's at New York.)", [(12, 20, "Big town"), (1, 6, "PER")]
OBJECTS = [{"start": start, "end": end, "labels": [label]} for start, end, label in MARKED]
SPANS_AS = {
    "doccano.jsonl": [{"text": "No.", "label": []}, {"text": TEXT, "label": MARKED}],
    "relations.jsonl": [
        {"text": "No.", "entities": []},
        {"text": TEXT, "entities": [{"start_offset": s, "end_offset": e, "label": label} for s, e, label in MARKED]},
    ],
    "studio_min.json": [{"text": "No."}, {"text": TEXT, "label": OBJECTS}],
    "studio.json": [
        {"data": {"text": text}, "annotations": [{"result": [{"from_name": "who", "value": span} for span in spans]}]}
        for text, spans in (("No.", []), (TEXT, OBJECTS))
    ],
}


@pytest.mark.parametrize("name", SPANS_AS)
def test_spans_in_a_text_become_tagged_words(name, tmp_path):
    content = "\n".join(map(json.dumps, SPANS_AS[name])) if name.endswith("l") else json.dumps(SPANS_AS[name])
    task = task_in(saved(tmp_path, name, content))
    assert task.train.texts[1] == ("(", "Dr", "Li", "'s", "at", "New", "York", ".", ")")
    assert task.train.labels == [("O", "O"), ("O", "B-PER", "I-PER", "O", "O", "B-Big town", "I-Big town", "O", "O")]


@pytest.mark.parametrize("span, message", [((4, 8, "X"), "at 1 and 4 overlap"), ((20, 99, "X"), "within the text")])
def test_spans_that_tags_cannot_hold_are_refused(span, message, tmp_path):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        task_in(saved(tmp_path, "a.jsonl", json.dumps({"text": TEXT, "label": [*MARKED, span]})))


@pytest.mark.parametrize("form", ["{1} {2}", "{1}\t{2}", "{1} -X- _ {2}"])
def test_an_entitys_type_may_have_spaces(form, tmp_path):
    task = task_in(saved(tmp_path, "a.conll", lines(form).replace("LOC", "Place of birth")))
    assert (task.kind.metric, task.train.labels[0][1:3]) == ("entity_f1", ("B-Place of birth", "I-Place of birth"))


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("ARG1\tV", "ARG1\tV\t_", r"line 4: 3 role columns, but column 11 names 2"),
        ("ARG1\tV", "ARG1", r"line 4: 1 role column, but column 11 names 2"),
        ("run.02", "_", r"line 2: 2 role columns, but column 11 names 1"),
        ("ARG1", "(ARG1*)", "line 4, column 12: .* is not a role"),
    ],
)
def test_bad_roles_are_refused_with_their_place(old, new, message, tmp_path):
    path = saved(tmp_path, "bad.conllu", ROLES.replace(old, new))
    with pytest.raises(InputError, match=f"bad.conllu, {message}"):
        task_in(path)


def test_wnut_is_read_whole():
    task = tags_in(real_data("wnut") / "wnut17train.conll")
    assert (len(task.train), sum(map(len, task.train.texts)), len(task.kind.labels)) == (3394, 62730, 13)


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
    assert len(task_in(path, skip_broken=True).train) == 3
