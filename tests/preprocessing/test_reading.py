from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from base_dacbert.errors import InputError
from preprocessing import tables
from preprocessing.corpus import shards
from preprocessing.corpus.sources import Source, find_sources


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(shards, "PART_BYTES", 1000)
    monkeypatch.setattr(shards, "GROUP_CHARS", 700)
    monkeypatch.setattr(tables, "PIECE_BYTES", 4000)
    monkeypatch.setattr(shards, "SHARD_CHARS", 3000)
    monkeypatch.setattr(shards, "MIN_SHARD_CHARS", 500)
    monkeypatch.setattr(shards, "MAX_VALIDATION_DOCUMENTS", 7)


def texts(name, count):
    return [f"Document {number % 90} of {name}{' goes on' * (number % 5)}." for number in range(count)]


def write_files(folder, counts):
    folder.mkdir()
    for number, count in enumerate(counts):
        (folder / f"{number}.txt").write_text("\n\n".join(texts(number, count)))
    return str(folder)


def write_data_set(folder, files):
    (folder / "data").mkdir(parents=True)
    for number, rows in enumerate(files):
        pq.write_table(pa.table({"text": rows}), folder / f"data/train-0000{number}-of-0000{len(files)}.parquet")
    return str(folder)


def in_one_pass(sources, max_words):
    """The rule that the fingerprints of stored runs rest on."""
    cut, words = [[]], Counter()
    for source in sources:
        for document in source.documents():
            if words[source.named_as] >= (max_words or 10**9):
                break
            if cut[-1] and type(document) is not type(cut[-1][0]):
                cut.append([])
            cut[-1].append(document)
            words[source.named_as] += len(document.split())
            if sum(map(len, cut[-1])) >= shards.SHARD_CHARS:
                cut.append([])
        if sum(map(len, cut[-1])) >= shards.MIN_SHARD_CHARS:
            cut.append([])
    return [documents for documents in cut if documents]


@pytest.mark.parametrize("streaming, max_words, workers", [(False, None, 2), (True, None, 2), (True, 1500, 1)])
def test_parts_give_the_shards_of_one_pass(tmp_path, treebank, streaming, max_words, workers):
    files = [write_files(tmp_path / "a", [3, 0, 5, 20, 200, 2]), str(treebank), write_files(tmp_path / "b", [4])]
    data_set = write_data_set(tmp_path / "hub", [texts("x", 130), [" "], texts("y", 171)])
    sources = find_sources(files, [data_set], streaming=streaming)
    corpus = shards.read_corpus(sources, tmp_path, 0.5, max_words, workers)
    expected = in_one_pass(sources, max_words)
    assert corpus.shards == [shards.Shard.store(documents, tmp_path) for documents in expected]
    assert corpus.documents == sum(map(len, expected))
    assert corpus.held_out == set(sorted({shards.document_hash(one) for shard in expected for one in shard})[:7])
    assert not list(tmp_path.glob("reading/*"))


def test_reading_resumes_at_the_file_that_stopped_it(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "a", [50, 60, 70, 80])
    (tmp_path / "a/2.txt").write_text("Words and more words.\n" * 50 + "\0")
    with pytest.raises(InputError, match=r"2\.txt, line 51"):
        shards.read_corpus(find_sources([folder], []), tmp_path, 0.1)
    (tmp_path / "a/2.txt").write_text("Mended.")
    documents, read = Source.documents, []
    monkeypatch.setattr(Source, "documents", lambda self, piece: read.append(self.place.name) or documents(self, piece))
    assert shards.read_corpus(find_sources([folder], []), tmp_path, 0.1).documents == 191
    assert read == ["2.txt", "3.txt"]


def test_a_piece_of_a_data_set_numbers_its_rows_as_the_whole_does(tmp_path):
    dataset = tables.HubDataset.find(write_data_set(tmp_path, [texts("x", 401)]))
    pieces = dataset.pieces("train")
    assert len(pieces) > 2
    assert [row for one in pieces for row in dataset.read("train", ["text"], one)] == list(
        dataset.read("train", ["text"])
    )
