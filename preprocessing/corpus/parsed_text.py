"""Documents that come with their trees, from CoNLL-U or spaCy's DocBin, and the chunks in those trees."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from base_dacbert.errors import InputError, reported_as
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.text import content_suffix
from base_dacbert.files.unpacking import require_modest_zlib
from modeling_dacbert.chunk_rules_dacbert import LABELS, base_label, find_ud_chunks
from preprocessing.treebanks.conllu import BrokenSentence, Sentence, read_conllu
from preprocessing.treebanks.raw_sentences import words_of

from .reading_flags import ReadingFlags
from .trees import Trees

DOCBIN = (".spacy",)
SAMPLE_SENTENCES = 1000  # that show which labels a file uses, and on which side of a noun its adpositions stand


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


def read_parsed(path: Path, max_chars: int, flags: ReadingFlags | None = None) -> Iterator[ParsedDocument]:
    return join_sentences(read_sentences(path, flags or ReadingFlags()), max_chars)


def read_sentences(path: Path, flags: ReadingFlags, is_quiet: bool = False) -> Iterator[Sentence]:
    """`is_quiet` is for a sample, whose broken sentences will be listed when the whole file is read."""
    if content_suffix(path) in DOCBIN:
        return _docbin_sentences(path)
    broken = BrokenRows(flags.skip_broken, "sentence", is_quiet)
    return broken.counted(path, broken.without(_with_tree, read_conllu(path, encoding=flags.encoding)))


def count_docs(path: Path) -> int:
    from spacy.tokens import DocBin

    return len(DocBin().from_disk(path))


def require_chunks(path: Path, flags: ReadingFlags) -> None:
    """Trees with any labels can be a target, but chunks need ones that the rule knows."""
    sample = islice(read_sentences(path, flags, is_quiet=True), SAMPLE_SENTENCES)
    labels = {base_label(word.label) for sentence in sample for word in sentence.words}
    if labels and not labels & set(LABELS["SV"]):
        raise InputError(
            f"{path} has neither spaCy's nor UD's labels, such as nsubj, so it would give no chunks. "
            "Crammed BERT with --syntax_loss takes any labels"
        )


def join_sentences(sentences: Iterator[Sentence], max_chars: int) -> Iterator[ParsedDocument]:
    """A document ends where the file says so, or between two sentences before `max_chars`."""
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

    require_modest_zlib(path)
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
