"""Treebanks from what users name: CoNLL-U files and folders, Universal Dependencies releases, and plain text."""

import io
import logging
import os
import pickle
import re
import tarfile
import unicodedata
import urllib.error
import urllib.request
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from base_dacbert.checkpoints.finding import short_labels
from base_dacbert.errors import InputError, counted, first_line
from base_dacbert.files.disk import each_once, files_under
from base_dacbert.files.output_folder import OutputFolder, earlier_reports
from base_dacbert.files.storage import atomically, remove
from preprocessing.corpus.documents import Say, is_about_the_data, remark, split_documents
from preprocessing.text import content_suffix, read_lines, require_modest_expansion
from preprocessing.words import count_words, load_pipeline, make_doc, split_sentences

from .conllu import MAX_ROWS, SUFFIXES, BrokenSentence, Sentence, Word, is_conllu, read_conllu, sentence_of, words_of

logger = logging.getLogger(__name__)

UD_NAME = re.compile(r"(UD_[A-Za-z_]+-\w+)(?:@r?([0-9]+\.[0-9]+))?")
DEFAULT_RELEASE = "2.16"  # fixed, so that a command gives the same figures next year
GITHUB = "https://github.com/UniversalDependencies"
TIMEOUT_SECONDS = 60
MAX_LINE_CHARS = 1_000_000  # spaCy's own limit
MAX_NAMED = 6  # files in one message

_TEXT = (".txt", ".text", "")
_SUFFIXES = re.compile(r"(\.(conll[uxp]?|cupt|te?xt))?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_SPLIT = re.compile(r"(?P<name>.+)-ud-(?P<split>train|dev|test)(?P<rest>[-_.0-9].*)?")
_PART = re.compile(r"([-_.]?(part[-_]?)?[0-9]{1,5}|[-_.](part[-_]?)?[a-z]{1,2}[0-9]{0,3}){1,3}")  # -a-1, -wt0, .part2

Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class PackedSentences(Sequence[Sentence]):
    """Sentences that stay compressed in memory. As objects, those of a large treebank take gigabytes."""

    def __init__(self) -> None:
        self._packed: list[bytes] = []

    def append(self, sentence: Sentence) -> None:
        """Without its lines as saved, which are most of its size. Plain tuples are several times quicker to pickle."""
        fields = vars(sentence) | {"block": "", "lines": (), "words": list(map(tuple, sentence.words))}
        self._packed.append(zlib.compress(pickle.dumps(fields), level=1))

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        fields = pickle.loads(zlib.decompress(self._packed[index]))
        return Sentence(**fields | {"words": tuple(map(Word._make, fields["words"]))})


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
        groups, remarks = _group_files([file for file in files if file in kept], self.join_files), Counter[str]()
        return [self._read_one(name, group, needs_trees, remarks) for name, group in groups.items()]

    def _files_at(self, place: str) -> list[Path]:
        path = Path(place).expanduser()
        if not path.exists() and (named := UD_NAME.fullmatch(place)):
            path = _download(named[1], named[2], self.cache)
        if path.is_file():
            return [path]
        if not path.is_dir():
            raise InputError(f"{place} is not a file or a folder, nor a treebank's name such as UD_English-PUD")
        files = files_under(path, lambda folder: folder.name != "not-to-release", logger)
        # The output of an earlier command would count each sentence twice.
        if ours := {file for folder in {file.parent for file in files} for file in earlier_reports(folder)}:
            logger.info(f"Passing over the earlier output in {min(ours).parent}. To read one of its files, name it.")
        files = [file for file in files if file not in ours]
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

    def _read_one(self, name: str, files: list[Path], needs_trees: bool, remarks: Counter[str]) -> Treebank:
        sentences: list[Sentence] | PackedSentences = PackedSentences() if self.packs else []
        broken: list[BrokenSentence] = []
        ids: Counter[str] = Counter()
        items: Iterable[Sentence | BrokenSentence]
        pipeline = None
        for file in files:
            prefix = re.sub(r"[\s/]+", "_", _stem_of(file) if len(files) > 1 else name) + "-"
            if is_conllu(file, self.encoding):
                items = read_conllu(file, prefix if len(files) > 1 else "", self.encoding)
            elif content_suffix(file) in _TEXT:
                reading = (self.encoding, self.hard_wrapped, partial(remark, remarks, file))
                items = read_raw_text(file, self.pipeline, self.sentence_per_line, prefix, *reading)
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
            logger.warning(
                f"{name} repeats {counted(len(repeated), 'sent_id')}, such as {repeated[0]}. Every copy counts."
            )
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


def read_raw_text(
    path: Path,
    pipeline: str,
    sentence_per_line: bool,
    id_prefix: str = "",
    encoding: str | None = None,
    hard_wrapped: bool | None = None,
    say: Say | None = None,
) -> list[Sentence]:
    """Cut plain text into sentences and words with spaCy, and parse them if the pipeline can."""
    from modeling_dacbert.parsing_dacbert import CONLLU_KEY, MAX_PASSAGE_CHARS, cut_at_sentences  # it imports torch

    nlp = load_pipeline(pipeline)
    is_parsed, say = nlp.has_pipe("parser"), say or partial(remark, Counter(), path)
    texts = _paragraphs(path, encoding, say, False if sentence_per_line else hard_wrapped)
    if sentence_per_line:
        docs = (_as_one_sentence(_of_modest_length(make_doc(nlp, text), path)) for text in texts)
    else:  # a parser takes a kilobyte for each character
        limit = MAX_PASSAGE_CHARS if is_parsed else MAX_LINE_CHARS
        docs = (
            make_doc(nlp, text[start:end].strip()) for text in texts for start, end in cut_at_sentences(text, limit)
        )
    sentences: list[Sentence] = []
    for doc in nlp.pipe(docs, batch_size=32):
        if (blocks := doc.user_data.get(CONLLU_KEY)) is not None:  # it has multiword tokens, which a Doc cannot
            for block in blocks.replace("# newpar\n", "").split("\n\n")[:-1]:
                number = len(sentences) + 1
                block = f"# sent_id = {id_prefix}{number}\n" + block.partition("\n")[2]
                sentences.append(sentence_of(block, f"{path}, sentence {number}"))
            continue
        for span in doc.sents if is_parsed or sentence_per_line else split_sentences(doc):
            number = len(sentences) + 1
            words = words_of(_of_modest_length(span, path), is_parsed)
            sentences.append(Sentence(f"{id_prefix}{number}", f"{path}, sentence {number}", words))
    if sum(count_words(one.text) for one in sentences) > 2 * sum(len(one.words) for one in sentences):
        logger.warning(f"{pipeline} finds few word breaks in {path}. Give --parser a pipeline for its language.")
    return sentences


def _paragraphs(path: Path, encoding: str | None, say: Say, hard_wrapped: bool | None) -> Iterator[str]:
    for line in chain.from_iterable(split_documents(read_lines(path, encoding), say, hard_wrapped)):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"{path} has a line of over {MAX_LINE_CHARS:,} characters. Break it into paragraphs")
        if words := unicodedata.normalize("NFC", line).split():
            yield " ".join(words)


def _of_modest_length(sentence: Any, path: Path) -> Any:
    if len(sentence) > MAX_ROWS:
        raise InputError(
            f"{path} has a sentence of more than {MAX_ROWS:,} words, which starts {sentence[:8].text[:40]!r}. "
            "Break it into lines"
        )
    return sentence


def _as_one_sentence(doc: Any) -> Any:
    from modeling_dacbert.parsing_dacbert import ONE_SENTENCE

    doc.user_data[ONE_SENTENCE] = True
    for token in doc:
        token.is_sent_start = token.i == 0
    return doc


def _stem_of(file: Path) -> str:
    return _SUFFIXES.sub("", file.name, count=1) or file.name


def _group_files(files: list[Path], join: bool | None) -> dict[str, list[Path]]:
    """By the treebank's name. Unless `join` says otherwise, the splits of a release and their parts are joined."""
    groups: defaultdict[tuple[str, str], dict[Path, Path]] = defaultdict(dict)
    for file in files:
        place = Path(os.path.normpath(file.absolute()))
        name = place.parent if join else place.with_name(_release_of(file) if join is None else _stem_of(file))
        # A file and its compressed copy are read once, and a.conllu and a.txt stay apart.
        groups[str(name), content_suffix(file)].setdefault(place.with_name(_stem_of(file)), file)
    stems = Counter(stem for stem, _ in groups)
    paths = [stem + suffix if stems[stem] > 1 else stem for stem, suffix in groups]
    labels = short_labels(paths, resolve=False)
    treebanks = {labels[path]: list(group.values()) for path, group in zip(paths, groups.values(), strict=True)}
    if join is None:
        _explain(treebanks)
    return treebanks


def _release_of(file: Path) -> str:
    match = _SPLIT.fullmatch(_stem_of(file))
    return match["name"] if match and (not match["rest"] or _PART.fullmatch(match["rest"])) else _stem_of(file)


def _explain(treebanks: dict[str, list[Path]]) -> None:
    for name, files in treebanks.items():
        splits = [match for file in files if (match := _SPLIT.fullmatch(_stem_of(file)))]
        wholes = {match["split"]: match[0] for match in splits if not match["rest"]}
        if part := next((match for match in splits if match["rest"] and match["split"] in wholes), None):
            raise InputError(
                f"{files[0].parent}: {part[0]} may be a part of {wholes[part['split']]}, or more text. "
                "Name the files to read, or give --join_files true or false"
            )
        if len(files) > 1:
            names = ", ".join(file.name for file in files[:MAX_NAMED]) + (", ..." if len(files) > MAX_NAMED else "")
            say = logger.warning if any(match["rest"] for match in splits) else logger.info  # UD's names leave no doubt
            say(f"{name} is taken to be one treebank in {names}. --join_files false keeps them apart.")
        elif splits and _release_of(files[0]) != splits[0]["name"]:
            logger.warning(f"{files[0]} is taken for a treebank of its own. --join_files true joins a folder's files.")


def _download(name: str, release: str | None, cache: Path) -> Path:
    """The folder in the cache that holds the release's CoNLL-U files."""
    release = release or DEFAULT_RELEASE
    folder = cache / "treebanks" / f"{name}-{release}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if OutputFolder(folder).changed_file():  # also if it is not there
            url = f"{os.environ.get('DACBERT_UD_URL', GITHUB).rstrip('/')}/{name}/archive/r{release}.tar.gz"
            logger.info(f"Downloading {url}")
            with atomically(folder) as scratch:
                _unpack(url, scratch)
                OutputFolder(scratch).adopt()
                remove(folder)
    return folder


def _unpack(url: str, folder: Path) -> None:
    folder.mkdir()
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = io.BytesIO(response.read())
        with tarfile.open(fileobj=content, mode="r:gz") as archive:
            for member in archive:
                require_modest_expansion(url, content.getbuffer().nbytes, member.offset_data + member.size)
                path = PurePosixPath(member.name)  # deeper files are drafts, under not-to-release/
                if member.isfile() and path.suffix == ".conllu" and len(path.parts) == 2:
                    (folder / path.name).write_bytes(archive.extractfile(member).read())  # type: ignore[union-attr]
    except urllib.error.HTTPError as error:
        hint = ". Check the name, and choose a release that has it, as in UD_English-PUD@2.10"
        raise InputError(f"cannot download {url}: HTTP {error.code}{hint if error.code == 404 else ''}") from error
    except (OSError, EOFError, ValueError, HTTPException, tarfile.TarError, zlib.error) as error:
        raise InputError(f"cannot download {url}: {first_line(error)}. Fetch it yourself and name its files") from error
    if not any(folder.iterdir()):
        raise InputError(f"{url} holds no CoNLL-U file")
