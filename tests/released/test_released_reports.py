"""The release's ranker ranks the same, and its report folders are recognised and written again."""

from pathlib import Path

import pandas as pd
import pytest

from . import uses
from .samples import assert_as_recorded, read_json, run

TABLES = {
    "norms": ["sentences.csv", "baseline.csv", "norms.parquet"],
    "blimp": ["accuracy.csv", "pairs.csv"],
    "rank": ["cross_validation.csv", "ranking.tsv"],
}


def read_table(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",")


def assert_same_table(path, stored_path):
    """It may have gained columns."""
    stored = read_table(stored_path)
    assert_as_recorded(read_table(path)[stored.columns].to_dict("list"), stored.to_dict("list"), tolerance=1e-3)


def test_the_ranker_ranks_the_same(copy_samples, recorded):
    copy_samples("inputs", "models/crammed", "reports/rank")
    assert_as_recorded(uses.rank(), recorded["ranker"])


def test_the_command_makes_the_same_batches_with_the_ranker(copy_samples):
    copy_samples("inputs", "models/crammed", "reports/rank")
    run(
        "rank --ranker reports/rank --model_name_or_path models/crammed",
        "--input_file inputs/trees.conllu --output_dir out",
    )
    for name in ("ranking.tsv", "expert-1.tsv", "novice-1.tsv"):
        assert_same_table(Path("out", name), Path("reports/rank", name))


@pytest.mark.parametrize("command", uses.REPORTS)
def test_a_report_is_written_again_with_the_same_figures(command, copy_samples, unpacked):
    folder = Path("reports", command)
    copy_samples("inputs", "models", folder)
    for name in TABLES[command]:
        (folder / name).unlink()
    uses.report(command)
    for name in TABLES[command]:
        assert_same_table(folder / name, unpacked / folder / name)
    files, stored_files = (read_json(root / folder / f"{command}.json")["files"] for root in (Path(), unpacked))
    assert files.keys() >= stored_files.keys()


@pytest.mark.parametrize("command", uses.REPORTS)
def test_an_edit_to_a_report_is_kept(command, copy_samples):
    copy_samples("inputs", "models", f"reports/{command}")
    edited = Path("reports", command, TABLES[command][0])
    edited.write_text("a day's work")
    with pytest.raises(SystemExit, match=r"^2$"):
        uses.report(command)
    assert edited.read_text() == "a day's work"
