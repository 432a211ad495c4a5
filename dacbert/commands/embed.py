# FORWARDER
"""Write a vector for each line or row of a file, from any encoder. A sentence-transformers model keeps its pooling."""

from collections.abc import Sequence

from dacbert.flags import FlagParser
from dacbert.inference.arguments import EmbedArguments
from dacbert.inference.embedding import run_embed

REFUSED = {"skip_broken": "a vector is known only by its place, so no row can be left out"}


def parse(argv: Sequence[str]) -> EmbedArguments:
    (args,) = FlagParser("embed", __doc__, [EmbedArguments], REFUSED).parse(argv)
    return args


def run(argv: Sequence[str]) -> None:
    run_embed(parse(argv))
