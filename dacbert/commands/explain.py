"""Show the chunks of a text or a pair, and the attention that each token receives in each submodel."""

from collections.abc import Sequence
from pathlib import Path

from analysis.chunk_view.explain import explain
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from dacbert.flags import FlagParser


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("explain", __doc__, [])
    parser.usage = "%(prog)s --model_name_or_path MODEL TEXT [TEXT_PAIR] [--output_file PAGE.html]"
    parser.add_argument("text", nargs="+", help="One text, or the two of a pair. Put each in quotes.")
    parser.add_argument("--model_name_or_path", required=True, help="A DACBERT checkpoint: a folder or a Hub name.")
    parser.add_argument("--output_file", type=Path, help="Also write the view as one self-contained HTML page.")
    (args,) = parser.parse(argv)
    if len(args.text) > 2:
        raise InputError(f"expected one text or two, but got {len(args.text)}. Put each in quotes")
    if args.output_file and args.output_file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output_file {args.output_file} must end in .html")
    if args.output_file:
        check_writable(args.output_file.parent)

    explanation = explain(args.model_name_or_path, *args.text)
    print(explanation)
    if args.output_file:
        explanation.save(args.output_file)
        print(f"The page is in {args.output_file}")
