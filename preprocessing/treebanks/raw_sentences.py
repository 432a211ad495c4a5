"""Cut plain text into sentences and words with spaCy, and parse them if the pipeline can."""

import logging
import unicodedata
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError, reported_as
from base_dacbert.files.text import read_lines
from preprocessing.corpus.plain_text import Say, split_documents
from preprocessing.corpus.remarks import Remarks

from .conllu import BLANK, MAX_ROWS, Sentence, Word
from .sentence_starts import split_sentences

logger = logging.getLogger(__name__)

MAX_LINE_CHARS = 1_000_000  # spaCy's own limit
LONGEST_MEAN_WORD = 15  # characters; Finnish has about 7


def read_raw_text(
    path: Path,
    pipeline: str,
    sentence_per_line: bool,
    id_prefix: str = "",
    encoding: str | None = None,
    hard_wrapped: bool | None = None,
    remarks: Remarks | None = None,
) -> list[Sentence]:
    from modeling_dacbert.parsing_dacbert import MAX_PASSAGE_CHARS, cut_at_sentences  # it imports torch

    nlp = load_pipeline(pipeline)
    is_parsed, say = nlp.has_pipe("parser"), partial((remarks or Remarks(logger)).say, path)
    texts = _paragraphs(path, encoding, say, False if sentence_per_line else hard_wrapped)
    if sentence_per_line:
        docs = (_as_one_sentence(_of_modest_length(nlp.make_doc(text), path)) for text in texts)
    else:  # a parser takes a kilobyte for each character
        limit = MAX_PASSAGE_CHARS if is_parsed else MAX_LINE_CHARS
        docs = (nlp.make_doc(text[start:end].strip()) for text in texts for start, end in cut_at_sentences(text, limit))
    sentences: list[Sentence] = []
    for doc in nlp.pipe(docs, batch_size=32):
        for span in doc.sents if is_parsed or sentence_per_line else split_sentences(doc):
            number = len(sentences) + 1
            words = words_of(_of_modest_length(span, path), is_parsed)
            sentences.append(Sentence(f"{id_prefix}{number}", f"{path}, sentence {number}", words))
    lengths = [len(word.form) for sentence in sentences for word in sentence.words]
    if sum(lengths) > LONGEST_MEAN_WORD * len(lengths):
        logger.warning(f"{pipeline} finds few word breaks in {path}. Give --parser a pipeline for its language.")
    return sentences


@cache
def load_pipeline(pipeline: str) -> Any:
    import spacy  # these import torch

    from modeling_dacbert.parsing_dacbert import MAX_WORD_CHARS

    with reported_as(f"cannot load the spaCy pipeline {pipeline}", OSError, ImportError, AttributeError, ValueError):
        nlp = spacy.load(pipeline, exclude=["ner", "lemmatizer"])
    if not {"parser", "senter", "sentencizer"} & set(nlp.pipe_names):
        nlp.add_pipe("sentencizer")
    if isinstance(nlp.tokenizer, spacy.tokenizer.Tokenizer):  # it takes quadratic time over a run of punctuation
        is_one_word = nlp.tokenizer.token_match or (lambda _: False)
        nlp.tokenizer.token_match = lambda text: len(text) > MAX_WORD_CHARS or is_one_word(text)
    return nlp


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
