import json
import unicodedata
from pathlib import Path

import datasets
import pandas as pd
import pytest

from base_dacbert.errors import InputError
from preprocessing.delimited import TableFlags
from preprocessing.tables import read_table
from tasks_dacbert.glue import GLUE_TASKS, glue_task_names, load_glue_task
from tasks_dacbert.kinds import read_task
from tasks_dacbert.task import TaskArguments
from tests.support import real_data, saved

ROWS = [('"Open quote', "good"), ("n/a", "bad"), ('She said "no", twice; café', "bad"), ("NA", "good")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
PLAIN_TSV = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
CSV = FRAME.to_csv(index=False, lineterminator="\n")


def task_in(train, dev=None, **flags):
    return read_task(TaskArguments(train_file=str(train), validation_file=str(dev or train), **flags))


def own(folder, name, content, validation=None, **flags):
    return task_in(saved(folder, name, content), saved(folder, f"dev_{name}", validation or content), **flags)


def table(*labels):
    return pd.DataFrame({"text": [f"Row {n}." for n in range(len(labels))], "label": labels}).to_csv(index=False)


SAVED_AS = {
    "plain.tsv": PLAIN_TSV,
    "pandas.tsv": FRAME.to_csv(sep="\t"),
    "all_quoted.tsv": FRAME.to_csv(sep="\t", index=False, quoting=1),
    "excel_unicode.txt": PLAIN_TSV.replace("\n", "\r\n").encode("utf-16"),
    "plain.csv": CSV,
    "excel.csv": CSV.replace("\n", ",,\r\n").encode("utf-8-sig"),
    "german.csv": ("sep=;\n" + FRAME.to_csv(sep=";", index=False)).encode("cp1252"),
    "titled.csv": "My data, version 2\n\n" + CSV.replace("text,label", "Text, Label") + ",\n\n",
    "pasted.csv": unicodedata.normalize("NFD", CSV).replace("She ", "She\u00a0").replace("a,bad", "a,\uff42ad"),
    "joined.csv": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "a.jsonl": FRAME.to_json(orient="records", lines=True),
    "a.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_gives_the_same_task_however_it_was_saved(tmp_path, name):
    task = own(tmp_path, name, SAVED_AS[name])
    assert task.train.texts == [(text,) for text, _ in ROWS]
    assert (task.kind.labels, task.train.labels, task.kind.metric) == (("bad", "good"), [1, 0, 0, 1], "accuracy")


def test_a_given_encoding(tmp_path):
    task = own(tmp_path, "a.csv", "text,label\nСудья,да\nb,нет".encode("cp1251"), encoding="cp1251")  # noqa: RUF001
    assert (task.kind.labels, task.train.texts[0]) == (("да", "нет"), ("Судья",))


def test_a_quoted_line_break_in_a_tsv(tmp_path):
    frame = pd.DataFrame({"text": ["two\nlines", "a\ttab"], "label": [10, 2.0]})
    task = own(tmp_path, "a.tsv", frame.to_csv(sep="\t", index=False))
    assert (task.train.texts, task.kind.labels) == ([("two\nlines",), ("a\ttab",)], ("2", "10"))


@pytest.mark.parametrize("name, separator", [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.parametrize("texts", [["one", "", "two"], ["one\nline", "two"]])
def test_a_file_of_one_column_keeps_its_rows(tmp_path, name, separator, texts):
    pd.DataFrame({"text": texts}).to_csv(tmp_path / name, sep=separator, index=False)
    assert [row.cells["text"] for row in read_table(tmp_path / name, ["text"])] == texts


def test_rows_that_stray_quotes_may_have_joined_are_pointed_out(tmp_path, caplog):
    own(tmp_path, "a.csv", 'label,text\npos,"Great\nneg,awful 5"\nneg,no')
    assert "stray quote has not joined rows at" in caplog.text


def test_signs_as_classes_and_an_ambiguous_comma(tmp_path):
    assert own(tmp_path, "a.csv", "text,label\na,+\nb,-").kind.labels == ("+", "-")
    with pytest.raises(InputError, match=r"line 3: .*thousands"):
        own(tmp_path, "b.csv", 'text,label\na,950\nb,"1,200"', do_regression=True)
    with pytest.raises(InputError, match="must differ"):
        task_in(tmp_path / "a.csv", text_column_names=["Label"])


def test_scores(tmp_path):
    task = own(tmp_path, "a.csv", "text,label\na,0.5\nb,2")
    assert (task.kind.labels, task.train.labels, task.kind.metric) == ((), [0.5, 2], "pearson")
    assert own(tmp_path, "b.csv", "text;label\na;0,5\nb;2", do_regression=True).train.labels == [0.5, 2]


@pytest.mark.parametrize(
    "name, train, validation, message",
    [
        ("a.csv", CSV, "text,label\na,good\nb,ugly", "dev_a.csv, line 3: unknown label 'ugly'"),
        ("a.csv", "text,label\na,good\n\nb,\nc,bad", None, "a.csv, line 4: the label is missing"),
        ("a.csv", "text,label\na,0.5\nb,NaN\nc,1", None, "line 3: the label is missing"),
        ("a.csv", "text,label\na,0.5\nb,high\nc,1", None, "line 3: the label 'high' is not a number"),
        ("a.csv", "text;label\na;0,5\nb;2", None, "line 2: .*--do_regression"),
        ("a.csv", "sentence,label\na,b", None, r"no column 'text', only \['sentence', 'label'\]"),
        ("a.csv", "text,label,label\na,b,c", None, "two columns"),
        ("a.csv", "text,label\none, two,good", None, "line 2: 3 cell"),
        ("a.csv", 'text,label\n"open,good\nb,bad', None, "line 2: a quote"),
        ("a.tsv", "text\tlabel\nbroken\nline\tgood", None, "line 2: 1 cell"),
        ("a.csv", "text,label\na,good\nb,good.", None, "line 3: .*full stop"),
        ("a.csv", "text,label\na,good\nb,?\nc,bad", None, "line 3: the label is missing"),
        ("a.csv", "text,label\n", None, "has no rows"),
        ("a.csv", "text,label\na,good\nb,good", None, "only one label"),
        ("a.jsonl", json.dumps({"text": "a", "label": [[1], 2]}), None, "line 1: .*not a name or a number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, train, validation, message):
    with pytest.raises(InputError, match=message):
        own(tmp_path, name, train, validation)


def test_glues_original_columns(tmp_path):
    parses = "sentence1_binary_parse sentence2_binary_parse sentence1_parse sentence2_parse"
    start = f"index promptID pairID genre {parses} sentence1 sentence2 label1".split()
    (tmp_path / "MNLI").mkdir()
    for name, extra in [("train", 0), ("dev_matched", 4), ("dev_mismatched", 4)]:
        header = [*start, *(f"label{n + 2}" for n in range(extra)), "gold_label"]
        row = [*"01234567", '"A', "n/a", *["neutral"] * (1 + extra), "contradiction"]
        (tmp_path / "MNLI" / f"{name}.tsv").write_text("\t".join(header) + "\n" + "\t".join(row) + "\n")
    task = load_glue_task("mnli", tmp_path, "", with_test=False)
    assert list(task.dev) == ["MNLI-m", "MNLI-mm"]
    assert [(split.texts, split.labels) for split in (task.train, *task.dev.values())] == [([('"A', "n/a")], [2])] * 3


def test_glue_in_the_hubs_layout(tmp_path):
    splits = ("train", "validation_matched", "validation_mismatched", "test_matched", "test_mismatched")
    files = "".join(f"  - split: {split}\n    path: mnli/{split}-*\n" for split in splits)
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n- config_name: mnli\n  data_files:\n{files}---\n")
    for number, split in enumerate(splits):
        rows = {"premise": [split], "hypothesis": ["b"], "label": [number if number < 3 else -1], "idx": [0]}
        datasets.Dataset.from_dict(rows).to_parquet(tmp_path / "mnli" / f"{split}-00000-of-00001.parquet")
    task = load_glue_task("mnli", None, str(tmp_path), with_test=True)
    assert [split.labels for split in (task.train, *task.dev.values())] == [[0], [1], [2]]
    assert task.test["MNLI-mm"].texts == [("test_mismatched", "b")]


def test_task_names():
    assert glue_task_names(["SST-2,rte", "sts_b", "RTE"]) == ["sst2", "rte", "stsb"]
    assert len(glue_task_names(["all"])) == 9


@pytest.mark.parametrize("name", GLUE_TASKS)
def test_every_line_of_the_real_files_is_one_row(name):
    task = load_glue_task(name, real_data("glue"), "", with_test=False)
    for split in (task.train, *task.dev.values()):
        assert len(split) == len(Path(split.source).read_bytes().splitlines()) - (name != "cola")


@pytest.mark.parametrize("name, separator, quoting", [("a.csv", ",", 1), ("a.csv", ";", 0), ("a.tsv", "\t", 0)])
def test_files_without_a_header(tmp_path, name, separator, quoting):
    frame, files = FRAME.assign(id=range(4)), tuple(tmp_path / f"{split}_{name}" for split in ("train", "dev"))
    for path, columns in zip(files, [["label", "id", "text"], ["id", "text", "label"]], strict=True):
        frame[columns].to_csv(path, sep=separator, quoting=quoting, index=False, header=path == files[1])
    with pytest.raises(InputError, match="--column_names"):
        task_in(*files)
    task = task_in(*files, column_names=["label,id", "text"])
    assert (task.train.texts, task.train.labels) == (task.dev["custom"].texts, [1, 0, 0, 1])
    assert task.train.texts[1:] == [(text,) for text, _ in ROWS[1:]]


@pytest.mark.parametrize("row", ["one, two,bad", '"open,bad', '"closed" early,bad', "short", "no label,"])
def test_a_broken_row_is_skipped_and_listed(tmp_path, caplog, row):
    path = saved(tmp_path, "a.csv", f'text,label\na,good\n{row}\nb,bad\n"c",good\n')
    with pytest.raises(InputError, match=r"line 3: .*--skip_broken"):
        task_in(path)
    task = task_in(path, skip_broken=True)
    assert task.train.texts == [("a",), ("b",), ("c",)] and f"Leaving out the row at {path}, line 3" in caplog.text


def test_a_file_that_is_mostly_broken_is_not_skipped_through(tmp_path):
    with pytest.raises(InputError, match="Too many to skip: 3 of 5"):
        own(tmp_path, "a.csv", "text,label\na,good\nb,bad\n" + "c,d,bad\n" * 3, skip_broken=True)


def test_a_question_that_breaks_its_line_in_qqp(tmp_path):
    rows = ["id\tquestion1\tquestion2\tis_duplicate", '0\t"A\tB\t1', "1\tC", "D\t0", '2\t"E" x\tF\t0', "3\tG\tH\t1"]
    for name in ("train", "dev"):
        saved(tmp_path, f"QQP/{name}.tsv", "\n".join(rows))
    task = load_glue_task("qqp", tmp_path, "", False, TableFlags(skip_broken=True))
    assert task.train.texts == [('"A', "B"), ('"E" x', "F"), ("G", "H")]


@pytest.mark.parametrize("last, warning", [("Total,8", "is the only row of the class '8'"), ("Sum,1", "reads 'Sum'")])
def test_a_row_that_is_no_example_is_named(tmp_path, caplog, last, warning):
    own(tmp_path, "a.csv", f"text,label\na,0\nb,1\nc,0\nd,1\n{last}")
    (said,) = (record.message for record in caplog.records if record.name.endswith("text_labels"))
    assert f"a.csv, line 6 {warning}" in said


def test_labels_that_differ_in_case_stay_apart_with_a_warning(tmp_path, caplog):
    assert own(tmp_path, "a.csv", table("Mb", "MB", "m²", "m2")).kind.labels == ("m2", "MB", "Mb", "m²")
    assert "differ only in case, and each counts: MB and Mb" in caplog.text


@pytest.mark.parametrize(
    "labels",
    [
        ["4.2", "4.20", "0.5"] * 3,
        ["3.1", "3.2", "7.4"] * 3,
        ["01.11", "10.71", "47.3"],
        [str(1500 + 137 * n) for n in range(8)],
        [str(18 + n % 40) for n in range(120)],
    ],
    ids=["versions", "chapters", "industries", "rents", "ages"],
)
def test_numbers_that_may_be_codes_or_scores_get_a_question(labels, tmp_path):
    with pytest.raises(InputError, match="--do_regression true or false"):
        own(tmp_path, "a.csv", table(*labels))
    assert set(own(tmp_path, "a.csv", table(*labels), do_regression=False).kind.labels) == set(labels)
    assert own(tmp_path, "a.csv", table(*labels), do_regression=True).train.labels == list(map(float, labels))


@pytest.mark.parametrize(
    "labels, metric",
    [
        (["1", "2.5", "4.5"] * 3, "pearson"),
        (["0.1", "0.7", "0.9"] * 3, "pearson"),
        (["-1", "0", "1"] * 3, "accuracy"),
        (["200", "404", "500"] * 3, "accuracy"),
        (list(map(str, range(77))), "accuracy"),
        (["Sci/Tech", "Tech", "very good", "good", "C++", "C", "Food, Drink"], "accuracy"),
    ],
)
def test_ordinary_labels_get_no_question(labels, metric, tmp_path):
    assert own(tmp_path, "a.csv", table(*labels)).kind.metric == metric


@pytest.mark.parametrize("separator", ["|", "; ", ",", " ", "+"])
def test_joined_labels_get_a_question_and_then_are_several(separator, tmp_path):
    content = table("jazz", f"folk{separator}jazz", "folk", f"jazz{separator}soul")
    with pytest.raises(InputError, match=f"line [35]: .*--multi_label --label_separator '[{separator[0]}]'"):
        own(tmp_path, "a.csv", content)
    for flags in ({"multi_label": True}, {"label_separator": separator[0]}):
        task = own(tmp_path, "a.csv", content + "None of them.,\n", **flags)
        assert (task.kind.labels, task.train.labels) == (("folk", "jazz", "soul"), [(1,), (0, 1), (0,), (1, 2), ()])
    assert len(own(tmp_path, "a.csv", content, multi_label=False).kind.labels) == 4


def of_label_studio(text, *answers):
    results = ([{"from_name": "topic", "type": "choices", "value": {"choices": choices}}] for choices in answers)
    return {"id": 1, "annotations": [{"result": result} for result in results], "data": {"text": text}}


@pytest.mark.parametrize("last, labels", [(["tea"], [1, 0, 1]), (["milk", "tea"], [(1,), (0,), (0, 1)])])
@pytest.mark.parametrize("name", ["doccano.jsonl", "pandas.csv", "studio.json", "studio_min.json", "fasttext.train"])
def test_what_tools_export_gives_one_class_or_several(name, last, labels, tmp_path):
    rows = [("Green, please.", ["tea"]), ("A glass of it.", ["milk"]), ("With a dash.", last)]
    content = {
        "doccano.jsonl": "\n".join(json.dumps({"text": text, "label": label, "Comments": []}) for text, label in rows),
        "pandas.csv": pd.DataFrame(rows, columns=["text", "labels"]).to_csv(),
        "studio.json": json.dumps([of_label_studio(*row) for row in rows]),
        "studio_min.json": json.dumps([{"text": t, "label": {"choices": c} if c[1:] else c[0]} for t, c in rows]),
        "fasttext.train": "".join(f"__label__{' __label__'.join(label)} {text}\n" for text, label in rows),
    }[name]
    task = own(tmp_path, name, content, column_names=["label", "text"] if "fast" in name else [])
    assert (task.kind.labels, task.train.labels) == (("milk", "tea"), labels)
    assert task.train.texts == [(text,) for text, _ in rows]


def test_annotators_who_disagree_are_not_settled_in_silence(tmp_path):
    tasks = [of_label_studio("One.", ["a"], ["a"]), of_label_studio("Two.", ["a"], ["b"])]
    with pytest.raises(InputError, match="item 2: its annotators disagree"):
        own(tmp_path, "a.json", json.dumps(tasks))
    tasks[1]["annotations"][1]["ground_truth"] = True
    assert own(tmp_path, "a.json", json.dumps(tasks)).train.labels == [0, 1]


def test_a_coarse_and_a_fine_class_before_each_question(tmp_path):
    lines = "LOC:city Where is it ?\nHUM:ind Who won , then ?\nLOC:city Which town ?\n"
    task = own(tmp_path, "questions.label", lines, column_names=["label", "text"])
    assert (task.kind.labels, task.train.texts[1]) == (("HUM:ind", "LOC:city"), ("Who won , then ?",))


def test_parquet_gives_its_class_names_and_has_no_class_of_minus_one(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["spam", "ham"]))
    datasets.Dataset.from_dict({"text": list("abc"), "label": [0, -1, 1]}, features).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="row 2: the label is missing"):
        task_in(tmp_path / "a.parquet")
    task = task_in(tmp_path / "a.parquet", skip_broken=True)
    assert [task.kind.labels[number] for number in task.train.labels] == ["spam", "ham"]


@pytest.mark.parametrize("cell", ["['joy' 'love']", "('joy', 'love')", "{'joy', 'love'}", "['joy'\n 'love']"])
def test_several_labels_as_numpy_or_python_writes_them(tmp_path, cell):
    assert own(tmp_path, "a.csv", table(cell, "['fear']")).kind.labels == ("fear", "joy", "love")


def test_words_as_datasets_writes_them_to_a_csv(tmp_path):
    rows = datasets.Dataset.from_dict({"tokens": [["Ann", "isn't", "in"]], "ner_tags": [["B-PER", "O", "O"]]})
    rows.to_csv(tmp_path / "a.csv")
    assert task_in(tmp_path / "a.csv").train.texts == [("Ann", "isn't", "in")]


@pytest.mark.parametrize(
    ("labels", "question"),
    [
        (["rock", "rock, live", "jazz", "jazz, vocal"], "several labels"),
        (["a|x", "b|y", "a|y", "b|x"], "several labels"),
        ([f"{number}.5%" for number in range(30)], "leave out its unit"),
    ],
)
def test_labels_in_doubt_get_a_question(tmp_path, labels, question):
    with pytest.raises(InputError, match=question):
        own(tmp_path, "a.csv", table(*labels * 3))


def test_classes_that_look_like_tags_stay_classes(tmp_path):
    content = "text,label\n" + "lymphoma,B-cell\nthymus,T-cell\n" * 3
    assert own(tmp_path, "a.csv", content).kind.labels == ("B-cell", "T-cell")


@pytest.mark.parametrize("header", ["doc_id,sentence_id,word,pos,ner_tag", "id,other,word,pos,tag"])
def test_a_word_in_each_row_under_any_id(tmp_path, header):
    rows = "".join(f"d{n},1,Ann,N,B-PER\nd{n},1,left,V,O\n" for n in range(3))
    assert own(tmp_path, "a.csv", f"{header}\n{rows}").train.labels == [("B-PER", "O")] * 3


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"labels": [{"start": 1, "end": 4, "label": "PER", "text": "Ann"}]}, "has the offsets of 'nn '"),
        ({"label": [[0, 3, "PER"]]}, "Name them alike"),
        ({"spans": [], "labels": [], "answer": "reject"}, "answer was to reject it"),
    ],
)
def test_spans_that_cannot_be_trusted_are_refused(tmp_path, second, message):
    rows = [{"text": "Ann left.", "labels": [[0, 3, "PER"]]}, {"text": "Ann left.", **second}]
    with pytest.raises(InputError, match=message):
        own(tmp_path, "a.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
