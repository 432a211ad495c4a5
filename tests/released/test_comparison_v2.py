import shutil
from pathlib import Path

from . import uses
from .samples import V1, assert_as_recorded


def test_results_of_version_2_fit_their_files_and_stand_beside_those_of_version_1(copy_samples, recorded):
    copy_samples("inputs", "prepared", "comparison")
    shutil.copytree(V1.parent / "v2" / "results", "comparison/results", dirs_exist_ok=True)
    expected = recorded["comparison"]["with_seed_3"]
    assert_as_recorded(uses.compare()[list(expected)].to_dict("list"), expected)
    assert not Path("comparison/runs/crammed-3").exists()
