"""Fit a predictor of tree complexity on gold trees, and use it to order sentences and split them among annotators."""

from collections.abc import Sequence

from analysis.norms.options import Options
from analysis.norms.tree_metrics import METRICS
from analysis.ranking.run import RankArguments, run_rank
from base_dacbert.flags.checks import warn_of_unused
from dacbert.flags import FlagParser, flag_names


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("rank", __doc__, [RankArguments, Options])
    # These two take capitals too, which a dataclass's choices cannot.
    parser.add_argument("--metric", type=str.lower, choices=METRICS, default="mhd", help="What to order by.")
    parser.add_argument("--output_format", type=str.lower, choices=["tsv", "conllu"], default="tsv", help="Of batches.")
    args, options, other = parser.parse(argv)
    if not args.input_file:
        warn_of_unused(flag_names(argv), "metric|experts|novices|expert_share|output_format", "without --input_file")
    run_rank(args, options, other.metric, other.output_format)
