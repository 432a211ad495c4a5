"""Words and sentences in running text, also in scripts that put no spaces between them."""

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import regex

from base_dacbert.errors import reported_as

MAX_SPLIT_CHARS = 100_000  # that spaCy's tokenizer gets at a time
MAX_WORD_CHARS = 200  # a longer one is not split at its punctuation
MAX_MARKS = 8  # a longer run of them is one word, since spaCy's time to split it grows with its square
SIGNS_PER_WORD, LETTERS_PER_WORD = 1.7, 4.5  # in Chinese and Japanese; in Thai and its neighbours
_NEEDS_A_DICTIONARY = ("ja", "ko", "th", "vi", "zh")  # spaCy has no rules for these, only other packages

_SIGN, _LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]", r"\p{Line_Break=Complex_Context}"
_SIGNS, _LETTERS = regex.compile(f"{_SIGN}+"), regex.compile(f"{_LETTER}+")
_MANY_MARKS = regex.compile(rf"[\p{{P}}\p{{S}}]{{{MAX_MARKS + 1},}}")
_WIDE_MARK = r"[\u3001-\u3003\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]"
_OWN_WORD = regex.compile(rf"{_MANY_MARKS.pattern}|(?:{_SIGN}|{_LETTER})\p{{M}}*|{_WIDE_MARK}")
_PIECE = re.compile(rf"\S.{{0,{MAX_SPLIT_CHARS}}}(?!\S)|\S+", re.DOTALL)

# These stand before a name or an example, so they end no sentence.
_BEFORE_MORE = re.compile(
    r"Mr|Mrs|Ms|Mx|Messrs|Drs?|Prof|Rev|Fr|Hon|Pres|Gov|Sen|Rep|Gen|Adm|Col|Maj|Capt|Lt|Sgt|Supt|Insp|Atty|Ph|Mt|Ft"
    r"|Mme|Mlle|MM|Sra|Srta|Dra|Sig|Dott|Hrn?|vs|cf|Cf|viz|[Ee]\.g|[Ii]\.e|z\.B|d\.h|bzw|vgl|mrs?|dr|prof|sra?"
)
# These may end one, so the next word decides. The last two are initials, and letters with stops between them.
_MAY_END = re.compile(
    r"St|Sr|Jr|Inc|Ltd|Co|Corp|Bros|Ave|Blvd|Rd|Dept|Univ|Nos?|Nr|[Ff]igs?|[Vv]ols?|Eqs?|Ch|Sec|Art|pp?|v|eds?|al|etc"
    r"|lbs?|oz|ft|sq|hrs?|temp|avg|govt|dept|incl|esp"
    r"|approx|ca|usw|Mio|[Mm]rd|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|(?P<initial>[^\W\d_])|([^\W\d_]{1,2}\.-?)+[^\W\d_]"
)
# After a number of one or two digits, these show its stop to be an ordinal's.
_GERMAN_DATE = re.compile(r"(Jan|Febr)uar|März|April|Mai|Ju[nl]i|August|(Septem|Okto|Novem|Dezem)ber|Jahrhunderts?")
_WIDE_OPENERS = frozenset("\u201c\u2018\u3008\u300a\u300c\u300e\u3010\uff08")
_SELDOM_BEFORE_A_NAME = ("etc", "usw", "No", "Art", "I")


def count_words(text: str) -> int:
    """By its spaces or, where these would give fewer, by the usual length of a word in a script without them."""
    spaced = len(text.split())
    if text.isascii():
        return spaced
    signs, letters = (sum(map(len, pattern.findall(text))) for pattern in (_SIGNS, _LETTERS))
    return max(spaced, math.ceil(signs / SIGNS_PER_WORD + letters / LETTERS_PER_WORD))


def split_words(text: str, language: str = "en") -> list[tuple[int, int]]:
    """Each word's start and end, by spaCy's rules for the language. In a script without spaces, a character with its
    marks is a word."""
    nlp = load_pipeline(f"blank:{'xx' if language in _NEEDS_A_DICTIONARY else language}")
    with nlp.memory_zone():  # or spaCy keeps every word that it has seen
        return list(_word_spans(nlp, text, _OWN_WORD))


def make_doc(nlp: Any, text: str) -> Any:
    """Of a text with single spaces. A trained pipeline, or one with a dictionary, finds its own words."""
    from spacy.tokens import Doc

    own_word = _OWN_WORD if nlp.pipe_names == ["sentencizer"] and nlp.lang not in ("ja", "th") else _MANY_MARKS
    if not own_word.search(text):
        return nlp.make_doc(text)
    spans = list(_word_spans(nlp, text, own_word))
    return Doc(nlp.vocab, [text[start:end] for start, end in spans], [text[end : end + 1] == " " for _, end in spans])


def _word_spans(nlp: Any, text: str, own_word: Any) -> Iterator[tuple[int, int]]:
    at = 0
    for start, end in [*(found.span() for found in own_word.finditer(text)), (len(text), len(text))]:
        for piece in _PIECE.finditer(text, at, start):
            words = (word for word in nlp.tokenizer(piece[0]) if not word.is_space)
            yield from ((piece.start() + word.idx, piece.start() + word.idx + len(word)) for word in words)
        if start < end:
            yield start, end
        at = end


@cache
def load_pipeline(name: str) -> Any:
    import spacy  # these import torch

    from modeling_dacbert.parsing_dacbert import ParserError, load_spacy

    with reported_as(f"cannot use the pipeline {name}", ParserError):
        nlp = load_spacy(name, exclude=["ner", "lemmatizer"])
    if not {"parser", "senter", "sentencizer"} & set(nlp.pipe_names):
        nlp.add_pipe("sentencizer")
    if isinstance(nlp.tokenizer, spacy.tokenizer.Tokenizer):
        is_one_word = nlp.tokenizer.token_match or (lambda _: False)
        nlp.tokenizer.token_match = lambda text: len(text) > MAX_WORD_CHARS or is_one_word(text)
    return nlp


def split_sentences(doc: Any) -> list[Any]:
    """The spans of a spaCy document that has been through the sentencizer."""
    found = {sentence.start for sentence in doc.sents}
    starts = [0]
    for place in range(1, len(doc)):
        if place in found:
            start, first_word = _with_its_openers(doc, place, starts[-1]), place
        elif doc[place - 1].text.endswith(".") and doc[place - 1].whitespace_:  # the rule knows no "U.S." at an end
            is_opener = doc[place].is_punct and not doc[place].whitespace_ and place + 1 < len(doc)
            start, first_word = place, place + 1 if is_opener else place
        else:
            continue
        if start > starts[-1] and _ends_sentence(doc, start, first_word, place in found):
            starts.append(start)
    return [doc[start:end] for start, end in pairwise([*starts, len(doc)])]


def _with_its_openers(doc: Any, place: int, earliest: int) -> int:
    """spaCy's rule leaves an opening quote or bracket on the sentence before."""
    start = place
    while start > earliest + 1 and doc[start - 1].is_punct and not doc[start - 1].whitespace_:
        start -= 1
    if doc[start - 1].whitespace_:
        return start
    opens = (at for at in range(start, place) if doc[at].text in _WIDE_OPENERS)  # no space shows these to be openers
    return next(opens, place)


def _ends_sentence(doc: Any, end: int, first_word: int, by_the_rule: bool) -> bool:
    from spacy.lang.en.stop_words import STOP_WORDS

    last, following = doc[end - 1].text, doc[first_word]
    if not last.endswith("."):  # as in: "Why?" she asked.
        return by_the_rule and not (
            following.is_lower and (last == "," or doc[end - 1].is_quote) and doc[end - 2].text != "."
        )
    word = doc[end - 2].text if last == "." and end > 1 and not doc[end - 2].whitespace_ else last[:-1]
    if _BEFORE_MORE.fullmatch(word):
        return False
    if len(word) <= 2 and word.isdecimal() and (following.is_lower or _GERMAN_DATE.fullmatch(following.text)):
        return False
    if not (match := _MAY_END.fullmatch(word)) or (match["initial"] and not word.isupper()):
        return by_the_rule
    is_initial = len(following) == 1 and first_word + 1 < len(doc) and doc[first_word + 1].text == "."
    opens = word in _SELDOM_BEFORE_A_NAME or following.lower_ in STOP_WORDS or following.text in ("Mr", "Mrs", "Ms")
    return following.text[0].isupper() and opens and not is_initial
