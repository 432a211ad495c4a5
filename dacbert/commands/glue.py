# FORWARDER
"""Fine-tune and score encoders on GLUE or on your own task. Run the same command again to resume a sweep."""

from collections.abc import Sequence
from typing import Any

from dacbert.flags import FlagParser
from training_dacbert.finetuning.arguments import FinetuningArguments, GlueArguments
from training_dacbert.finetuning.sweep import run_sweep


def parse(argv: Sequence[str]) -> tuple[Any, ...]:
    parser = FlagParser("glue", __doc__, [GlueArguments, FinetuningArguments], FinetuningArguments.refused_flags())
    return parser.parse(argv)


def run(argv: Sequence[str]) -> None:
    run_sweep(*parse(argv))
