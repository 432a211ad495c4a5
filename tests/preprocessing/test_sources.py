import bz2
import gzip
import json
import lzma
import textwrap
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from base_dacbert.errors import InputError
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.sources import MAX_DOCUMENT_CHARS, find_sources
from preprocessing.text import BLOCK_BYTES
from tests.support import conllu, saved

TEXT = "A café\nShe said \u201cyes\u201d.\n\nSecond\nIt ends.\n"
DOCUMENTS = ["A café\n\nShe said \u201cyes\u201d.", "Second\n\nIt ends."]
RECORDS = [{"id": 1, "text": "A café\n\nShe said \u201cyes\u201d."}, {"id": 2, "text": None}, {"id": 3, "text": " "}]
RECORDS += [{"id": 4, "text": "Second\r\nIt ends.\n"}]
JSON_LINES = "\n\n".join(map(json.dumps, RECORDS))


def read(*paths, names=(), column="text", **flags):
    sources = find_sources(list(map(str, paths)), names, ReadingFlags(text_column_name=column, **flags))
    return [text for source in sources for text in source.documents()]


SAVED_AS = {
    "plain.txt": TEXT,
    "no_suffix": TEXT,
    "bom.txt": TEXT.encode("utf-8-sig"),
    "joined.txt": TEXT.replace("\n\n", "\n\ufeff\n"),
    "crlf.txt": TEXT.replace("\n", "\r\n"),
    "cr.txt": TEXT.replace("\n", "\r"),
    "spaces.txt": "\n \n" + TEXT.replace("\n", " \t\n").replace("She ", "She\u00a0 ").rstrip(),
    "decomposed.txt": unicodedata.normalize("NFD", TEXT),
    "notepad.TXT": TEXT.encode("utf-16"),
    "no_bom_le.txt": TEXT.encode("utf-16-le"),
    "no_bom_be.txt": TEXT.encode("utf-16-be"),
    "wide.txt": TEXT.encode("utf-32"),
    "wide_no_bom.txt": TEXT.encode("utf-32-be"),
    "windows.txt": TEXT.encode("cp1252"),
    "a.txt.gz": gzip.compress(TEXT.encode("utf-16")),
    "a.txt.bz2": bz2.compress(TEXT.encode()),
    "a.txt.xz": lzma.compress(TEXT.encode()),
    "unpacked_by_a_browser.txt.gz": TEXT,
    "packed.txt": gzip.compress(TEXT.encode()),
    "a.csv": 'Export\n\nid;Text\n1;"A café\nShe said \u201cyes\u201d."\n;\n2;"Second\nIt ends."\n',
    "wiki_00": JSON_LINES,
    "a.jsonl": JSON_LINES,
    "a.json.gz": gzip.compress(JSON_LINES.encode("utf-8-sig")),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_gives_the_same_documents_however_it_was_saved(tmp_path, name):
    assert read(saved(tmp_path, name, SAVED_AS[name])) == DOCUMENTS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("place", [BLOCK_BYTES - 1, 2 * BLOCK_BYTES - 1, 3_000_000])
def test_the_first_accent_may_come_late(tmp_path, encoding, place):
    text = ("Plain words.\n\n" * place)[:place] + "é is late."
    assert read(saved(tmp_path, "a.txt", text.encode(encoding)))[-1].endswith("é is late.")


@pytest.mark.parametrize("name, layout", [("a.txt", "{}"), ("a.tsv", "id\ttext\n1\t{}"), ("a", '{{"text": "{}"}}')])
def test_another_encoding_is_given_and_one_warning_says_so(tmp_path, caplog, name, layout):
    text = "Судья открыл старую карту."
    path = saved(tmp_path, name, layout.format(text).encode("cp1251"))
    assert read(path, encoding="cp1251") == [text] and "--encoding" not in caplog.text
    assert read(path) != [text] and caplog.text.count("--encoding") == 1
    with pytest.raises(InputError, match="unknown encoding: russian"):
        read(path, encoding="russian")


def test_colour_codes_are_no_sign_of_another_encoding(tmp_path, caplog):
    assert read(saved(tmp_path, "a.txt", "The \x1b[32mgreen\x1b[0m bus was late again today.")) and not caplog.text


@pytest.mark.parametrize("width", [60, 72, 100])
def test_hard_wrapped_paragraphs_are_joined(corpus, tmp_path, width):
    paragraphs = [line for line in corpus.read_text(encoding="utf-8").splitlines() if len(line) > 300][:20]
    wrapped = [textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False) for text in paragraphs]
    assert read(saved(tmp_path, "book.txt", "\n\n".join(wrapped))) == paragraphs


def test_one_sentence_a_line_is_not_taken_for_wrapping(tmp_path):
    lines = [f"This is sentence number {number} of a corpus with even lines." for number in range(20)]
    assert read(saved(tmp_path, "a.txt", "\n".join(lines))) == ["\n\n".join(lines)]


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_a_long_book_is_cut_between_sentences_and_loses_nothing(tmp_path, separator):
    book = separator.join(f"This is sentence {number}." for number in range(20_000))
    documents = read(saved(tmp_path, "book.txt", book))
    assert all(len(document) <= MAX_DOCUMENT_CHARS and document.endswith(".") for document in documents)
    assert " ".join(documents).split() == book.split()


def test_a_folder_is_read_in_order_once_and_says_what_it_skips(tmp_path, caplog):
    for name in ("b.txt", "a.txt", "sub/c.txt", ".git/d.txt", "._a.txt", "out/e.txt", "notes.pdf"):
        saved(tmp_path, name, name)
    saved(tmp_path, "out/run.json", '{"format_version": 1}')
    assert read(tmp_path, tmp_path / "b.txt") == ["a.txt", "b.txt", "sub/c.txt"]
    assert "notes.pdf" in caplog.text


def test_a_treebanks_dev_and_test_files_are_trained_on_only_if_they_are_named(tmp_path, caplog):
    names = ["xx_a-ud-dev.conllu", "xx_a-ud-test.txt", "xx_a-ud-train.conllu", "z/devanagari.conllu", "z/test/b.conllu"]
    for name in [*names, "test.txt"]:
        saved(tmp_path, name, conllu([0], [name]) if name.endswith("conllu") else name)
    assert read(tmp_path) == ["test.txt", *names[2:4]]
    assert "Skipping 3 files" in caplog.text and "only if it is named" in caplog.text
    assert read(tmp_path, tmp_path / names[0]) == ["test.txt", names[0], *names[2:4]]
    (tmp_path / names[3]).unlink()
    with pytest.raises(InputError, match="only a treebank's dev or test files"):
        read(tmp_path / "z")


def test_data_sets_in_the_hubs_layout_mix_with_files(tmp_path):
    """Wikipedia has a folder of Parquet files per configuration; the books have one folder, `data`."""
    wiki, books = tmp_path / "wikipedia", tmp_path / "books"
    configs = "".join(f"- config_name: {c}\n  data_files: {c}/train-*\n" for c in ("20231101.de", "20231101.en"))
    saved(wiki, "README.md", f"---\nconfigs:\n{configs}---\n")
    for folder, rows in [
        (wiki / "20231101.en", RECORDS),
        (wiki / "20231101.de", [{"text": "Nein."}]),
        (books / "data", [{"title": "B", "text": "A book."}]),
    ]:
        folder.mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), folder / "train-00000-of-00001.parquet")
    local = saved(tmp_path, "a.txt", "Local.")
    assert read(local, names=[f"{wiki}:20231101.en", str(books)]) == ["Local.", *DOCUMENTS, "A book."]
    assert read(wiki / "20231101.en") == DOCUMENTS
    assert read(names=[str(books)], column="title") == ["B"]
    for names, column, message in [([str(wiki)], "text", "Config name"), ([str(books)], "body", "no column 'body'")]:
        with pytest.raises(InputError, match=message):
            read(names=names, column=column)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.jsonl", '{"text": "a"}\n{"text": ', "a.jsonl, line 2: not JSON"),
        ("a.jsonl", '{"body": "a"}', r"line 1 has no column 'text', only \['body'\].*flags that name the columns"),
        ("a.jsonl", '{"text": 3}', "holds int"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2: not JSON .*closing bracket"),
        ("a.jsonl", '["a", "b"]\n["c"]', "line 2: more follows the array"),
        ("a.parquet", "text", "as Parquet"),
        ("a.txt.gz", gzip.compress(TEXT.encode() * 99, mtime=0)[:-20], "cannot read .*a.txt.gz"),
        ("a.txt", "words and more words\n\0\0", "line 2: holds a zero byte"),
        ("a.txt", TEXT.encode() + b"caf\xe9", "line 6: not utf-8.*--encoding"),
        ("a.docx", b"PK\x03\x04", "application/zip, not text"),
        ("a.html", "<p>", "cannot read .html"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, content))
