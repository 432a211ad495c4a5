"""Cut plain text into sentences and words with spaCy, and parse them if the pipeline can."""

import logging
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError, reported_as
from base_dacbert.files.text import read_lines
from preprocessing.corpus.plain_text import split_documents

from .conllu import BLANK, Sentence, Word

logger = logging.getLogger(__name__)

MAX_LINE_CHARS = 1_000_000  # spaCy's own limit
LONGEST_MEAN_WORD = 15  # characters; Finnish has about 7


def read_raw_text(
    path: Path, pipeline: str, sentence_per_line: bool, id_prefix: str = "", encoding: str | None = None
) -> list[Sentence]:
    nlp = _load(pipeline)
    docs = map(nlp.make_doc, _paragraphs(path, sentence_per_line, encoding))
    sentences: list[Sentence] = []
    for doc in nlp.pipe(map(_as_one_sentence, docs) if sentence_per_line else docs, batch_size=32):
        for span in doc.sents if nlp.has_pipe("parser") else _with_their_openers(doc):
            number = len(sentences) + 1
            words = words_of(span, nlp.has_pipe("parser"))
            sentences.append(Sentence(f"{id_prefix}{number}", f"{path}, sentence {number}", words))
    lengths = [len(word.form) for sentence in sentences for word in sentence.words]
    if sum(lengths) > LONGEST_MEAN_WORD * len(lengths):
        logger.warning(f"{pipeline} finds few word breaks in {path}. Give --parser a pipeline for its language.")
    return sentences


@cache
def _load(pipeline: str) -> Any:
    import spacy  # it imports torch

    with reported_as(f"cannot load the spaCy pipeline {pipeline}", OSError, ImportError, AttributeError, ValueError):
        nlp = spacy.load(pipeline, exclude=["ner", "lemmatizer"])
    if not {"parser", "senter", "sentencizer"} & set(nlp.pipe_names):
        nlp.add_pipe("sentencizer")
    return nlp


def _paragraphs(path: Path, sentence_per_line: bool, encoding: str | None) -> Iterator[str]:
    lines = list(read_lines(path, encoding))
    paragraphs = lines if sentence_per_line else [part for text in split_documents(lines) for part in text]
    if len(paragraphs) < sum(1 for line in lines if line.strip()):
        logger.warning(f"{path} looks hard-wrapped, so its lines are joined. --sentence_per_line keeps them apart.")
    for line in paragraphs:
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"{path} has a line of over {MAX_LINE_CHARS:,} characters. Break it into paragraphs")
        if words := unicodedata.normalize("NFC", line).split():
            yield " ".join(words)


def _with_their_openers(doc: Any) -> Iterator[Any]:
    """spaCy's rule leaves an opening quote or bracket on the sentence before."""
    starts = [0]
    for sentence in list(doc.sents)[1:]:
        start = sentence.start
        while start > starts[-1] + 1 and doc[start - 1].is_punct and not doc[start - 1].whitespace_:
            start -= 1
        starts.append(start if doc[start - 1].whitespace_ else sentence.start)
    return (doc[start:end] for start, end in pairwise([*starts, len(doc)]))


def _as_one_sentence(doc: Any) -> Any:
    for token in doc:
        token.is_sent_start = token.i == 0
    return doc


def words_of(sentence: Any, is_parsed: bool) -> tuple[Word, ...]:
    """From a spaCy span."""
    words = []
    for token in sentence:
        head, label = (token.head.i - sentence.start + 1, token.dep_) if is_parsed else (None, BLANK)
        if is_parsed and (token.head == token or not sentence.start <= token.head.i < sentence.end):
            head, label = 0, "root"
        is_punctuation = label == "punct" if is_parsed else token.is_punct
        space_after = bool(token.whitespace_) or token.i == len(token.doc) - 1
        words.append(Word(token.text, head, label, is_punctuation, space_after, token.pos_ or BLANK))
    return tuple(words)
