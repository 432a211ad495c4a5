"""Treebanks from what users name: CoNLL-U files and folders, Universal Dependencies releases, and plain text."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.folders import each_once, files_under
from base_dacbert.files.output_folder import OutputRecord
from base_dacbert.files.storage import REPORT_RECORDS
from base_dacbert.files.text import content_suffix
from preprocessing.corpus.plain_text import is_about_the_data
from preprocessing.corpus.remarks import Remarks

from .conllu import SUFFIXES, BrokenSentence, Sentence, is_conllu, read_conllu
from .file_groups import group_files, stem_of
from .packed import PackedSentences
from .raw_sentences import read_raw_text
from .ud_download import UD_NAME, download_treebank

logger = logging.getLogger(__name__)

Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_TEXT = (".txt", ".text", "")


@dataclass(frozen=True)
class Treebank:
    name: str
    sentences: Sequence[Sentence]
    broken: list[BrokenSentence]
    pipeline: str | None = None  # the one that read it, if it was plain text

    @property
    def warning(self) -> str | None:
        if not (self.pipeline and self.sentences[0].is_parsed):
            return None
        return (
            f"The trees of {self.name} come from {self.pipeline}, so they have its errors and follow its annotation "
            "scheme, which may not be UD's."
        )


@dataclass(frozen=True)
class TreebankReader:
    cache: Path
    pipeline: str
    sentence_per_line: bool = False
    skip_broken: bool = False
    encoding: str | None = None
    hard_wrapped: bool | None = None
    join_files: bool | None = None
    packs: bool = False  # for a caller that reads very many sentences in order, and writes none

    def read(self, places: Places, needs_trees: bool) -> list[Treebank]:
        """A treebank for each file, but one for the train, dev and test files of a release."""
        files = [file for place in as_names(places) for file in self._files_at(place)]
        if not files:
            raise InputError("no treebank was named")
        kept = set(each_once(sorted(files, key=Path.is_symlink), logger))  # a file's own name tells its split
        groups, remarks = group_files([file for file in files if file in kept], self.join_files), Remarks(logger)
        return [self._read_one(name, group, needs_trees, remarks) for name, group in groups.items()]

    def _files_at(self, place: str) -> list[Path]:
        path = Path(place).expanduser()
        if not path.exists() and (named := UD_NAME.fullmatch(place)):
            path = download_treebank(named[1], named[2], self.cache)
        if path.is_file():
            return [path]
        if not path.is_dir():
            raise InputError(f"{place} is not a file or a folder, nor a treebank's name such as UD_English-PUD")
        files = files_under(path, lambda folder: folder.name != "not-to-release", logger)
        ours = {folder: _written_by_us(folder) for folder in dict.fromkeys(file.parent for file in files)}
        files = [file for file in files if file.name not in ours[file.parent]]
        # A release keeps its plain text and its licence beside the trees.
        found, texts = ([file for file in files if content_suffix(file) in kind] for kind in (SUFFIXES, _TEXT[:2]))
        if notes := [file.name for file in texts if is_about_the_data(file) and not found]:
            logger.warning(f"Skipping {notes[0]} and its like in {path}, which are read only if they are named.")
        texts = [file for file in texts if not is_about_the_data(file)]
        stems = {file.name.partition(".")[0] for file in found}
        if found and (passed_over := [file.name for file in texts if file.name.partition(".")[0] not in stems]):
            logger.warning(f"{path} holds CoNLL-U, so plain text such as {passed_over[0]} is read only if it is named.")
        found = found or texts
        if not found:
            raise InputError(f"the folder {path} holds no .conllu or .txt file")
        return found

    def _read_one(self, name: str, files: list[Path], needs_trees: bool, remarks: Remarks) -> Treebank:
        sentences: list[Sentence] | PackedSentences = PackedSentences() if self.packs else []
        broken: list[BrokenSentence] = []
        ids: Counter[str] = Counter()
        items: Iterable[Sentence | BrokenSentence]
        pipeline = None
        for file in files:
            prefix = re.sub(r"[\s/]+", "_", stem_of(file) if len(files) > 1 else name) + "-"
            if is_conllu(file, self.encoding):
                items = read_conllu(file, prefix if len(files) > 1 else "", self.encoding)
            elif content_suffix(file) in _TEXT:
                items = read_raw_text(
                    file, self.pipeline, self.sentence_per_line, prefix, self.encoding, self.hard_wrapped, remarks
                )
                pipeline = self.pipeline
            else:
                raise InputError(f"{file} is not CoNLL-U. If it is plain text, give it a name that ends in .txt")
            no_tree = f"{pipeline} has no parser" if pipeline else "the sentence has no tree: every HEAD is _"
            for item in items:
                ids[item.sent_id] += 1
                if isinstance(item, BrokenSentence):
                    broken.append(item)
                elif needs_trees and not item.is_parsed:
                    broken.append(BrokenSentence(item.sent_id, item.where, no_tree, item.block, item.columns))
                else:
                    sentences.append(item)
        if not ids:
            raise InputError(f"{files[0]} holds no sentence")
        if repeated := [sent_id for sent_id, count in ids.items() if count > 1]:
            logger.warning(f"{name} repeats {len(repeated):,} sent_id(s), such as {repeated[0]}. Every copy counts.")
        if not sentences:
            raise InputError(f"{broken[0].where}: {broken[0].fault}. No sentence of {name} can be used")
        if broken and not self.skip_broken:
            raise InputError(
                f"{broken[0].where}: {broken[0].fault}. "
                f"--skip_broken leaves out and lists such sentences, {len(broken):,} in {name}"
            )
        return Treebank(name, sentences, broken, pipeline)


def as_names(places: Places) -> list[str]:
    return [os.fspath(place) for place in ([places] if isinstance(places, str | os.PathLike) else places)]


def _written_by_us(folder: Path) -> set[str]:
    """The output of an earlier command would count each sentence twice."""
    records = [folder / name for name in REPORT_RECORDS if (folder / name).exists()]
    if records:
        logger.info(f"Passing over the earlier output in {folder}. To read one of its files, name it.")
    return {name for record in records for name in OutputRecord.read(record).files}
