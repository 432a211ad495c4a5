"""Treebanks from what users name: CoNLL-U files and folders, Universal Dependencies releases, and plain text."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .conllu import BrokenSentence, Sentence, read_conllu
from .errors import InputError
from .model_names import short_labels
from .raw_sentences import read_raw_text
from .text_files import content_suffix, read_lines
from .ud_download import UD_NAME, download_treebank

logger = logging.getLogger(__name__)

Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_CONLLU, _TEXT = (".conllu", ".conll", ".conllx", ".conllup"), (".txt", ".text", "")
_NOT_IN_NAME = re.compile(r"(-ud-(train|dev|test)(-\w+)?)?(\.(conll[uxp]?|te?xt))?(\.(gz|bz2|xz))?$", re.IGNORECASE)
_CONLLU_LINE = re.compile(r"#\s*(sent_id|text)\s*=|[0-9]+\t([^\t]*\t){8}")


@dataclass(frozen=True)
class Treebank:
    name: str
    sentences: list[Sentence]
    broken: list[BrokenSentence]
    pipeline: str | None = None  # the one that read it, if it was plain text


@dataclass(frozen=True)
class TreebankReader:
    cache: Path
    pipeline: str
    sentence_per_line: bool = False
    skip_broken: bool = False

    def read(self, places: Places, needs_trees: bool) -> list[Treebank]:
        """A treebank for each file, but one for the train, dev and test files of a release."""
        groups: dict[str, dict[Path, Path]] = {}
        for place in as_names(places):
            for file in self._files_at(place):
                key = file.absolute().with_name(_NOT_IN_NAME.sub("", file.name, count=1) or file.name)
                if not re.search(r"-ud-(train|dev|test)", file.name):
                    key = key.with_name(f"{key.name}\n{file.name}")  # a.conllu and a.txt stay apart
                groups.setdefault(os.path.normpath(key), {}).setdefault(file.resolve(), file)
        if not groups:
            raise InputError("no treebank was named")
        names = _distinct_names(list(groups))
        return [self._read_one(names[key], list(files.values()), needs_trees) for key, files in groups.items()]

    def _files_at(self, place: str) -> list[Path]:
        path = Path(place).expanduser()
        if not path.exists() and (named := UD_NAME.fullmatch(place)):
            path = download_treebank(named[1], named[2], self.cache)
        if path.is_file():
            return [path]
        if not path.is_dir():
            raise InputError(f"{place} is not a file or a folder, nor a treebank's name such as UD_English-PUD")
        files = sorted(
            file
            for file in path.rglob("*")
            if file.is_file() and not any(re.match(r"\.|not-to-release$", p) for p in file.relative_to(path).parts)
        )
        # A release keeps its plain text and its licence beside the trees.
        found = [file for file in files if content_suffix(file) in _CONLLU]
        found = found or [file for file in files if content_suffix(file) in _TEXT[:2]]
        if not found:
            raise InputError(f"the folder {path} holds no .conllu or .txt file")
        return found

    def _read_one(self, name: str, files: list[Path], needs_trees: bool) -> Treebank:
        items: list[Sentence | BrokenSentence] = []
        pipeline = None
        for file in files:
            prefix = f"{file.name}:" * (len(files) > 1)
            if _is_conllu(file):
                items += read_conllu(file, prefix)
            else:
                items += read_raw_text(file, self.pipeline, self.sentence_per_line, prefix)
                pipeline = self.pipeline
        if not items:
            raise InputError(f"{files[0]} holds no sentence")
        if needs_trees:
            fault = f"{pipeline} has no parser" if pipeline else "the sentence has no tree: every HEAD is _"
            items = [
                BrokenSentence(s.sent_id, s.where, fault, s.block) if isinstance(s, Sentence) and not s.is_parsed else s
                for s in items
            ]
        broken = [item for item in items if isinstance(item, BrokenSentence)]
        if len(broken) == len(items):
            raise InputError(f"{broken[0].where}: {broken[0].fault}. No sentence of {name} can be used")
        if broken and not self.skip_broken:
            raise InputError(
                f"{broken[0].where}: {broken[0].fault}. "
                f"--skip_broken leaves out and lists such sentences, {len(broken):,} in {name}"
            )
        return Treebank(name, [item for item in items if isinstance(item, Sentence)], broken, pipeline)


def as_names(places: Places) -> list[str]:
    return [os.fspath(place) for place in ([places] if isinstance(places, str | os.PathLike) else places)]


def _distinct_names(keys: list[str]) -> dict[str, str]:
    """Each file's stem, with its suffix or its folders where that is what tells two apart."""
    stems = [key.partition("\n")[0] for key in keys]
    paths = {
        key: str(Path(stem).with_name(key.partition("\n")[2])) if "\n" in key and stems.count(stem) > 1 else stem
        for key, stem in zip(keys, stems, strict=True)
    }
    labels = short_labels(list(paths.values()), resolve=False)
    return {key: labels[path] for key, path in paths.items()}


def _is_conllu(path: Path) -> bool:
    if content_suffix(path) in _CONLLU or any(map(_CONLLU_LINE.match, islice(read_lines(path), 20))):
        return True
    if content_suffix(path) not in _TEXT:
        raise InputError(f"{path} is not CoNLL-U. If it is plain text, give it a name that ends in .txt")
    return False
