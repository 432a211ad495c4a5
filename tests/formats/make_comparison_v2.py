"""Made `v2/results/`, once: python -m tests.formats.make_comparison_v2

They are the results that the comparison of version 1 gains with its third seed.
"""

import shutil
import tempfile
from contextlib import chdir

from tests.released import uses
from tests.released.samples import V1, unpack

RESULTS = V1.resolve().parent / "v2" / "results"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        unpack(folder)
        uses.compare()
        shutil.copytree("comparison/results", RESULTS, ignore=shutil.ignore_patterns("*-[12].json"))
