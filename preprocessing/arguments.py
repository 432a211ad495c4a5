"""The flags that say which text to prepare, and how."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.files.storage import cache_root
from base_dacbert.flags.checks import require_at_least
from base_dacbert.launcher import place
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER, Parser
from preprocessing.corpus.reading_flags import ReadingFlags
from preprocessing.languages import LANGUAGE_CODE, same_language

SOURCE_FLAGS = ("train_file", "dataset_name", "dataset_config_name")


@dataclass
class ParsingArguments:
    parser: str | None = HfArg(
        default=None, help=f"Name or folder of the spaCy pipeline; by default a checkpoint's own, or {DEFAULT_PARSER}."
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
        return [name for name, value in asdict(self).items() if value != getattr(defaults, name)]

    def check_language(self, parser: Parser) -> None:
        if self.language and parser.language != "xx" and not same_language(self.language, parser.language):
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
