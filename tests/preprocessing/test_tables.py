"""The one reader of users' tables, and the one writer."""

import bz2
import csv
import gzip
import json
import lzma

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from base_dacbert.errors import InputError
from preprocessing import json_records, text
from preprocessing.tables import (
    BrokenRows,
    TableFlags,
    class_names,
    first_row,
    read_table,
    write_spreadsheet,
    write_table,
)
from tests.support import saved

ROWS = [['"Open quote', "1.10"], ["n/a", "007"], ['She said "no", twice; café', "mW"], ["NA", "MW"]]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
PLAIN_TSV = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
SAVED_AS = {
    "plain.tsv": PLAIN_TSV,
    "pandas.tsv": FRAME.to_csv(sep="\t"),
    "all_quoted.tsv": FRAME.to_csv(sep="\t", index=False, quoting=1),
    "excel_unicode.txt": PLAIN_TSV.replace("\n", "\r\n").encode("utf-16"),
    "excel.csv": CSV.replace("\n", ",,\r\n").encode("utf-8-sig"),
    "old_mac.csv": CSV.replace("\n", "\r"),
    "german.csv": ("sep=;\n" + FRAME.to_csv(sep=";", index=False)).encode("cp1252"),
    "titled.csv": "My data, version 2\n\n" + CSV.replace("text,label", "Text, Label") + ",\n\n",
    "joined.csv.gz": gzip.compress((FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False)).encode()),
    "a.jsonl": FRAME.to_json(orient="records", lines=True),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "a.parquet": FRAME.to_parquet(),
    **{f"{how}.json": FRAME.to_json(orient=how) for how in ("columns", "records", "index", "split", "table")},
}


def values(path, columns=("text", "label"), **options):
    return [row.values(columns) for row in read_table(path, columns, **options)]


@pytest.mark.parametrize("name", SAVED_AS)
def test_cells_are_as_written_however_the_table_was_saved(tmp_path, name):
    path = saved(tmp_path, name, SAVED_AS[name])
    assert values(path, without_filler=True) == ROWS
    assert first_row(path, ["sentence", "text", "label"], TableFlags()).values(["label"]) == ["1.10"]


@pytest.mark.parametrize("name, mark", [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("columns", [["text"], ["text", "id"], ["id", "text"]])
def test_rows_are_those_that_pandas_finds(tmp_path, name, mark, columns):
    texts = ["one", "", "two\nlines", "a\ttab", "car\rriage", "both\r\nends", 'a "quote"', ""]
    frame = pd.DataFrame({"text": texts, "id": ["x" if text else "" for text in texts]})[columns]
    path = saved(tmp_path, name, frame.to_csv(sep=mark, index=False, lineterminator="\r\n") + "\r\n")
    assert len(pd.read_csv(path, sep=mark)) == len(texts)
    assert values(path, ["text"]) == [[text] for text in texts]
    assert [row.where.split()[-1] for row in read_table(path, ["text"])] == ["2", "3", "4", "6", "7", "9", "11", "12"]


def test_quotes_in_a_tsv_join_no_rows_that_fit_without(tmp_path):
    rows = [['"It starts', "a"], ['and ends"', "b"], ['"Whole"', "c"]]
    assert values(saved(tmp_path, "a.tsv", "\n".join(map("\t".join, [["text", "label"], *rows])))) == rows


@pytest.mark.parametrize(
    "lines",
    [
        [["__label__a", "Yes, it is."], ["__label__b", "No, it is not."]],
        [["LOC:city", "Where is it ?"], ["NUM:date", "When , if ever , was it ?"]],
    ],
)
def test_a_label_and_a_space_before_the_text(tmp_path, lines):
    flags = TableFlags(column_names=["label", "text"])
    for name, mark in [("a.txt", " "), ("a.label", " "), ("b.txt", "\t")]:
        path = saved(tmp_path, name, "\n".join(map(mark.join, lines)))
        assert values(path, ["label", "text"], flags=flags) == lines


def test_the_classes_of_a_parquet_file_are_read_by_name(tmp_path):
    kinds = {
        "label": datasets.ClassLabel(names=["no", "maybe"]),
        "tags": datasets.List(datasets.ClassLabel(names=["O"])),
    }
    columns = {"label": [1, -1], "tags": [[0, 0], []], "n": [1, 0]}
    features = datasets.Features(kinds | {"n": datasets.Value("int8")})
    datasets.Dataset.from_dict(columns, features).to_parquet(path := tmp_path / "a.parquet")
    assert values(path, list(columns)) == [["maybe", ["O", "O"], 1], [None, [], 0]]
    assert class_names(path) == {"label": ["no", "maybe"], "tags": ["O"]}


@pytest.mark.parametrize("broken", ['{"text": "cut",', '{"text": "cut', '"text": "b"}', '{"text": "b"} and more'])
def test_a_broken_line_of_json_costs_only_itself(tmp_path, broken):
    path = saved(tmp_path, "a.jsonl", f'{{"text": "a"}}\n{broken}\n{{"text": "c"}}\n')
    assert values(path, ["text"], broken=BrokenRows(skip=True)) == [["a"], ["c"]]
    with pytest.raises(InputError, match="line 2: not JSON"):
        values(path, ["text"])


@pytest.mark.parametrize("name, mark", [("a.csv", ","), ("a.tsv", "\t")])
def test_written_text_stays_text_and_stays_in_its_row(tmp_path, name, mark):
    texts = ["a\r=1+1", "=1+1", "\t@x", "-\n=1", "-1.5", 'a "b"\tc, d', ""]
    assert write_table(tmp_path / name, ["=text"], [{"=text": text} for text in texts]) == 4
    with (tmp_path / name).open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file, delimiter=mark)]
    assert cells == ["'=text", "a\r=1+1", "'=1+1", "'\t@x", "'-\n=1", *texts[4:]]


def test_a_frames_numbers_are_rounded_and_undefined_ones_are_empty(tmp_path):
    write_spreadsheet(pd.DataFrame({"a": [-1 / 3, None], "n": [-2, 3], "b": ["+x", None]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "a,n,b\n-0.333333,-2,'+x\n,3,\n"


@pytest.mark.parametrize("layout", ["{}", "[\n{}\n]"])
def test_json_is_read_up_to_its_limits(tmp_path, layout):
    def read(other):
        return values(saved(tmp_path, "a.json", layout.format(f'{{"text": "a", "b": {other}}}')), ["text"])

    assert read("[" * 199 + "]" * 199) and read("9" * 4300)
    for other, message in [("[" * 200 + "]" * 200, "nested"), ("[" * 99_999, "nested"), ("9" * 4301, "4,300 digits")]:
        with pytest.raises(InputError, match=f"line .: .*{message}"):
            read(other)


def test_an_array_may_be_longer_than_a_line_but_a_record_may_not(tmp_path, monkeypatch):
    for module in (text, json_records):
        monkeypatch.setattr(module, "MAX_LINE_CHARS", 300)
        monkeypatch.setattr(module, "BLOCK_CHARS", 7)
    texts = [f'"{number}" é' * (number % 9) for number in range(100)]
    path = saved(tmp_path, "a.json", json.dumps([{"n": 1234.5, "text": one} for one in texts]))
    assert values(path, ["text"]) == [[one] for one in texts]
    with pytest.raises(InputError, match="a JSON record of over 300"):
        values(saved(tmp_path, "b.json", json.dumps(["a" * 400])), ["text"])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_file_that_expands_too_far_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(text, "FREE_BYTES", 200_000)
    assert len(list(text.read_lines(saved(tmp_path, "small", pack(b"x" * 999 + b"\n")), "utf-8"))) == 1
    with pytest.raises(InputError, match="expands more than 200 times"):
        list(text.read_lines(saved(tmp_path, "a", pack((b"x" * 999 + b"\n") * 3000)), "utf-8"))


def test_parquet_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "FREE_BYTES", 200_000)
    pq.write_table(pa.table({"text": ["a" * 1000] * 1000}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="expands more than 200 times"):
        values(tmp_path / "a.parquet", ["text"])


def test_open_quotes_do_not_make_a_file_be_read_again_for_each_of_its_lines(tmp_path):
    path = saved(tmp_path, "a.csv", "text,label\n" + 'a","b\n' * 3000)
    with pytest.raises(InputError, match="Too many lines have such quotes"):
        values(path, broken=BrokenRows(skip=True, is_quiet=True))
    assert values(saved(tmp_path, "a.tsv", "text\tlabel\n" + 'a"\t"b\n' * 3000)) == [['a"', '"b']] * 3000
