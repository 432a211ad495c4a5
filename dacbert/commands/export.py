# FORWARDER
"""Export a checkpoint to ONNX, and check the graph against the model before it is written."""

from collections.abc import Sequence

from dacbert.exporting.run import ExportArguments, run_export
from dacbert.flags import FlagParser


def parse(argv: Sequence[str]) -> ExportArguments:
    return FlagParser("export", __doc__, [ExportArguments]).parse(argv)[0]


def run(argv: Sequence[str]) -> None:
    run_export(parse(argv))
