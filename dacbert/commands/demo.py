"""Train a small encoder on Python's language reference, or on your own text, and show the syntax that it learned."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from base_dacbert.files.text import ENCODING_HELP
from dacbert.demo.run import run_demo
from dacbert.flags import FlagParser


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("demo", __doc__, [])
    parser.add_argument("--train_file", nargs="+", default=[], help="Files or folders of English text to use.")
    parser.add_argument("--encoding", help=ENCODING_HELP)
    parser.add_argument("--output_dir", help="By default the first of out/demo, out/demo-2, ... that is free.")
    parser.add_argument("--budget", default="150s", help="Time to train for.")
    parser.add_argument("--seed", type=int, default=42, help="For the weights, the masks and the order of the rows.")
    (args,) = parser.parse(argv)
    folder = Path(args.output_dir).expanduser() if args.output_dir else _free_folder()
    run_demo(args.train_file, args.encoding, folder, args.budget, args.seed)


def _free_folder() -> Path:
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("out", name)).exists())
