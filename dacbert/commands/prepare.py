# FORWARDER
"""Parse a corpus, build its vocabulary and pack it into rows. `dacbert pretrain` does this by itself where needed."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from dacbert.commands.pretrain import DISPLACES, flag_classes
from dacbert.flags import FlagParser, flag_names, value_of
from preprocessing.arguments import DataArguments
from preprocessing.rows.prepared import PreparedData
from training_dacbert.pretraining.arguments import ModelArguments
from training_dacbert.pretraining.models import is_stock
from training_dacbert.pretraining.run.prepare_ahead import prepare_ahead
from training_dacbert.pretraining.stages.stage2_syntax import SyntaxFlags
from training_dacbert.recipes.inherited import STOCK_SAMPLE_WORDS

DECIDE_THE_ROWS = {"architecture", "chunker", "chunker_name_or_path", "chunk_control", "model_name_or_path"}


def run(argv: Sequence[str]) -> None:
    prepare_from_flags(argv)


def prepare_from_flags(argv: Sequence[str]) -> PreparedData | None:
    parser = FlagParser("prepare", __doc__, [DataArguments])
    parser.add_recipe_flag()
    parser.add_argument("--output_dir", type=Path, help="A new folder for the rows; by default one in the cache.")
    parser.add_argument("--dry_run", action="store_true", help="Print the plan, and write nothing.")
    parser.add_argument(
        "--architecture", choices=["dacbert", "crammed"], default="dacbert", help="crammed skips the parser."
    )
    parser.add_argument("--chunk_control", choices=["random", "windows"], help="windows skips the parser.")
    parser.add_argument("--model_name_or_path", help="Make the rows that a run from this checkpoint will read.")
    parser.add_argument("--chunker", choices=["spacy", "learned"], help="spacy parses all, and learned a sample.")
    parser.add_argument("--chunker_name_or_path", help="Use this chunker's vocabulary, as a run that reuses it will.")
    parser.add_argument("--syntax_loss", type=float, default=0.0, help="Above 0, trees are kept as a target.")
    of_training = {field.name for kind in flag_classes() if kind is not DataArguments for field in fields(kind)}
    flags = parser.with_recipe(argv, DISPLACES, ignored=of_training - DECIDE_THE_ROWS - {"syntax_loss"})
    if is_stock(value_of("model_name_or_path", flags)):
        flags = [f"--syntax_sample_words={STOCK_SAMPLE_WORDS}", *flags]
    args, other = parser.parse(flags)

    model = ModelArguments(**{name: getattr(other, name) for name in DECIDE_THE_ROWS & set(flag_names(flags))})
    folder = other.output_dir and other.output_dir.expanduser()
    with_trees = SyntaxFlags(other.syntax_loss).syntax_loss > 0
    return prepare_ahead(model, args, with_trees, folder, other.dry_run, flag_names(argv))
