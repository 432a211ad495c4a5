"""Which files make up one treebank, and what it is called."""

import logging
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from base_dacbert.checkpoints.names import short_labels
from base_dacbert.errors import InputError
from base_dacbert.files.text import content_suffix

logger = logging.getLogger(__name__)

MAX_NAMED = 6  # files in one message

_SUFFIXES = re.compile(r"(\.(conll[uxp]?|cupt|te?xt))?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_SPLIT = re.compile(r"(?P<name>.+)-ud-(?P<split>train|dev|test)(?P<rest>[-_.0-9].*)?")
_PART = re.compile(r"([-_.]?(part[-_]?)?[0-9]{1,5}|[-_.](part[-_]?)?[a-z]{1,2}[0-9]{0,3}){1,3}")  # -a-1, -wt0, .part2


def stem_of(file: Path) -> str:
    return _SUFFIXES.sub("", file.name, count=1) or file.name


def group_files(files: list[Path], join: bool | None) -> dict[str, list[Path]]:
    """By the treebank's name. Unless `join` says otherwise, the splits of a release and their parts are joined."""
    groups: defaultdict[tuple[str, str], dict[Path, Path]] = defaultdict(dict)
    for file in files:
        place = Path(os.path.normpath(file.absolute()))
        name = place.parent if join else place.with_name(_release_of(file) if join is None else stem_of(file))
        # A file and its compressed copy are read once, and a.conllu and a.txt stay apart.
        groups[str(name), content_suffix(file)].setdefault(place.with_name(stem_of(file)), file)
    stems = Counter(stem for stem, _ in groups)
    paths = [stem + suffix if stems[stem] > 1 else stem for stem, suffix in groups]
    labels = short_labels(paths, resolve=False)
    treebanks = {labels[path]: list(group.values()) for path, group in zip(paths, groups.values(), strict=True)}
    if join is None:
        _explain(treebanks)
    return treebanks


def _release_of(file: Path) -> str:
    match = _SPLIT.fullmatch(stem_of(file))
    return match["name"] if match and (not match["rest"] or _PART.fullmatch(match["rest"])) else stem_of(file)


def _explain(treebanks: dict[str, list[Path]]) -> None:
    for name, files in treebanks.items():
        splits = [match for file in files if (match := _SPLIT.fullmatch(stem_of(file)))]
        wholes = {match["split"]: match[0] for match in splits if not match["rest"]}
        if part := next((match for match in splits if match["rest"] and match["split"] in wholes), None):
            raise InputError(
                f"{files[0].parent}: {part[0]} may be a part of {wholes[part['split']]}, or more text. "
                "Name the files to read, or give --join_files true or false"
            )
        if len(files) > 1:
            names = ", ".join(file.name for file in files[:MAX_NAMED]) + (", ..." if len(files) > MAX_NAMED else "")
            logger.info(f"{name} is taken to be one treebank in {names}. --join_files false keeps them apart.")
        elif splits and _release_of(files[0]) != splits[0]["name"]:
            logger.info(f"{files[0]} is taken for a treebank of its own. --join_files true joins a folder's files.")
