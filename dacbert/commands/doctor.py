"""Check that this machine is fit for a run, and time it. Needs no network, no parser and no data."""

import sys
from collections.abc import Sequence

from dacbert.doctor.checkup import PARTS, check_up
from dacbert.flags import FlagParser


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("doctor", __doc__, [])
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, help="The fast paths, a rehearsal, or the speed."
    )
    parser.add_argument("--use_cpu", action="store_true", help="Even where there is a GPU.")
    (args,) = parser.parse(argv)
    if check_up(args.only, args.use_cpu):
        sys.exit(1)
