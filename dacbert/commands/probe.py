# FORWARDER
"""Measure how much of a treebank's tags, heads and labels each frozen layer of an encoder holds."""

from collections.abc import Sequence

from analysis.norms.options import Options
from analysis.probes.arguments import ProbeArguments
from analysis.probes.run import run_probe
from dacbert.flags import FlagParser

REFUSED = {"convention": "it is for MDD and MHD, and a probe is scored on all words"}


def parse(argv: Sequence[str]) -> tuple[ProbeArguments, Options]:
    args, options = FlagParser("probe", __doc__, [ProbeArguments, Options], REFUSED).parse(argv)
    return args, options


def run(argv: Sequence[str]) -> None:
    run_probe(*parse(argv))
