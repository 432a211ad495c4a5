"""A run's settings, from three layers: what its starting checkpoint passes on, its recipe, and the user's flags."""

import logging
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finding import model_in
from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.encoder import Encoder, is_pretrained_by_us, is_stock
from base_dacbert.errors import InputError, did_you_mean
from base_dacbert.pooling import modules_of
from base_dacbert.settings import Flags, flags_of, make_settings, read_flags, require_at_least, typed_flags
from preprocessing.arguments import SOURCE_FLAGS, DataArguments

from .arguments import ModelArguments, PretrainingArguments, Settings
from .models import SHAPE_FLAGS
from .objectives import Objective
from .resuming import changed_flags, difference_in_flags
from .scaffold import KeptHeads

logger = logging.getLogger(__name__)

RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.parent.glob("recipes/*.yaml"))}
# A flag, or a flag with that value, takes these out of the layers below its own.
DISPLACES = {
    "budget": ["max_steps"],
    "max_steps": ["budget"],
    "train_file": [*SOURCE_FLAGS, "prepared_dir"],
    "dataset_name": [*SOURCE_FLAGS, "prepared_dir"],
    "prepared_dir": [field.name for field in fields(DataArguments)],
    "model_name_or_path": [*SHAPE_FLAGS, "architecture", "chunker", "tokenizer_name", "vocab_size"],
    "architecture=crammed": ["chunker", "share_embeddings"],
    "architecture=modernbert": ["chunker", "share_embeddings", "position_embedding_type"],
    "chunk_control=windows": ["chunker"],
    "syntax_loss=0.0": ["syntax_control"],
    "tokenizer_name": ["vocab_size"],
    "chunker_name_or_path": ["tokenizer_name", "vocab_size", "chunker_sample_words"],
}
# For an encoder that was pretrained elsewhere: many small steps, at a rate that does not wipe out what it knows.
TEACHING = {
    "total_batch_size": 16,
    "per_device_train_batch_size": 16,
    "batch_ramp_share": 0,
    "adam_epsilon": 1e-6,
    "max_grad_norm": 1,
    "max_eval_samples": 256,
    "logging_steps": 0.02,
    "eval_steps": 0.25,
    "save_steps": 0.25,
    "syntax_sample_words": 2_000_000,
}
TEACHING_RATE, TEACHING_WIDTH = 1e-4, 768  # the rate falls as the width grows
OF_TREES = ("syntax_loss", "syntax_control", "syntax_sample_words")
KEEP_VECTORS = 10  # for a sentence encoder
TREES_FIRST, TOKENS_FIRST = {"unmasked_share": 1.0, "token_loss": 0.1}, {"unmasked_share": 0.0, "token_loss": 1.0}
INHERITED = (
    *("total_batch_size", "stage1_batch_size", "chunker_batch_size", "per_device_train_batch_size"),
    *("learning_rate", "muon", "mlm_probability", "unmasked_share", "token_loss", "long_seq_length", "long_share"),
)
WIDEST = {"tiny": 191, "small": 511}  # a wider model gets the settings of the full size


@dataclass
class RecipeArguments:
    recipe: str | None = HfArg(default=None, help=f"{', '.join(RECIPES)}, or a YAML file of flags. Flags override it.")


@dataclass
class PrepareArguments:
    """Beside the folder, those flags of a run that decide its rows."""

    output_dir: Path | None = HfArg(default=None, help="A new folder for the rows; by default one in the cache.")
    dry_run: bool = HfArg(default=False, help="Print the plan, and write nothing.")
    architecture: Literal["dacbert", "crammed", "modernbert"] | None = HfArg(
        default=None, help="Only dacbert, the default, needs chunks from the parser."
    )
    chunk_control: Literal["random", "windows"] | None = HfArg(default=None, help="windows skips the parser.")
    model_name_or_path: str | None = HfArg(default=None, help="Make the rows that a run from this checkpoint reads.")
    chunker: Literal["spacy", "learned"] | None = HfArg(default=None, help="spacy parses all, and learned a sample.")
    chunker_name_or_path: str | None = HfArg(default=None, help="Use this chunker's vocabulary, and parse nothing.")
    syntax_loss: float = HfArg(default=0.0, help="Above 0, trees are kept as a target.")

    def __post_init__(self) -> None:
        require_at_least(self, syntax_loss=0)


PRETRAIN_FLAGS = (RecipeArguments, ModelArguments, DataArguments, PretrainingArguments)
PREPARE_FLAGS = (RecipeArguments, PrepareArguments, DataArguments)


def read_recipe(name: str) -> dict[str, list[str]]:
    path = RECIPES.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"--recipe {name} is not a file, nor one of {', '.join(RECIPES)}{did_you_mean(name, RECIPES)}")
    if "recipe" in (flags := read_flags(path)):
        raise InputError(f"{path}: a recipe cannot name another. Copy its lines")
    return flags


def pretraining_settings(flags: Flags) -> Settings:
    """From the flags that the user gave. From Python, `objectives` may be among them."""
    flags = dict(flags)
    objectives = flags.pop("objectives", None) or ()
    objectives = objectives if isinstance(objectives, list | tuple) else [objectives]
    if odd := [own for own in objectives if not isinstance(own, Objective)]:
        raise InputError(f"an objective must be an instance of a subclass of dacbert.Objective, not {odd[0]!r}")
    given = typed_flags(PRETRAIN_FLAGS, flags)
    layered = _layered(given)

    def settings_of(values: Flags) -> Settings:
        named, model, data, training = make_settings(PRETRAIN_FLAGS, values)
        return Settings(model, data, training, named.recipe, list(given), tuple(objectives))

    settings = settings_of(layered)
    with suppress(InputError):  # the run's folder reports a damaged record
        if (stored := _stored_run(settings)) and (kept := _defaults_it_began_with(stored, settings)):
            as_begun = settings_of(layered | kept)
            if not (settings.training.overwrite_output_dir and difference_in_flags(stored.flags, as_begun)):
                return as_begun
    return settings


def _stored_run(settings: Settings) -> RunRecord | None:
    """The one in the output folder, if this command may be the one that started it."""
    args = settings.training
    record = RunRecord.read_if_there(Path(args.output_dir, RUN_RECORD))
    if not record or (args.overwrite_output_dir and (record.finished or not record.flags.overwrite_output_dir)):
        return None
    flags = record.flags.model_dump()
    is_alike = all(flags.get(name) == settings.as_json()[name] for name in ("recipe", "model_name_or_path"))
    has_work = record.stages or any(Path(args.output_dir).glob("**/checkpoint-*"))
    return record if is_alike and has_work else None


def _defaults_it_began_with(stored: RunRecord, settings: Settings) -> dict[str, Any]:
    """A run keeps them, whatever has become of a built-in recipe or of its starting checkpoint's record."""
    own_recipe = read_recipe(settings.recipe) if settings.recipe and settings.recipe not in RECIPES else {}
    chosen = {*stored.given, *settings.given, *own_recipe, "objectives"}
    chosen |= {displaced for name in chosen for displaced in DISPLACES.get(name, ())}
    return {name: value for name, value in changed_flags(stored.flags, settings).items() if name not in chosen}


def preparing_settings(flags: Flags) -> tuple[PrepareArguments, DataArguments]:
    """Those for the rows that a run with the same flags will read."""
    given = typed_flags(PREPARE_FLAGS, flags)
    own = flags_of(PREPARE_FLAGS).keys() - {"output_dir", "dry_run"}  # a recipe's are the run's
    layered = {name: value for name, value in _layered(given).items() if name in own or name in given}
    _, args, data = make_settings(PREPARE_FLAGS, layered)
    return args, data


def _layered(given: dict[str, Any]) -> dict[str, Any]:
    recipe = given.get("recipe")
    of_recipe = typed_flags(PRETRAIN_FLAGS, read_recipe(recipe), where=f"recipe {recipe}: ") if recipe else {}
    flags = _over(of_recipe, given)
    if not (name := flags.get("model_name_or_path")):
        return flags
    flags["model_name_or_path"] = name = model_in(name)
    flags = _over(_of_checkpoint(name, recipe), flags)
    return _usual_with_kept_vectors(flags) | flags if modules_of(name) else flags


def _usual_with_kept_vectors(flags: Flags) -> dict[str, float]:
    """Masks would slow the learning of trees."""
    if not flags.get("keep_vectors"):
        return {}
    return TREES_FIRST if flags.get("syntax_loss") else TOKENS_FIRST


def _over(lower: Flags, upper: Flags) -> dict[str, Any]:
    keys = [*upper, *(f"{name}={value}" for name, value in upper.items())]
    displaced = {name for key in keys for name in DISPLACES.get(key, ())}
    return {name: value for name, value in lower.items() if name not in displaced} | dict(upper)


def passed_on(flags: Flags) -> dict[str, Any]:
    """Those of a run's flags that a later run takes over."""
    names = {*INHERITED, *OF_TREES, "keep_vectors", "objectives"}
    names -= {"syntax_sample_words"} if flags.get("prepared_dir") else set()
    # These follow the later run's own losses, unless the user chose them.
    names -= {name for name, usual in _usual_with_kept_vectors(flags).items() if flags.get(name) == usual}
    return {name: flags[name] for name in sorted(names) if flags.get(name) is not None}


def _of_checkpoint(name: str, recipe: str | None) -> dict[str, Any]:
    """Its objective and, unless a recipe is named, the settings that it was trained with or that suit its size."""
    config, kept = Encoder.open(name, any_stage=True).config, KeptHeads.of(name)
    earlier = passed_on(kept.flags)
    flags = {flag: value for flag, value in earlier.items() if kept.trees and flag in OF_TREES}
    if modules_of(name):
        flags["keep_vectors"] = earlier.get("keep_vectors", KEEP_VECTORS)
    if not is_pretrained_by_us(config):
        if recipe in RECIPES:
            raise InputError(f"--recipe {recipe} trains from scratch, at a rate that would ruin {name}. Drop it")
        rate = TEACHING_RATE * TEACHING_WIDTH / max(config.hidden_size, TEACHING_WIDTH / 4)
        flags = TEACHING | {"learning_rate": rate} | flags
    if recipe or (not is_pretrained_by_us(config) and not earlier):
        return flags
    if earlier:
        logger.info(f"The objective, batch sizes, learning rate, optimiser and masking not given are those of {name}.")
    else:
        size = next((size for size, widest in WIDEST.items() if config.hidden_size <= widest), None)
        recipe = "-".join(filter(None, ["syntax", size])) if is_stock(config) else size
        logger.info(f"Batch sizes and learning rate not given are those of the recipe {recipe or 'paper'}.")
        earlier = read_recipe(recipe) if recipe else {}
    return flags | {flag: earlier[flag] for flag in INHERITED if flag in earlier}
