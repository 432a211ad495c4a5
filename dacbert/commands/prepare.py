"""Parse a corpus, build its vocabulary and pack it into rows. `dacbert pretrain` does this by itself where needed."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.flags.checks import warn_of_unused
from dacbert.commands.pretrain import DISPLACES, flag_classes
from dacbert.flags import FlagParser, flag_names
from preprocessing.arguments import DataArguments
from preprocessing.rows.prepare import prepare
from training_dacbert.pretraining.arguments import ModelArguments
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.models import build_config

DECIDE_THE_PARSING = {"architecture", "chunker", "chunker_name_or_path"}


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("prepare", __doc__, [DataArguments])
    parser.add_recipe_flag()
    parser.add_argument("--output_dir", type=Path, help="A new folder for the rows; by default one in the cache.")
    parser.add_argument(
        "--architecture", choices=["dacbert", "crammed"], default="dacbert", help="crammed skips the parser."
    )
    parser.add_argument("--chunker", choices=["spacy", "learned"], help="spacy parses all, and learned a sample.")
    parser.add_argument("--chunker_name_or_path", help="Use this chunker's vocabulary, as a run that reuses it will.")
    of_training = {field.name for kind in flag_classes() if kind is not DataArguments for field in fields(kind)}
    args, other = parser.parse(parser.with_recipe(argv, DISPLACES, ignored=of_training - DECIDE_THE_PARSING))
    if args.tokenizer_name and other.chunker_name_or_path:
        raise InputError("--tokenizer_name has no effect with a chunker, which brings its own vocabulary")
    args.tokenizer_name = args.tokenizer_name or other.chunker_name_or_path

    model = ModelArguments(**{name: getattr(other, name) for name in DECIDE_THE_PARSING})
    config = build_config(model)
    source = ChunkSource.choose(model, config, stage=None) if config.reads_chunks else ChunkSource(None)
    if source.to_parse != "sample":
        warn_of_unused(flag_names(argv), "chunker_sample_words", "where no chunker is distilled")
    if source.to_parse == "nothing":
        warn_of_unused(flag_names(argv), "parser", "where nothing is parsed")
    folder = other.output_dir and other.output_dir.expanduser()
    data = prepare(args, source.to_parse, folder)
    print(data.report())
    print(f"The prepared data is in {data.folder}")
