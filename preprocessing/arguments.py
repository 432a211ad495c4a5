"""The flags that say which text to prepare and how, and what follows from its language."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.files.storage import cache_root
from base_dacbert.launcher import place
from base_dacbert.settings import require_at_least

from .delimited import TableFlags

if TYPE_CHECKING:  # the package imports torch, which a study of trees alone does without
    from modeling_dacbert.parsing_dacbert import Parser

logger = logging.getLogger(__name__)

SOURCE_FLAGS = ("train_file", "validation_file", "dataset_name", "dataset_config_name")
HARD_WRAPPED_HELP = "true joins the lines of plain text, and false keeps them apart. By default it is guessed."
LANGUAGE_CODE = re.compile(r"[a-z]{2,3}")
# The languages for which spaCy 3.8 publishes a parser.
_PARSERS = {"en": "en_core_web_sm", "zh": "zh_core_web_sm", "no": "nb_core_news_sm"} | {
    code: f"{code}_core_news_sm"
    for code in "ca da de el es fi fr hr it ja ko lt mk nb nl pl pt ro ru sl sv uk".split()  # noqa: SIM905
}
_COMMON_IN_ENGLISH = frozenset({"the", "of", "and", "to", "that", "it", "with", "you", "is", "this"})
LOWEST_ENGLISH_SHARE = 0.04  # of the words; prose has about 0.17
NAME_THE_LANGUAGE = "name its language with --language, which picks the parser and keeps a new vocabulary's accents"
WORDS_CHECKED = 20_000


@dataclass
class ReadingFlags(TableFlags):
    text_column_name: str = HfArg(default="text", help="The column or field that holds the text.")
    hard_wrapped: bool | None = HfArg(default=None, help=HARD_WRAPPED_HELP)
    as_plain_text: bool = HfArg(
        default=False, help="Read text files as prose, even if they look like JSON, CoNLL-U or WikiExtractor's output."
    )

    def reading_values(self) -> dict[str, object]:
        """These flags alone, though a subclass has more."""
        return {field.name: getattr(self, field.name) for field in fields(ReadingFlags)}


@dataclass
class ParsingArguments:
    parser: str | None = HfArg(
        default=None,
        help=f"A spaCy pipeline or a fine-tuned parser; by default a checkpoint's own, or {_PARSERS['en']}.",
    )
    preprocessing_num_workers: int | None = HfArg(default=None, help="Processes that parse; by default one per core.")
    cache_dir: str | None = HfArg(default=None, help="Where parses and rows are kept; by default $HF_HOME/dacbert.")

    @property
    def workers(self) -> int:
        # Under Slurm a job may use fewer cores than the machine has.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.preprocessing_num_workers or max(1, (cores or 1) // place().on_this_machine)

    @property
    def cache_path(self) -> Path:
        return cache_root(self.cache_dir)


@dataclass
class DataArguments(ReadingFlags, ParsingArguments):
    train_file: list[str] = HfArg(
        default_factory=list, help="Files or folders of text, JSON, CSV, TSV, Parquet, CoNLL-U or DocBin."
    )
    validation_file: list[str] = HfArg(
        default_factory=list, help="Files or folders that give the validation rows, in place of a held-out share."
    )
    dataset_name: list[str] = HfArg(
        default_factory=list, help="Data sets on the Hub, each as owner/name or owner/name:configuration."
    )
    dataset_config_name: str | None = HfArg(default=None, help="The configuration, if there is one --dataset_name.")
    streaming: bool = HfArg(default=False, help="Read each --dataset_name as it comes, and keep no copy of its files.")
    max_words: int | None = HfArg(default=None, help="Stop reading each data set, file or folder after so many words.")
    language: str | None = HfArg(
        default=None, help="The text's language, such as fi. It picks the parser, keeps accents, and goes on the card."
    )
    tokenizer_name: str | None = HfArg(default=None, help="Use this tokenizer and train no vocabulary.")
    vocab_size: int = HfArg(default=32768, help="Size of the WordPiece vocabulary to train.")
    cased: bool = HfArg(default=False, help="Keep capitals and accents in that vocabulary.")
    max_seq_length: int = HfArg(default=128, help="Tokens in a packed row.")
    validation_split_percentage: float = HfArg(default=1.0, help="Share of the words to hold out, as whole documents.")
    chunker_sample_words: int = HfArg(default=20_000_000, help="Words to parse for --chunker learned to learn from.")
    syntax_sample_words: int = HfArg(default=20_000_000, help="Words to parse for --syntax_loss, spread over the text.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, vocab_size=64, max_seq_length=8, max_words=1, preprocessing_num_workers=1)
        require_at_least(self, chunker_sample_words=1, syntax_sample_words=1)
        if self.language is not None and not LANGUAGE_CODE.fullmatch(self.language):
            raise InputError(f"--language must be an ISO 639 code, such as fi or de, not {self.language!r}")
        if not 0 < self.validation_split_percentage <= 50:
            raise InputError(
                f"--validation_split_percentage must be above 0 and at most 50, not {self.validation_split_percentage}"
            )
        if self.dataset_config_name and (len(self.dataset_name) != 1 or ":" in self.dataset_name[0]):
            raise InputError("--dataset_config_name needs one --dataset_name. For several, write owner/name:config")

    def given(self) -> list[str]:
        """The flags that shape the rows and are not at their defaults."""
        defaults = DataArguments(cache_dir=self.cache_dir, preprocessing_num_workers=self.preprocessing_num_workers)
        return [name for name, value in vars(defaults).items() if value != getattr(self, name)]

    def check_language(self, parser: "Parser") -> None:
        own, parsers = (_PARSERS.get(code, code) for code in (self.language or parser.language, parser.language))
        if parser.language != "xx" and own != parsers:
            raise InputError(
                f"the parser {parser.name} is for the language {parser.language}, but --language is {self.language}. "
                "Give --parser a pipeline for it"
            )

    @property
    def keeps_accents(self) -> bool:
        return self.cased or self.language not in (None, "en")

    @property
    def hub_names(self) -> list[str]:
        return [f"{self.dataset_name[0]}:{self.dataset_config_name}"] if self.dataset_config_name else self.dataset_name


def parser_for(language: str | None, is_needed: bool) -> str:
    """The name of spaCy's small pipeline, or of a larger one if only that is installed."""
    if language in (None, "en"):
        return _PARSERS["en"]
    from spacy.util import get_installed_models

    small = _PARSERS.get(language or "")
    if not small and is_needed:
        raise InputError(
            f"spaCy publishes no parser for --language {language}, only for {', '.join(sorted(_PARSERS))}. Give "
            "--parser one that `dacbert finetune --task_kind parse` trained on a treebank from "
            "universaldependencies.org, or add that treebank to --train_file and train with --syntax_loss"
        )
    small = small or f"{language}_core_news_sm"  # the name that a pipeline of the user's own would have
    sizes = [small.removesuffix("sm") + size for size in ("sm", "md", "lg")]
    return next((name for name in sizes if name in get_installed_models()), small)


def warn_unless_english(documents: Iterable[str], advice: str = NAME_THE_LANGUAGE) -> None:
    words = " ".join(documents).lower().split()[:WORDS_CHECKED]
    if sum(word in _COMMON_IN_ENGLISH for word in words) < LOWEST_ENGLISH_SHARE * len(words):
        logger.warning(f"The text has few of the commonest English words. Is it English? If not, {advice}.")
