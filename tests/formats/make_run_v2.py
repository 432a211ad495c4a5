"""Made `v2/run.tar.xz`, once: python -m tests.formats.make_run_v2

It is the run `in_stage_2` of version 1, stopped at the same step, and so it must end with the same recorded outputs.
"""

import signal
import tarfile
import tempfile
from contextlib import chdir, suppress

from transformers import TrainerCallback

from base_dacbert.errors import Stopped
from dacbert.commands.pretrain import parse
from tests.released.samples import V1, unpack
from tests.released.uses import STOPPED_RUNS
from training_dacbert.pretraining.run.pretrain import pretrain

ARCHIVE = V1.resolve().parent / "v2" / "run.tar.xz"


class StopInStage2(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **_):
        if state.global_step == 1 and hasattr(model, "decoder"):
            signal.raise_signal(signal.SIGTERM)


def anonymous(member):
    member.mtime, member.uname, member.gname = 0, "", ""
    return member


if __name__ == "__main__":
    ARCHIVE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), tarfile.open(ARCHIVE, "x:xz") as archive:
        unpack(folder)
        with suppress(Stopped):
            pretrain(parse([*STOPPED_RUNS["in_stage_2"].split(), "--output_dir=run"]), [StopInStage2()])
        archive.add("run", filter=anonymous)
