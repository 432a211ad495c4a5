"""Named sets of flags, one YAML file each."""

from pathlib import Path

import yaml

from preprocessing.errors import InputError
from preprocessing.text_files import read_lines

FOLDER = Path(__file__).parent
_UNSET = ("", "~", "null", "Null", "NULL")


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read_recipe(name: str) -> dict[str, list[str]]:
    """Each flag's values as they were typed. YAML's own types would make 1e-3 a string and 1:30:00 a number."""
    path = FOLDER / f"{name}.yaml" if name in recipe_names() else Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"--recipe {name} is not a file, nor one of {', '.join(recipe_names())}")
    try:
        root = yaml.compose("\n".join(read_lines(path)), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not YAML ({getattr(error, 'problem', 'unreadable character')})") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold one `flag: value` on each line")

    flags: dict[str, list[str]] = {}
    for key, value in root.value:
        flag, where = str(key.value).lstrip("-").replace("-", "_"), f"{path}, line {key.start_mark.line + 1}"
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{where}: {flag} must have a value or a list of values")
        if flag in flags:
            raise InputError(f"{where}: {flag} is set twice")
        if flag == "recipe":
            raise InputError(f"{where}: a recipe cannot name another. Copy its lines")
        flags[flag] = [item.value for item in items if item.value not in _UNSET]
    return {flag: values for flag, values in flags.items() if values}
