# FORWARDER
"""Label each row of a file with a fine-tuned model: a class or a score for its text, tags for its words, or semantic
roles. The predictions keep the input's order and columns."""

from collections.abc import Sequence

from dacbert.flags import FlagParser
from dacbert.inference.arguments import PredictArguments
from dacbert.inference.prediction import run_predict


def parse(argv: Sequence[str]) -> PredictArguments:
    (args,) = FlagParser("predict", __doc__, [PredictArguments]).parse(argv)
    return args


def run(argv: Sequence[str]) -> None:
    run_predict(parse(argv))
