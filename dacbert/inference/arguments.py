"""The flags of `predict` and `embed`."""

from dataclasses import dataclass
from typing import Literal

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.flags.checks import require_at_least


@dataclass
class InferenceArguments(TableFlags):
    model_name_or_path: str = HfArg(default="", help="A model's folder or Hub name, or finetune's output folder.")
    input_file: str | None = HfArg(
        default=None, help="A text on each line, or CSV, TSV, JSON, Parquet, CoNLL, CoNLL-U or DocBin."
    )
    output_file: str | None = HfArg(default=None, help="Its suffix sets the format.")
    text_column_names: list[str] = HfArg(
        default_factory=list, help="The column of text or words, or the two of a pair. By default as in training."
    )
    input_format: Literal["lines", "table", "conll"] | None = HfArg(
        default=None, help="By default the file's suffix and first lines show it."
    )
    max_seq_length: int | None = HfArg(default=None, help="Longer texts are truncated. By default the model's own.")
    batch_size: int | None = HfArg(default=None, help="Rows in a batch. By default it follows their length.")
    parser: str | None = HfArg(default=None, help="The spaCy pipeline, for a model that needs one; by default its own.")
    bf16: bool = HfArg(default=False, help="Compute in bfloat16, which is faster on a recent GPU and less exact.")
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with another architecture.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model_name_or_path:
            raise InputError("--model_name_or_path is required")
        require_at_least(self, max_seq_length=8, batch_size=1)
        self.text_column_names = [name for names in self.text_column_names for name in names.split(",")]
        if len(self.text_column_names) > 2:
            raise InputError("--text_column_names takes one or two columns")

    def require_files(self) -> None:
        """The commands need both, where the Python functions can take and return rows."""
        for name in ("input_file", "output_file"):
            if not getattr(self, name):
                raise InputError(f"--{name} is required")


@dataclass
class PredictArguments(InferenceArguments):
    output_file: str | None = HfArg(
        default=None, help="A .jsonl, .csv or .tsv file; also .conll for tags, and .conllu for roles."
    )
    all_probabilities: bool = HfArg(default=False, help="For classes, add a column with each one's probability.")
    split_at_spaces: bool = HfArg(default=False, help="For tags and roles: the text is already split into words.")
    language: str | None = HfArg(
        default=None, help="For tags and roles: whose rules split text into words. By default the model's, or en."
    )


@dataclass
class EmbedArguments(InferenceArguments):
    output_file: str | None = HfArg(default=None, help="A .npy file, which gets a vector for each row of the input.")
    pooling: Literal["mean", "cls", "max"] | None = HfArg(
        default=None, help="By default that of a sentence-transformers model, and mean for any other."
    )
    normalize: bool | None = HfArg(
        default=None, help="Scale each vector to length 1. By default only if a sentence-transformers model does."
    )
    prompt: str | None = HfArg(default=None, help="Put before each text, as some models expect 'query: '.")
