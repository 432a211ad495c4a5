"""The options that `norms` and `rank` share. The Python functions take the same ones as keywords."""

from dataclasses import dataclass
from pathlib import Path

from transformers.hf_argparser import HfArg

from base_dacbert.files.storage import cache_root
from base_dacbert.files.text import ENCODING_HELP
from preprocessing.corpus.reading_flags import HARD_WRAPPED_HELP
from preprocessing.treebanks.reader import TreebankReader

ENGLISH_PARSER, ANY_LANGUAGE = "en_core_web_sm", "blank:xx"


@dataclass
class Options:
    convention: str | None = HfArg(default=None, help="How MDD and MHD are counted: paper (the default) or liu.")
    skip_broken: bool = HfArg(default=False, help="Leave out and list sentences with a broken tree.")
    parser: str | None = HfArg(
        default=None,
        help=f"The spaCy pipeline for plain text. By default {ENGLISH_PARSER} where trees are needed, and "
        f"{ANY_LANGUAGE}, which only splits, for text to rank.",
    )
    sentence_per_line: bool = HfArg(default=False, help="Take each line of plain text as one sentence.")
    as_written: bool = HfArg(default=False, help="Give the model multiword tokens as written: del, not de el.")
    cache_dir: str | None = HfArg(default=None, help="For treebanks and measurements; by default $HF_HOME/dacbert.")
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with another architecture.")
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")
    encoding: str | None = HfArg(default=None, help=ENCODING_HELP)
    hard_wrapped: bool | None = HfArg(default=None, help=HARD_WRAPPED_HELP)
    join_files: bool | None = HfArg(
        default=None,
        help="true makes one treebank of each folder, and false one of each file. By default the files' names decide.",
    )

    @property
    def cache(self) -> Path:
        return cache_root(self.cache_dir)

    def reader(self, default_pipeline: str = ENGLISH_PARSER) -> TreebankReader:
        pipeline = self.parser or default_pipeline
        return TreebankReader(
            self.cache,
            pipeline,
            self.sentence_per_line,
            self.skip_broken,
            self.encoding,
            self.hard_wrapped,
            self.join_files,
        )
