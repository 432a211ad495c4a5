"""The documents in a file: paragraphs of plain text, or sentences that come with their trees and so their chunks."""

import logging
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from base_dacbert.errors import InputError, reported_as
from preprocessing.arguments import ReadingFlags
from preprocessing.tables import BrokenRows
from preprocessing.text import content_suffix, require_modest_expansion
from preprocessing.treebanks.conllu import BrokenSentence, Sentence, read_conllu, words_of

logger = logging.getLogger(__name__)

MAX_FILES_NAMED = 3  # for each kind of remark
SAMPLE_LINES, SAMPLE_CHARS = 2000, 1_000_000
WRAP_WIDTHS = range(38, 133)  # from a narrow column to a wide terminal
FULL_LINE = 0.85  # of the width; people who wrap by hand break a little early
MAX_SENTENCE_CHARS = 400  # on average, in prose; a list of headlines or titles has next to no full stops
CAPITAL_SHARE = 0.8  # of the lines of verse or headlines start with one, and of wrapped prose far fewer
STRUCTURE_CHARS = 20_000  # show whether text is prose
MIN_LINES = 5  # to show columns
TAG_SHARE, SYMBOL_SHARE, KEY_SHARE, COLUMN_SHARE = 0.2, 0.4, 0.1, 0.8  # prose has about 0, 0.05, 0 and 0
FEW_VALUES = 0.25  # a column of tags has fewer different ones than this share of its rows
DOCBIN = (".spacy",)
SAMPLE_SENTENCES = 1000  # that show which labels a file uses, and on which side of a noun its adpositions stand
TREE_COLUMNS = {"places": pa.list_(pa.int32()), "relations": pa.list_(pa.string()), "classes": pa.list_(pa.string())}

_ABOUT_THE_DATA = re.compile(
    r"((read_?me|licen[cs]e)([-_.].*)?|copying|copyright|citation|change(s|log)|contributing|authors|notice|manifest"
    r"|makefile|requirements|metadata|checksums?|(md5|sha\d+)(sums?)?)(\.te?xt)?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(\w{3}|[ )\"\u201d])[.!?\u0964\u06d4\u061f][\"'\u201d\u2019\u00bb)]?(\s|$)|\u3002")
_ARTICLE_BORDER = re.compile(r"\s*(</doc>|(</doc>)?<doc( .*)?>)")
_LINK = re.compile(r'<a href="[^"<>]*">|</a>')
_PROLOGUE = re.compile(r"<(\?xml|!doctype|html)\b", re.IGNORECASE)
_TAG = re.compile(r"</?(?!unk>)[a-zA-Z][^<>]{0,1000}>")
_KEY = re.compile(r"""(?:^|[{,]) ?["'][\w -]{1,40}["'] ?:""", re.MULTILINE)
_SYMBOL = re.compile(r"[!-@\[-`{-~]")  # ASCII's digits and punctuation
_UNSPACED_PROSE = re.compile("[\u0e00-\u0eff\u3001\u3002\u3040-\u9fff]{6}")  # Thai, Lao, Japanese or Chinese
_DELIMITERS = [re.compile(pattern) for pattern in ("\t", r",(?! )", r";(?! )", r"\|")]

Say = Callable[[str, str], None]  # takes the kind of guess or doubt, and the words that follow the file's name


def remark(counts: Counter[str], source: object, kind: str, words: str) -> None:
    """Say what was guessed, without a line for each of a thousand files. With its first two arguments it is a `Say`."""
    counts[kind] += 1
    if counts[kind] <= MAX_FILES_NAMED:
        more = " Further such files are not named." if counts[kind] == MAX_FILES_NAMED else ""
        logger.warning(f"{source} {words}.{more}")


def is_about_the_data(file: Path) -> bool:
    """A README, a licence or the like, which lies among a data set's texts."""
    return bool(_ABOUT_THE_DATA.fullmatch(file.name))


def split_documents(
    lines: Iterable[str], say: Say, hard_wrapped: bool | None = None, is_plain: bool = False
) -> Iterator[Iterable[str]]:
    """Yield each document's paragraphs. A line is a paragraph, unless hard-wrapped; a blank line ends a document.

    Args:
        is_plain: Look for no markup.
    """
    stripped = (line.rstrip() for line in lines)
    sample = first_texts(stripped, SAMPLE_CHARS, SAMPLE_LINES)
    borders = sum(1 for line in sample if _ARTICLE_BORDER.fullmatch(line))  # a file that was split starts in an article
    if not is_plain and (borders > 1 or _ARTICLE_BORDER.fullmatch(next(filter(None, sample), ""))):
        say("articles", "is read as WikiExtractor's output, with a document in each <doc>")
        warn_of_structure([line for article in _articles(sample) for line in article], say)
        yield from _articles(chain(sample, stripped))
        return
    is_prose = is_plain or not warn_of_structure(sample, say)
    width = (
        _wrap_width(sample) if hard_wrapped or (hard_wrapped is None and is_prose and _is_wrapped(sample, say)) else 0
    )
    for block in (group for has_text, group in groupby(chain(sample, stripped), key=bool) if has_text):
        yield _unwrapped(block, width) if width else block


def warn_of_structure(lines: list[str], say: Say) -> bool:
    if structure := _structure_in(lines):
        say(structure, f"looks like {structure} and not prose, but all of it is read as text. Take its text out first")
    return bool(structure)


def first_texts(texts: Iterator[str], chars: int, most: int | None = None) -> list[str]:
    """Take them until they have so many characters."""
    sample = []
    for text in islice(texts, most):
        sample.append(text)
        if (chars := chars - len(text) - 1) <= 0:
            break
    return sample


def _articles(lines: Iterable[str]) -> Iterator[Iterable[str]]:
    """The extractor escapes `<`, `>` and `&`, and may have been told to keep links."""
    for is_border, article in groupby(lines, key=lambda line: bool(_ARTICLE_BORDER.fullmatch(line))):
        if not is_border:
            unescaped = (line.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&") for line in article)
            yield (_LINK.sub("", line) for line in unescaped)


def _breaks(lines: list[str]) -> list[tuple[str, str]]:
    return [(line, following) for line, following in pairwise(lines) if line and following]


def _wrap_width(lines: list[str]) -> int:
    lengths = sorted(len(line) for line, _ in _breaks(lines)) or [1]
    return lengths[int(len(lengths) * 0.95)]  # a few long addresses do not count


def _is_wrapped(lines: list[str], say: Say) -> bool:
    """If most lines stop in mid-sentence just where the next word would not fit, and sentences run on across them."""
    breaks, width = _breaks(lines), _wrap_width(lines)
    full = [after for line, after in breaks if _is_full(line, after, width) and line[-1] not in ".!?\"'\u201d"]
    if len(breaks) < 3 or width not in WRAP_WIDTHS or len(full) <= len(breaks) / 2:
        return False
    text = "\n".join(lines)
    capitals = sum(1 for line in full if line.lstrip()[0].isupper() and not line.isupper())
    if len(_SENTENCE_END.findall(text)) * MAX_SENTENCE_CHARS < len(text) or capitals > CAPITAL_SHARE * len(full):
        say("even", "has lines of even length that do not read as running prose. --hard_wrapped true would join them")
        return False
    say("wrapped", f"looks hard-wrapped at {width} columns, so its lines are joined. --hard_wrapped false stops that")
    return True


def _is_full(line: str, following: str, width: int) -> bool:
    return len(line) + 1 + len(following.split(maxsplit=1)[0]) > FULL_LINE * width


def _unwrapped(lines: Iterable[str], width: int) -> Iterator[str]:
    paragraph: list[str] = []
    for line in lines:
        if paragraph and not _is_full(paragraph[-1], line, width):
            yield " ".join(paragraph)
            paragraph = []
        paragraph.append(line)
    yield " ".join(paragraph)


def _structure_in(lines: Sequence[str]) -> str | None:
    """What the lines look like, unless that is prose."""
    text = "\n".join(filter(None, (line[:STRUCTURE_CHARS].strip() for line in lines)))[:STRUCTURE_CHARS]
    bare_tags = [bool(_TAG.fullmatch(line)) for line in text.split("\n")]
    if _PROLOGUE.match(text) or _share(_TAG, text) > TAG_SHARE or sum(bare_tags) > TAG_SHARE * len(bare_tags):
        return "HTML or XML"
    if _share(_KEY, text) > KEY_SHARE or text.startswith(('{"', "{'", '[{"', "[{'")):
        return "JSON"
    if _are_columns([line for line in text.split("\n") if not line.startswith("#")]):
        return "columns"
    return "markup or numbers" if _share(_SYMBOL, "".join(text.split())) > SYMBOL_SHARE else None


def _share(pattern: re.Pattern[str], text: str) -> float:
    return sum(map(len, pattern.findall(text))) / max(1, len(text))


def _are_columns(lines: list[str]) -> bool:
    """Most have a delimiter. Spaces count if the lines have equally many, and end in one of a few tags."""
    if len(lines) < MIN_LINES:
        return False
    if any(sum(1 for line in lines if mark.search(line)) > COLUMN_SHARE * len(lines) for mark in _DELIMITERS):
        return True
    if any(map(_UNSPACED_PROSE.search, lines)):
        return False
    rows = [line.split() for line in lines]
    ((width, count),) = Counter(map(len, rows)).most_common(1)
    tags = {row[-1] for row in rows if len(row) == width}
    are_tags = len(tags) < FEW_VALUES * count + MIN_LINES and all(tag == tag.upper() or "-" in tag for tag in tags)
    return count > COLUMN_SHARE * len(lines) and (width == 1 or (are_tags and not tags <= set(".!?")))


class Trees(NamedTuple):
    """Each field has an entry for each word."""

    places: np.ndarray  # rows `(words to its head, start, end)`; a root is its own head
    relations: list[str]
    classes: list[str]

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        places = np.concatenate([np.empty((0, 3), np.int64), *(part.places for part in parts)])
        relations = [relation for part in parts for relation in part.relations]
        return cls(places, relations, [name for part in parts for name in part.classes])

    @classmethod
    def from_cells(cls, row: Mapping[str, Any]) -> "Trees":
        return cls(np.array(row["places"], np.int64).reshape(-1, 3), row["relations"], row["classes"])

    def cells(self) -> dict[str, list]:
        return {"places": self.places.ravel().tolist(), "relations": self.relations, "classes": self.classes}


def tree_columns(documents: Iterable[Trees]) -> dict[str, list]:
    rows = [trees.cells() for trees in documents]
    return {name: [row[name] for row in rows] for name in TREE_COLUMNS}


class ParsedDocument(str):
    """A document's text, with its trees, and their chunks as rows `(type, start, end)` of characters."""

    spans: np.ndarray
    trees: Trees

    def __new__(cls, text: str, spans: ArrayLike, trees: Trees) -> Self:
        document = super().__new__(cls, text)
        document.spans, document.trees = np.array(spans, dtype=np.int64).reshape(-1, 3), trees
        return document


@dataclass(eq=False)
class _Token:
    """What the chunk rule reads of a spaCy token."""

    i: int
    idx: int
    text: str
    dep_: str
    head: Any = None  # these two are other tokens, and are set once all exist
    left_edge: Any = None

    def __len__(self) -> int:
        return len(self.text)


def read_sentences(path: Path, flags: ReadingFlags, is_quiet: bool = False) -> Iterator[Sentence]:
    """`is_quiet` is for a sample, whose broken sentences will be listed when the whole file is read."""
    if content_suffix(path) in DOCBIN:
        return _docbin_sentences(path)
    broken = BrokenRows(flags.skip_broken, "sentence", is_quiet)
    return broken.counted(path, broken.without(_with_tree, read_conllu(path, encoding=flags.encoding)))


def require_chunks(path: Path, flags: ReadingFlags) -> None:
    """Trees with any labels can be a target, but chunks need ones that the rule knows."""
    from modeling_dacbert.chunk_rules_dacbert import LABELS, base_label  # its package imports torch

    sample = islice(read_sentences(path, flags, is_quiet=True), SAMPLE_SENTENCES)
    labels = {base_label(word.label) for sentence in sample for word in sentence.words}
    if labels and not labels & set(LABELS["SV"]):
        raise InputError(
            f"{path} has neither spaCy's nor UD's labels, such as nsubj, so it would give no chunks. "
            "Crammed BERT with --syntax_loss takes any labels"
        )


def join_sentences(sentences: Iterator[Sentence], max_chars: int) -> Iterator[ParsedDocument]:
    """A document ends where the file says so, or between two sentences before `max_chars`."""
    from modeling_dacbert.chunk_rules_dacbert import find_ud_chunks

    sample = list(islice(sentences, SAMPLE_SENTENCES))
    has_postpositions = _has_postpositions(sample)
    texts: list[str] = []
    spans: list[tuple[int, int, int]] = []
    trees: list[Trees] = []
    size = 0
    for sentence in chain(sample, sentences):
        text, tokens = _lay_out(sentence)
        if texts and (sentence.starts_document or size + len(text) > max_chars):
            yield ParsedDocument(" ".join(texts), spans, Trees.joined(trees))
            texts, spans, trees, size = [], [], [], 0
        if text:
            chunks = find_ud_chunks(tokens, has_postpositions)
            spans += [(kind, size + start, size + end) for kind, start, end in chunks]
            places = [(token.head.i - token.i, size + token.idx, size + token.idx + len(token)) for token in tokens]
            relations, classes = [token.dep_ for token in tokens], [word.upos for word in sentence.words]
            trees.append(Trees(np.array(places), relations, classes))
            texts.append(text)
            size += len(text) + 1
    if texts:
        yield ParsedDocument(" ".join(texts), spans, Trees.joined(trees))


def _with_tree(sentence: Sentence | BrokenSentence) -> Sentence:
    if isinstance(sentence, BrokenSentence):
        raise InputError(f"{sentence.where}: {sentence.fault}")
    if not sentence.is_parsed:
        raise InputError(f"{sentence.where}: the sentence has no tree. Parse the file, or give its plain text")
    if len(sentence.words) > 2 and all(word.form == "_" for word in sentence.words):
        raise InputError(f"{sentence.where}: every FORM is _. This treebank's text has to be merged in first")
    return sentence


def _docbin_sentences(path: Path) -> Iterator[Sentence]:
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    unpacker, size = zlib.decompressobj(), 0  # spaCy unpacks the file whole. If it is damaged, spaCy will say so
    with path.open("rb") as file, suppress(zlib.error):
        while not unpacker.eof and (block := file.read(2**14)):
            require_modest_expansion(path, file.tell(), size := size + len(unpacker.decompress(block)))
    with reported_as(f"cannot read {path} as a DocBin", ValueError, KeyError, TypeError):
        docs = DocBin().from_disk(path).get_docs(Vocab())
    for number, doc in enumerate(docs, start=1):
        where = f"{path}, document {number}"
        if not (doc.has_annotation("DEP") and doc.has_annotation("SENT_START")):
            raise InputError(f"{where} has no dependency parse. Save the DocBin with HEAD and DEP")
        for span in doc.sents if len(doc) else ():
            yield Sentence(str(number), where, words_of(span, is_parsed=True), starts_document=span.start == 0)


def _has_postpositions(sample: Sequence[Sentence]) -> bool:
    """Whether most adpositions follow their noun. English has a few that do, which start no chunk in spaCy's trees."""
    from modeling_dacbert.chunk_rules_dacbert import base_label

    follows = [
        number > (word.head or 0)
        for sentence in sample
        for number, word in enumerate(sentence.words, start=1)
        if base_label(word.label) == "case" and word.upos != "PART"
    ]
    return 2 * sum(follows) > len(follows)


def _lay_out(sentence: Sentence) -> tuple[str, list[_Token]]:
    """The sentence's text with single spaces, and its words' places in it."""
    forms = [_tidy(word.form) for word in sentence.words]
    shares_place: set[int] = set()
    gaps = [word.space_after or word.form.isspace() for word in sentence.words]
    for first, last, form in sentence.multiword_tokens:
        gaps[first:last] = [False] * (last - first)
        if "".join(forms[first : last + 1]) != _tidy(form):  # as "won't" for "will not": each word is the whole token
            forms[first : last + 1] = [_tidy(form)] * (last + 1 - first)
            shares_place.update(range(first + 1, last + 1))

    text, tokens = "", []
    for i, (word, form) in enumerate(zip(sentence.words, forms, strict=True)):
        text = text.removesuffix(form) if i in shares_place else text
        tokens.append(_Token(i, len(text), form, word.label.strip().lower()))
        text += form
        if gaps[i] and text[-1:] not in ("", " "):
            text += " "
    for token, word in zip(tokens, sentence.words, strict=True):
        token.head = tokens[word.head - 1] if word.head else token
    for token in tokens:  # from the left, so the first to reach a word is the edge of its subtree
        above = token
        while above.left_edge is None:
            above.left_edge, above = token, above.head
    return text.rstrip(" "), tokens


def _tidy(form: str) -> str:
    return " ".join(unicodedata.normalize("NFC", form).split())
