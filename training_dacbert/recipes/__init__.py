"""Named sets of flags, one YAML file each."""

from pathlib import Path

from base_dacbert.errors import InputError, did_you_mean
from base_dacbert.flags.yaml_files import Flags, read_flags

FOLDER = Path(__file__).parent


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read_recipe(name: str) -> Flags:
    path = FOLDER / f"{name}.yaml" if name in recipe_names() else Path(name).expanduser()
    if not path.is_file():
        hint = did_you_mean(name, recipe_names())
        raise InputError(f"--recipe {name} is not a file, nor one of {', '.join(recipe_names())}{hint}")
    if "recipe" in (flags := read_flags(path)):
        raise InputError(f"{path}: a recipe cannot name another. Copy its lines")
    return flags
