"""Made `v4/modernbert.tar.xz`, once: python -m tests.formats.make_run_v4

It holds a stopped run of version 4 on the rows of `v3/`, and the result that it ended with.
"""

import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from transformers import TrainerCallback

from base_dacbert.errors import Stopped
from tests.released.samples import run
from tests.released.test_run_v4 import FORMATS, RUN
from tests.training_dacbert.settings import parse
from training_dacbert.pretraining.run import pretrain


class StopAfterTwoSteps(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 1:
            signal.raise_signal(signal.SIGTERM)


def anonymous(member):
    member.mtime, member.uname, member.gname = 0, "", ""
    return None if member.name.endswith(".png") else member


if __name__ == "__main__":
    (FORMATS / "v4").mkdir()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with tarfile.open(FORMATS / "v3" / "syntax.tar.xz") as archive:
            archive.extractall(filter="data")
        shutil.rmtree("run")
        run("pretrain", RUN, "--output_dir result")
        with suppress(Stopped):
            pretrain(parse([*RUN.split(), "--output_dir=stopped"]), [StopAfterTwoSteps()])
        with tarfile.open(FORMATS / "v4" / "modernbert.tar.xz", "x:xz") as archive:
            for name in ("stopped", "result"):
                archive.add(Path(name), filter=anonymous)
