"""Made `v3/syntax.tar.xz`, once: python -m tests.formats.make_syntax_v3

It holds prepared data of version 2 with trees, a stopped run of version 3 on it, and what that run ended with.
"""

import json
import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from transformers import TrainerCallback

from base_dacbert.errors import Stopped
from dacbert.commands.pretrain import parse
from tests.formats.make_run_v2 import anonymous
from tests.released.samples import V1, read_json, run
from tests.released.test_syntax_v3 import RUN
from training_dacbert.pretraining.run.pretrain import pretrain

ARCHIVE = V1.resolve().parent / "v3" / "syntax.tar.xz"
PREPARE = "prepare --train_file text.txt --architecture crammed --syntax_loss 1 --language en --vocab_size 120"


class StopAfterTwoSteps(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 1:
            signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    ARCHIVE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), tarfile.open(ARCHIVE, "x:xz") as archive:
        shutil.copy(ARCHIVE.parent.parent / "v1" / "text.txt", folder)
        run(PREPARE, "--max_seq_length 32 --validation_split_percentage 20 --cache_dir cache --output_dir rows")
        run("pretrain", RUN, "--output_dir whole")
        Path("ended.json").write_text(json.dumps(read_json("whole/run.json")["stages"]["2"]["validation"]))
        with suppress(Stopped):
            pretrain(parse([*RUN.split(), "--output_dir=run"]), [StopAfterTwoSteps()])
        for name in ("rows", "run", "ended.json"):
            archive.add(name, filter=anonymous)
