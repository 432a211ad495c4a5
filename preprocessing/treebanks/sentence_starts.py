"""Where sentences start in text that is only split: as spaCy's rule has it, but with a care for abbreviations."""

import re
from itertools import pairwise
from typing import Any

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
_SELDOM_BEFORE_A_NAME = ("etc", "usw", "No", "Art", "I")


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
    return start if doc[start - 1].whitespace_ else place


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
