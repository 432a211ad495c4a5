"""Measure how complex a treebank's trees are, and how that correlates with the norms of encoders' vectors."""

from collections.abc import Sequence

from analysis.norms.options import Options
from analysis.norms.run import NormsArguments, run_norms
from base_dacbert.flags.checks import warn_of_unused
from dacbert.flags import FlagParser, flag_names


def run(argv: Sequence[str]) -> None:
    args, options = FlagParser("norms", __doc__, [NormsArguments, Options]).parse(argv)
    if not args.model_name_or_path:
        warn_of_unused(flag_names(argv), "mean_padded|no_control|all_checkpoints|as_written", "without a model")
    run_norms(args, options)
