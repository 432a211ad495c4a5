"""The same text gives the same rows, and the release's prepared data is still accepted."""

from pathlib import Path

import datasets
import pytest

from . import uses
from .samples import assert_as_recorded, read_json, run

COUNTS = ("words", "documents", "row_length", "rows", "validation_documents", "unpacked_tokens", "chunks")


@pytest.mark.parametrize("kind", uses.PREPARED)
def test_prepare_makes_the_same_rows(kind, copy_samples, unpacked):
    copy_samples("inputs")
    stored, made = unpacked / "prepared" / kind, Path("made")
    uses.prepare(kind, made)
    assert uses.rows_in(made) == uses.rows_in(stored)
    assert datasets.load_from_disk(made)["train"].features == datasets.load_from_disk(stored)["train"].features
    records = [read_json(folder / "prepared.json") for folder in (made, stored)]
    assert_as_recorded(*({name: record[name] for name in COUNTS} for record in records))


@pytest.mark.parametrize("kind", uses.PREPARED)
def test_prepare_recognises_its_earlier_result(kind, copy_samples):
    copy_samples("inputs", f"prepared/{kind}")
    record = Path("prepared", kind, "prepared.json")
    before = read_json(record)
    uses.prepare(kind, record.parent)
    assert read_json(record) == before


@pytest.mark.parametrize("kind", uses.PREPARED)
def test_a_dry_run_of_pushing_prepared_data(kind, copy_samples, capsys):
    copy_samples(f"prepared/{kind}")
    run(f"push prepared/{kind} --hub_model_id someone/rows --dry_run")
    shown = capsys.readouterr().out
    for expected in ("someone/rows", "prepared.json", "tokenizer.json", ".arrow"):
        assert expected in shown
