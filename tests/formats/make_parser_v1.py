"""Made `v4/parser.tar.xz`, once: python -m tests.formats.make_parser_v1

It holds a parser of version 1, and its parse of a text. The weights are rounded, so that they compress.
"""

import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import dacbert
from tasks_dacbert.parse import Parse
from tests.formats.make_run_v4 import FORMATS, anonymous
from tests.treebank import train_parser

TEXT = "The bakers don't follow a horse du bird. The cat feed a sailor."


def round_weights(kind, model, dev, rows, outputs):
    for name, weight in model.state_dict().items():
        step = 0.4 if name == "parser_head.features.weight" else weight.std() / 4
        weight.copy_((weight / step).round() * step + 0)
    model.config.treebank = kind.treebank
    return outputs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with patch.object(Parse, "calibrate", round_weights):
            train_parser(Path("made"))
        (model,) = Path("made/parser").glob("models/*/*")
        model.rename("parser")
        Path("parsed.conllu").write_text("".join(one.serialize() for one in dacbert.Parser("parser")(TEXT)))
        with tarfile.open(FORMATS / "v4" / "parser.tar.xz", "x:xz") as archive:
            for name in ("parser", "parsed.conllu"):
                archive.add(name, filter=anonymous)
