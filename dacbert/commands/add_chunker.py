"""Copy a DACBERT checkpoint, pretrained or fine-tuned, with a learned chunker in it, so that it needs no parser."""

from collections.abc import Sequence
from pathlib import Path

from dacbert.flags import FlagParser
from training_dacbert.pretraining.add_chunker import add_chunker


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("add-chunker", __doc__, [])
    parser.add_argument("--model_name_or_path", required=True, help="The checkpoint: a folder or a Hub name.")
    parser.add_argument("--chunker_name_or_path", required=True, help="One with a chunker for the same vocabulary.")
    parser.add_argument("--output_dir", type=Path, required=True, help="A new folder.")
    (args,) = parser.parse(argv)
    add_chunker(args.model_name_or_path, args.chunker_name_or_path, args.output_dir.expanduser())
    print(f"The checkpoint with the chunker is in {args.output_dir}")
