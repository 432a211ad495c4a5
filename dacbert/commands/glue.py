"""Fine-tune and score encoders on GLUE or on your own task. Run the same command again to go on with a sweep."""

from collections.abc import Sequence

from dacbert.flags import FlagParser
from training_dacbert.finetuning.arguments import FinetuningArguments, TaskArguments
from training_dacbert.finetuning.sweep import run_sweep


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("glue", __doc__, [TaskArguments, FinetuningArguments], FinetuningArguments.refused_flags())
    run_sweep(*parser.parse(argv))
