"""Pretrain DACBERT or Crammed BERT. Run the same command again to go on with an unfinished run."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from dacbert.flags import FlagParser, flag_names
from preprocessing.arguments import SOURCE_FLAGS, DataArguments
from training_dacbert.pretraining.arguments import ModelArguments, PretrainingArguments
from training_dacbert.pretraining.models import SHAPE_FLAGS
from training_dacbert.pretraining.run.pretrain import pretrain

# A flag on the command line takes these out of the recipe.
DISPLACES = {
    "budget": ["max_steps"],
    "max_steps": ["budget"],
    "train_file": [*SOURCE_FLAGS, "prepared_dir"],
    "dataset_name": [*SOURCE_FLAGS, "prepared_dir"],
    "prepared_dir": [field.name for field in fields(DataArguments)],
    "model_name_or_path": [*SHAPE_FLAGS, "architecture", "chunker", "tokenizer_name", "vocab_size"],
    "architecture=crammed": ["chunker", "share_embeddings"],
    "chunk_control=windows": ["chunker"],
    "tokenizer_name": ["vocab_size"],
    "chunker_name_or_path": ["tokenizer_name", "vocab_size", "chunker_sample_words"],
}


def parse(argv: Sequence[str]) -> tuple[Any, ...]:
    refused = PretrainingArguments.refused_flags()
    parser = FlagParser("pretrain", __doc__, [ModelArguments, DataArguments, PretrainingArguments], refused)
    parser.add_recipe_flag()
    return parser.parse(parser.with_recipe(argv, DISPLACES))


def run(argv: Sequence[str]) -> dict[str, Any]:
    model_args, data_args, args, other = parse(argv)
    return pretrain(model_args, data_args, args, other.recipe, flag_names(argv))
