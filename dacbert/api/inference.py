"""`dacbert.predict`, `dacbert.embed` and `dacbert.export`, and what they return."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from base_dacbert.errors import InputError, counted
from base_dacbert.settings import from_flags
from inference_dacbert.embed import EmbedArguments, Embedder
from inference_dacbert.inputs import PAIR, WORDS, InferenceArguments, Needs, Source
from inference_dacbert.predict import PredictArguments, Predictor, as_rows
from tasks_dacbert.task import main_column

from .calls import Shown, python_call
from .data import Data, Name, is_name, rows_of

if TYPE_CHECKING:
    from inference_dacbert.export import ExportResult

ROWS_SHOWN, CHARS_SHOWN = 10, 80


@dataclass(frozen=True, repr=False, eq=False)
class PredictResult(Shown):
    """A sequence of rows, in the input's order. Each has the input's columns, and then the prediction's.

    Args:
        column: The one that has the labels, such as `predicted_label`.
        truncated: The number of rows that were longer than the model reads.
        index: That of the input, if it was a data frame.
    """

    rows: list[dict[str, Any]]
    column: str
    truncated: int
    index: pd.Index | None

    @property
    def labels(self) -> list[Any]:
        """For each row: its class, its score, its words' tags, or its predicates with their arguments."""
        return [row[self.column] for row in self.rows]

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, index=self.index)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __getitem__(self, place: int) -> dict[str, Any]:
        return self.rows[place]

    def _parts(self) -> list[str | pd.DataFrame]:
        first = pd.DataFrame(self.rows[:ROWS_SHOWN], index=None if self.index is None else self.index[:ROWS_SHOWN])
        shown = f" These are the first {ROWS_SHOWN}." if len(self) > ROWS_SHOWN else ""
        return [f"Predictions for {counted(len(self), 'row')}{_of_them(self.truncated)}.{shown}", first.map(_shortened)]


@dataclass(frozen=True, repr=False, eq=False)
class EmbedResult(Shown):
    """NumPy and scikit-learn take it as they would take `vectors`.

    Args:
        vectors: `(rows, width)` in float32, in the input's order. With an `output_file`, it is mapped from that file.
        truncated: The number of rows that were longer than the model reads.
    """

    vectors: np.ndarray
    pooling: str
    truncated: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.vectors.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.vectors, dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, places: Any) -> Any:
        return self.vectors[places]

    def _parts(self) -> list[str | pd.DataFrame]:
        rows, width = self.shape
        return [f"Vectors of width {width:,} ({self.pooling}) for {counted(rows, 'row')}{_of_them(self.truncated)}."]


def predict(
    model_name_or_path: Name, input_file: Data, *, output_file: Name | None = None, quiet: bool = False, **flags: Any
) -> PredictResult:
    """Label texts with a fine-tuned model: classes, scores, tags or semantic roles.

    Args:
        model_name_or_path: A folder, a Hub name or a result of `finetune`.
        input_file: A file, a data frame, a data set, or a list of texts, pairs, lists of words, dicts or `Path`s.
        output_file: Also write the predictions to this file.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert predict --help_all`.
    """
    with python_call(quiet):
        args = from_flags(PredictArguments, _flags(model_name_or_path, input_file, output_file) | flags)
        predictor = Predictor(args)
        source = _source(input_file, args, predictor.needs)
        answers, added = list(predictor.answers(source)), predictor.added_columns(source)
        if predictor.output:
            predictor.write(source, answers, added)
    rows = list(as_rows(answers, added))
    is_whole_frame = isinstance(input_file, pd.DataFrame | pd.Series) and len(input_file) == len(rows)
    index = cast(pd.DataFrame, input_file).index if is_whole_frame else None
    return PredictResult(rows, added[main_column(added)], predictor.truncated, index)


def embed(
    model_name_or_path: Name, input_file: Data, *, output_file: Name | None = None, quiet: bool = False, **flags: Any
) -> EmbedResult:
    """Give each text a vector, from any encoder. A sentence-transformers model keeps its own pooling.

    Args:
        model_name_or_path: A folder, a Hub name, or a result of `pretrain` or `finetune`.
        input_file: A file, a data frame, a data set, or a list of texts, dicts or `Path`s.
        output_file: Write the vectors to this .npy file, and keep them there and not in memory.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert embed --help_all`.
    """
    with python_call(quiet):
        args = from_flags(EmbedArguments, _flags(model_name_or_path, input_file, output_file) | flags)
        embedder = Embedder(args)
        source = _source(input_file, args, embedder.needs)
        if output := embedder.output:
            embedder.write(source)
        vectors = np.load(output.path, "c") if output else np.concatenate(list(embedder.vectors(source)))
    return EmbedResult(vectors, str(embedder.pooling), embedder.truncated)


def export(model_name_or_path: Name, output_dir: Name, *, quiet: bool = False, **flags: object) -> "ExportResult":
    """Write `model.onnx`, the tokenizer and the config, after checking the graph against the model.

    Args:
        flags: Those of `dacbert export`, such as `int8=True` or `encoder_only=True`.
    """
    with python_call(quiet):
        from inference_dacbert.export import ExportArguments, run_export  # the others need no ONNX

        places = {"model_name_or_path": model_name_or_path, "output_dir": output_dir}
        return run_export(from_flags(ExportArguments, places | flags))


def _flags(model: Name, data: Data, output_file: Name | None) -> dict[str, Any]:
    """In a list, a string is a text and a `Path` is a file."""
    if isinstance(data, str) and not os.path.exists(os.path.expanduser(data)):  # noqa: PTH110, PTH111 (as it may be long)
        raise InputError(f"there is no file {data!r:.200}. If that is a text, put it in a list")
    are_files = is_name(data) or (isinstance(data, list | tuple) and all(isinstance(one, os.PathLike) for one in data))
    return {"model_name_or_path": model, "input_file": data if are_files else None, "output_file": output_file}


def _source(data: Data, args: InferenceArguments, needs: Needs) -> Source:
    """In a list, a list or a tuple is a pair for a model that may read pairs, and else a sentence's words."""
    if args.input_file:
        return Source(args, needs)
    names = args.text_column_names

    def as_row(item: Any) -> Any:
        if not isinstance(item, list | tuple):
            return item
        if needs.is_pair is False:
            if isinstance(item, tuple) and len(item) == len(PAIR):
                raise InputError(f"input_file: the model reads one text at a time, and not a pair such as {item!r:.60}")
            return {(names or WORDS)[0]: list(item)}
        if len(item) != len(PAIR):
            raise InputError(f"input_file: expected a text or a pair of texts, not {item!r:.60}")
        return dict(zip(names if len(names) == len(PAIR) else PAIR, item, strict=True))

    items = map(as_row, data) if isinstance(data, Sequence | Iterator | pd.Series) else data
    return Source(args, needs, list(rows_of(items, "input_file", *names[:1])))


def _of_them(truncated: int) -> str:
    return f", of which {truncated:,} {'was' if truncated == 1 else 'were'} truncated" if truncated else ""


def _shortened(cell: Any) -> Any:
    return f"{text[: CHARS_SHOWN - 3]}..." if len(text := str(cell)) > CHARS_SHOWN else cell
