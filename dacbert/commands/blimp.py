"""Score masked language models on BLiMP's minimal pairs, by pseudo-log-likelihood."""

from collections.abc import Sequence

from analysis.blimp.run import BlimpArguments, run_blimp
from dacbert.flags import FlagParser


def parse(argv: Sequence[str]) -> BlimpArguments:
    return FlagParser("blimp", __doc__, [BlimpArguments]).parse(argv)[0]


def run(argv: Sequence[str]) -> None:
    run_blimp(parse(argv))
