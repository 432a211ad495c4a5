import bz2
import gzip
import json
import lzma
import random
import zlib
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from base_dacbert.errors import InputError
from base_dacbert.files import json_records, text, unpacking
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.tables import read_table
from base_dacbert.flags.yaml_files import read_flags, read_mapping
from tests.support import saved

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(60))


def test_a_merge_key_yields_to_the_mappings_own_entries_and_to_earlier_sources(tmp_path):
    content = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2, z: 2}\nc: {w: 3, <<: [{z: 4}, *b], x: 3}\n"
    path = saved(tmp_path, "a.yaml", content)
    assert read_flags(path, read_mapping(path)["c"]) == {"w": ["3"], "x": ["3"], "y": ["2"], "z": ["4"]}


@pytest.mark.parametrize(
    "content, message",
    [
        (LAUGHS, "line 13: with its aliases written out"),
        (f"a: &a {'x' * 5000}\nb: [{'*a, ' * 300}]", "line 2: with its aliases written out"),
        (MERGES, "line 50: .* nested more than 50"),
        ("a: " + "[" * 5000, "nested more than 50"),
        ("a: &a {<<: *a}", "the alias .a must come after"),
        ("? [a]\n: b", "a name must stand before the colon"),
        ("<<: 3", "must hold one `flag: value`"),
        ("#" * 1_000_001, "more than 1,000,000 characters"),
    ],
    ids=range(8),
)
def test_yaml_past_a_limit_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_flags(saved(tmp_path, "a.yaml", content))


@pytest.mark.parametrize("layout", ["{}", "[\n{}\n]"])
def test_json_is_read_up_to_its_limits(tmp_path, layout):
    def read(other):
        return list(read_table(saved(tmp_path, "a.json", layout.format(f'{{"text": "a", "b": {other}}}')), ["text"]))

    assert read("[" * 199 + "]" * 199) and read("9" * 4300)
    for other, message in [("[" * 200 + "]" * 200, "nested"), ("[" * 99_999, "nested"), ("9" * 4301, "4,300 digits")]:
        with pytest.raises(InputError, match=f"line .: .*{message}"):
            read(other)


def test_an_array_may_be_longer_than_a_line_but_a_record_may_not(tmp_path, monkeypatch):
    for module in (text, json_records):
        monkeypatch.setattr(module, "MAX_LINE_CHARS", 300)
    monkeypatch.setattr(text, "BLOCK_CHARS", 7)
    texts = [f'"{number}" é' * (number % 9) for number in range(100)]
    path = saved(tmp_path, "a.json", json.dumps([{"n": 1234.5, "text": one} for one in texts]))
    assert [one for _, (one,) in read_table(path, ["text"])] == texts
    with pytest.raises(InputError, match="a JSON record of over 300"):
        list(read_table(saved(tmp_path, "b.json", json.dumps(["a" * 400])), ["text"]))


@pytest.mark.parametrize("pack", [gzip.compress, partial(bz2.compress, compresslevel=1), lzma.compress])
def test_a_file_that_expands_too_far_is_refused_before_its_lines_are_read(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(unpacking, "FREE_BYTES", 200_000)
    monkeypatch.setattr(unpacking, "PACKED_STEP", 256)
    sound = random.Random(0).randbytes(150_000).hex(sep="\n", bytes_per_sep=30).encode()
    assert len(list(text.read_lines(saved(tmp_path, "sound", pack(sound))))) == 5000
    lines = []
    with pytest.raises(InputError, match="expands more than 200 times"):
        lines.extend(text.read_lines(saved(tmp_path, "a", pack(sound) + pack(b"x" * 3_000_000)), "utf-8"))
    assert len(lines) <= 5000


def test_parquet_or_zlib_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "FREE_BYTES", 200_000)
    pq.write_table(pa.table({"text": ["a" * 1000] * 1000}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="expands more than 200 times"):
        list(read_table(tmp_path / "a.parquet", ["text"]))
    with pytest.raises(InputError, match="expands more than 200 times"):
        unpacking.require_modest_zlib(saved(tmp_path, "a.spacy", zlib.compress(bytes(1_000_000))))


def test_skipping_does_not_read_a_file_again_for_each_of_its_lines(tmp_path):
    path = saved(tmp_path, "a.csv", "text,label\n" + 'a","b\n' * 3000)
    with pytest.raises(InputError, match="Too many lines have such quotes"):
        list(read_table(path, ["text"], broken=BrokenRows(skip=True, is_quiet=True)))
