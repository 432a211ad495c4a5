"""Train the arms of a YAML file with the same data, vocabulary and budget, evaluate each, and report the differences.
Run the same command again, or on other machines, to resume."""

from collections.abc import Sequence
from pathlib import Path

from dacbert.comparison.runs import Comparison
from dacbert.flags import FlagParser


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("compare", __doc__, [])
    parser.usage = "%(prog)s FILE.yaml --output_dir FOLDER"
    parser.add_argument("file", type=Path, help="The arms, and the flags that they share.")
    parser.add_argument("--output_dir", type=Path, required=True, help="For the runs, their results and the report.")
    parser.add_argument("--arms", nargs="+", default=[], help="Run only these.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[], help="Run only these.")
    parser.add_argument("--report_only", action="store_true", help="Train nothing.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Also replace a report that was changed.")
    (args,) = parser.parse(argv)
    Comparison(args.file, args.output_dir, args.overwrite_output_dir).run(args.arms, args.seeds, args.report_only)
