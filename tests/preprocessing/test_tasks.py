import json
import unicodedata
from pathlib import Path

import datasets
import pandas as pd
import pytest

from base_dacbert.errors import InputError
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.tables import read_table
from preprocessing.tasks.blimp import COLUMNS, Pair, load_pairs
from preprocessing.tasks.glue import GLUE_TASKS, glue_task_names, load_glue_task
from preprocessing.tasks.own_task import load_own_task
from tests.support import real_data, saved

ROWS = [('"Open quote', "good"), ("n/a", "bad"), ('She said "no", twice; café', "bad"), ("NA", "good")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
PLAIN_TSV = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
CSV = FRAME.to_csv(index=False, lineterminator="\n")


def own(folder, name, content, validation=None, is_regression=None):
    for path, text in ((folder / name, content), (folder / f"dev_{name}", validation or content)):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_own_task(
        "custom", (folder / name, folder / f"dev_{name}", None), ["text"], "label", is_regression, None
    )


SAVED_AS = {
    "plain.tsv": PLAIN_TSV,
    "pandas.tsv": FRAME.to_csv(sep="\t"),
    "all_quoted.tsv": FRAME.to_csv(sep="\t", index=False, quoting=1),
    "excel_unicode.txt": PLAIN_TSV.replace("\n", "\r\n").encode("utf-16"),
    "plain.csv": CSV,
    "excel.csv": CSV.replace("\n", ",,\r\n").encode("utf-8-sig"),
    "german.csv": ("sep=;\n" + FRAME.to_csv(sep=";", index=False)).encode("cp1252"),
    "titled.csv": "My data, version 2\n\n" + CSV.replace("text,label", "Text, Label") + ",\n\n",
    "cased.csv": CSV.replace(",bad\nNA,good", ",BAD \nNA,Good").replace('",bad', '",Bad'),
    "pasted.csv": unicodedata.normalize("NFD", CSV).replace("She ", "She\u00a0").replace("a,bad", "a,\uff42ad"),
    "joined.csv": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "a.jsonl": FRAME.to_json(orient="records", lines=True),
    "a.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_gives_the_same_task_however_it_was_saved(tmp_path, name):
    task = own(tmp_path, name, SAVED_AS[name])
    assert task.train.texts == [(text,) for text, _ in ROWS]
    assert (task.label_names, task.train.labels, task.metric) == (("bad", "good"), [1, 0, 0, 1], "accuracy")


def test_a_given_encoding(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes("text,label\nСудья,да\nb,нет".encode("cp1251"))  # noqa: RUF001
    task = load_own_task("custom", (path, path, path), ["text"], "label", None, None, TableFlags("cp1251"))
    assert (task.label_names, task.test["custom"].texts[0]) == (("да", "нет"), ("Судья",))


def test_a_quoted_line_break_in_a_tsv(tmp_path):
    frame = pd.DataFrame({"text": ["two\nlines", "a\ttab"], "label": [10, 2.0]})
    task = own(tmp_path, "a.tsv", frame.to_csv(sep="\t", index=False))
    assert (task.train.texts, task.label_names) == ([("two\nlines",), ("a\ttab",)], ("2", "10"))


@pytest.mark.parametrize("name, separator", [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.parametrize("texts", [["one", "", "two"], ["one\nline", "two"]])
def test_a_file_of_one_column_keeps_its_rows(tmp_path, name, separator, texts):
    pd.DataFrame({"text": texts}).to_csv(tmp_path / name, sep=separator, index=False)
    assert [text for _, (text,) in read_table(tmp_path / name, ["text"])] == texts


def test_rows_that_stray_quotes_may_have_joined_are_pointed_out(tmp_path, caplog):
    own(tmp_path, "a.csv", 'label,text\npos,"Great\nneg,awful 5"\nneg,no')
    assert "stray quote has not joined rows at" in caplog.text


def test_signs_as_classes_and_an_ambiguous_comma(tmp_path):
    assert own(tmp_path, "a.csv", "text,label\na,+\nb,-").label_names == ("+", "-")
    with pytest.raises(InputError, match=r"line 3: .*thousands"):
        own(tmp_path, "b.csv", 'text,label\na,950\nb,"1,200"', is_regression=True)
    with pytest.raises(InputError, match="must differ"):
        load_own_task("custom", (tmp_path / "a.csv", tmp_path / "a.csv", None), ["Label"], "label", None, None)


def test_scores(tmp_path):
    task = own(tmp_path, "a.csv", "text,label\na,0.5\nb,2")
    assert (task.label_names, task.train.labels, task.metric) == ((), [0.5, 2], "pearson")
    assert own(tmp_path, "b.csv", "text;label\na;0,5\nb;2", is_regression=True).train.labels == [0.5, 2]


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
        ("a.jsonl", json.dumps({"text": "a", "label": [1, 2]}), None, "line 1: .*not a single value"),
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
def test_files_without_a_header_and_a_test_file_without_labels(tmp_path, name, separator, quoting):
    frame, files = FRAME.assign(id=range(4)), tuple(tmp_path / f"{split}_{name}" for split in ("train", "dev", "test"))
    for path, columns in zip(files, [["label", "id", "text"], ["id", "text", "label"], ["id", "text"]], strict=True):
        frame[columns].to_csv(path, sep=separator, quoting=quoting, index=False, header=path == files[1])
    with pytest.raises(InputError, match="--column_names"):
        load_own_task("t", files, ["text"], "label", None, None)
    task = load_own_task("t", files, ["text"], "label", None, None, TableFlags(column_names=["label,id", "text"]))
    assert (task.train.texts, task.train.labels) == (task.dev["t"].texts, [1, 0, 0, 1])
    assert task.test["t"].texts[1:] == task.train.texts[1:] == [(text,) for text, _ in ROWS[1:]]


@pytest.mark.parametrize("row", ["one, two,bad", '"open,bad', '"closed" early,bad', "short", "no label,"])
def test_a_broken_row_is_skipped_and_listed_but_never_in_a_test_file(tmp_path, caplog, row):
    path = saved(tmp_path, "a.csv", f'text,label\na,good\n{row}\nb,bad\n"c",good\n')
    flags = TableFlags(skip_broken=True)
    with pytest.raises(InputError, match=r"line 3: .*--skip_broken"):
        load_own_task("t", (path, path, None), ["text"], "label", None, None)
    task = load_own_task("t", (path, path, None), ["text"], "label", None, None, flags)
    assert task.train.texts == [("a",), ("b",), ("c",)] and f"Leaving out the row at {path}, line 3" in caplog.text
    with pytest.raises(InputError, match="line 2: 3 cell"):
        test = saved(tmp_path, "test.csv", "id,text\n1,a,b\n2,c")
        load_own_task("t", (path, path, test), ["text"], "label", None, None, flags)


def test_a_file_that_is_mostly_broken_is_not_skipped_through(tmp_path):
    path = saved(tmp_path, "a.csv", "text,label\na,good\nb,bad\n" + "c,d,bad\n" * 3)
    with pytest.raises(InputError, match="Too many to skip: 3 of 5"):
        load_own_task("t", (path, path, None), ["text"], "label", None, None, TableFlags(skip_broken=True))


def test_a_question_that_breaks_its_line_in_qqp(tmp_path):
    rows = ["id\tquestion1\tquestion2\tis_duplicate", '0\t"A\tB\t1', "1\tC", "D\t0", '2\t"E" x\tF\t0', "3\tG\tH\t1"]
    for name in ("train", "dev"):
        saved(tmp_path, f"QQP/{name}.tsv", "\n".join(rows))
    task = load_glue_task("qqp", tmp_path, "", False, TableFlags(skip_broken=True))
    assert task.train.texts == [('"A', "B"), ('"E" x', "F"), ("G", "H")]


@pytest.mark.parametrize("last, warning", [("Total,8", "is the only row of the class '8'"), ("Sum,1", "reads 'Sum'")])
def test_a_row_that_is_no_example_is_named(tmp_path, caplog, last, warning):
    own(tmp_path, "a.csv", f"text,label\na,0\nb,1\nc,0\nd,1\n{last}")
    (said,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert f"a.csv, line 6 {warning}" in said


def test_minimal_pairs_beside_their_metadata_and_a_link(tmp_path, caplog):
    (tmp_path / "b.jsonl").symlink_to(saved(tmp_path, "a.jsonl", json.dumps(dict(zip(COLUMNS, "wxyz", strict=True)))))
    saved(tmp_path, "dataset_info.json", '{"name": "pairs"}')
    assert load_pairs(tmp_path, "", None) == [Pair(*"wxyz")] and "dataset_info.json" in caplog.text
