"""What follows from `--language`: the parser, and a check that the text is English where none is named."""

import logging
import re
from collections.abc import Iterable

from base_dacbert.errors import InputError
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER

logger = logging.getLogger(__name__)

LANGUAGE_CODE = re.compile(r"[a-z]{2,3}")
# The languages for which spaCy 3.8 publishes a parser.
_PARSERS = {"en": DEFAULT_PARSER, "zh": "zh_core_web_sm", "no": "nb_core_news_sm"} | {
    code: f"{code}_core_news_sm"
    for code in "ca da de el es fi fr hr it ja ko lt mk nb nl pl pt ro ru sl sv uk".split()  # noqa: SIM905
}
_COMMON_IN_ENGLISH = frozenset({"the", "of", "and", "to", "that", "it", "with", "you", "is", "this"})
LOWEST_ENGLISH_SHARE = 0.04  # of the words; prose has about 0.17
NAME_THE_LANGUAGE = "name its language with --language, which picks the parser and keeps a new vocabulary's accents"
WORDS_CHECKED = 20_000


def parser_for(language: str | None, is_needed: bool) -> str:
    """The name of spaCy's small pipeline, or of a larger one if only that is installed."""
    if language in (None, "en"):
        return DEFAULT_PARSER
    from spacy.util import get_installed_models

    small = _PARSERS.get(language or "")
    if not small and is_needed:
        raise InputError(
            f"spaCy publishes no parser for --language {language}, only for {', '.join(sorted(_PARSERS))}. Give "
            "--parser a pipeline of your own, or add a treebank from universaldependencies.org to --train_file and "
            "train with --syntax_loss"
        )
    small = small or f"{language}_core_news_sm"  # the name that a pipeline of the user's own would have
    sizes = [small.removesuffix("sm") + size for size in ("sm", "md", "lg")]
    return next((name for name in sizes if name in get_installed_models()), small)


def same_language(one: str, other: str) -> bool:
    return _PARSERS.get(one, one) == _PARSERS.get(other, other)


def warn_unless_english(documents: Iterable[str], advice: str = NAME_THE_LANGUAGE) -> None:
    words = " ".join(documents).lower().split()[:WORDS_CHECKED]
    if sum(word in _COMMON_IN_ENGLISH for word in words) < LOWEST_ENGLISH_SHARE * len(words):
        logger.warning(f"The text has few of the commonest English words. Is it English? If not, {advice}.")
