# FORWARDER
"""Fine-tune and score encoders on your own task: classes or scores for texts, tags for words, or semantic roles.
Run the same command again to resume a sweep."""

from collections.abc import Sequence
from typing import Any

from dacbert.flags import FlagParser
from training_dacbert.finetuning.arguments import OwnTaskArguments, SuitedArguments
from training_dacbert.finetuning.sweep import run_sweep


def parse(argv: Sequence[str]) -> tuple[Any, ...]:
    parser = FlagParser("finetune", __doc__, [OwnTaskArguments, SuitedArguments], SuitedArguments.refused_flags())
    return parser.parse(argv)


def run(argv: Sequence[str]) -> None:
    run_sweep(*parse(argv))
