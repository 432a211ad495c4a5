"""Parse a corpus, build its vocabulary and pack it into rows. `dacbert pretrain` does this by itself where needed."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from dacbert.flags import FlagParser
from preprocessing.arguments import SOURCE_FLAGS, DataArguments
from preprocessing.prepare import prepare
from training_dacbert.arguments import ModelArguments, PretrainingArguments


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("prepare", __doc__, [DataArguments])
    parser.add_recipe_flag()
    parser.add_argument("--output_dir", type=Path, help="A new folder for the rows; by default one in the cache.")
    parser.add_argument(
        "--architecture", choices=["dacbert", "crammed"], default="dacbert", help="crammed skips the parser."
    )
    parser.add_argument("--chunker", choices=["spacy", "learned"], default="spacy", help="learned parses a sample.")
    of_training = {field.name for kind in (ModelArguments, PretrainingArguments) for field in fields(kind)}
    displaces = {"train_file": SOURCE_FLAGS, "dataset_name": SOURCE_FLAGS}
    args, other = parser.parse(parser.with_recipe(argv, displaces, ignored=of_training - {"architecture", "chunker"}))

    to_parse = "nothing" if other.architecture == "crammed" else "sample" if other.chunker == "learned" else "all"
    data = prepare(args, to_parse, other.output_dir and other.output_dir.expanduser())
    print(data.report())
    print(f"The prepared data is in {data.folder}")
