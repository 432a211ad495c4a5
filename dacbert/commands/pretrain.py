# FORWARDER
"""Pretrain DACBERT or Crammed BERT, or train any encoder further. Run the same command again to resume a run."""

from collections.abc import Sequence
from dataclasses import fields

from base_dacbert.errors import InputError
from base_dacbert.flags.yaml_files import as_arguments
from dacbert.flags import FlagParser, flag_names, value_of
from preprocessing.arguments import SOURCE_FLAGS, DataArguments
from training_dacbert.pretraining.arguments import ModelArguments, PretrainingArguments, Settings
from training_dacbert.pretraining.models import SHAPE_FLAGS, is_stock
from training_dacbert.pretraining.stages import STAGES
from training_dacbert.recipes import recipe_names
from training_dacbert.recipes.inherited import inherited_flags, stock_flags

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


def flag_classes() -> list[type]:
    of_stages = dict.fromkeys(kind.own_flags for kind in STAGES)
    return [ModelArguments, DataArguments, PretrainingArguments, *filter(None, of_stages)]


def parse(argv: Sequence[str]) -> Settings:
    parser = FlagParser("pretrain", __doc__, flag_classes(), PretrainingArguments.refused_flags())
    parser.add_recipe_flag()
    flags = parser.with_recipe(argv, DISPLACES)
    recipe, checkpoint = value_of("recipe", argv), value_of("model_name_or_path", flags)
    if checkpoint and is_stock(checkpoint):
        if recipe in recipe_names():
            raise InputError(f"--recipe {recipe} trains from scratch, at a rate that would ruin {checkpoint}. Drop it")
        flags = [*as_arguments(stock_flags(checkpoint, has_rows=bool(value_of("prepared_dir", flags)))), *flags]
    elif checkpoint and not recipe:
        flags = [*as_arguments(inherited_flags(checkpoint, value_of("output_dir", argv))), *flags]
    model, data, training, *of_stages, other = parser.parse(flags)
    return Settings(model, data, training, tuple(of_stages), other.recipe, flag_names(argv))
