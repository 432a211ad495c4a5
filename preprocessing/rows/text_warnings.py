"""Warnings, from a sample of the text, that it does not suit the parser or the vocabulary."""

import logging
from collections.abc import Iterable
from typing import Any

from base_dacbert.unknown_tokens import unknown_token_warnings
from preprocessing.corpus.sources import PARAGRAPH_BREAK
from preprocessing.languages import warn_unless_english

from .parsing_plan import ParsingPlan

logger = logging.getLogger(__name__)


def warn_of_odd_text(documents: Iterable[str], parsing: ParsingPlan, given: Any) -> None:
    """`given` is the tokenizer, unless a new vocabulary is to be trained."""
    args, paragraphs = parsing.args, [line for text in documents for line in text.split(PARAGRAPH_BREAK)]
    if given:
        for warning in unknown_token_warnings(given, str(args.tokenizer_name), "the corpus", paragraphs, str):
            logger.warning(warning)
    # An English parser reads the text, now or at inference, or a new vocabulary drops its accents.
    takes_it_for_english = parsing.language == "en" or (not parsing.language and (parsing.chunks == "all" or not given))
    if takes_it_for_english and not args.language:
        warn_unless_english(paragraphs)
    elif not given and not args.keeps_accents and parsing.language not in (None, "en"):
        logger.warning(f"The new vocabulary will drop accents. To keep them, give --language {parsing.language}.")
