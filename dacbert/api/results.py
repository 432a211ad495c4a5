"""What the Python functions return. A result that names a folder can be given wherever that folder can."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from html import escape
from pathlib import Path

import pandas as pd

_AS_PERCENT = "{:.1%}".format


class Shown(ABC):
    """Shows itself as sentences and tables: in HTML in a notebook, and as text elsewhere."""

    @abstractmethod
    def _parts(self) -> list[str | pd.DataFrame]: ...

    def __repr__(self) -> str:
        return "\n".join(part if isinstance(part, str) else part.to_string() for part in self._parts())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html() for part in self._parts())


@dataclass(frozen=True, repr=False, eq=False)
class InFolder(Shown):
    """As a path or a string it is its folder. transformers reads a path with `str`."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True, repr=False, eq=False)
class PrepareResult(InFolder):
    """Give it to `pretrain` as `prepared_dir`."""

    words: int
    documents: int
    train_rows: int
    validation_rows: int
    rows_with_trees: int
    row_length: int
    vocab_size: int

    def _parts(self) -> list[str | pd.DataFrame]:
        counts = {name: f"{count:,}" for name, count in vars(self).items() if name != "folder"}
        return [f"The prepared data is in {self.folder}", pd.DataFrame({"count": counts})]


@dataclass(frozen=True, repr=False, eq=False)
class PretrainResult(InFolder):
    """Give it to any function, or to `from_pretrained`, as the model.

    Args:
        validation: The last stage's final scores on held-out text, such as `loss`, `accuracy` and `uas`.
        stages: A row for each stage, with its steps, tokens, epochs, seconds and final scores.
        history: A row for each line of the log, with its `stage`.
        notes: What a reader of the scores must know.
    """

    parameters: int
    validation: dict[str, float]
    stages: pd.DataFrame
    history: pd.DataFrame
    notes: list[str]

    def _parts(self) -> list[str | pd.DataFrame]:
        return [f"A model of {self.parameters:,} parameters is in {self.folder}", self.stages.round(3), *self.notes]


@dataclass(frozen=True, repr=False, eq=False)
class FinetuneResult(InFolder):
    """Give it to any function, or to `from_pretrained`, as the model.

    Args:
        folder: The best run of the model whose mean score is highest.
        score: That mean.
        runs: `model, seed, learning_rate, score`, on the validation rows, at each model's best learning rate.
        majority: The score of always giving the commonest label, where that is defined.
        folders: For each model that has a score, the folder of its best run.
    """

    output_dir: Path
    score: float
    metric: str
    labels: list[str]
    runs: pd.DataFrame
    majority: float | None
    folders: dict[str, Path]

    def _parts(self) -> list[str | pd.DataFrame]:
        table = self.runs.groupby("model", sort=False)["score"].agg(["mean", "std", "count"])
        majority = "" if self.majority is None else f" The commonest label alone scores {self.majority:.3f}."
        return [
            f"Validation {self.metric}.{majority}",
            table.rename(columns={"count": "seeds"}).rename_axis(None).round(3),
            f"The best model is in {self.folder}",
        ]


@dataclass(frozen=True, repr=False, eq=False)
class ProbeResult(Shown):
    """
    Args:
        scores: `model, step, treebank, layer, probe, score`, as in probes.csv.
        best: Of those rows, each probe's best layer in each model's last checkpoint.
        excluded: Each sentence that was left out, with the reason.
    """

    scores: pd.DataFrame
    best: pd.DataFrame
    excluded: pd.DataFrame
    warnings: list[str]

    def _parts(self) -> list[str | pd.DataFrame]:
        table = self.best.pivot_table("score", ["treebank", "model"], "probe", sort=False)
        return ["Each probe's score at its best layer.", table.map(_AS_PERCENT, na_action="ignore"), *self.warnings]


@dataclass(frozen=True, repr=False, eq=False)
class BlimpResult(Shown):
    """
    Args:
        accuracy: A column for each model, and a row for each phenomenon and for `overall`.
    """

    accuracy: pd.DataFrame

    def _parts(self) -> list[str | pd.DataFrame]:
        return ["The share of pairs whose acceptable sentence wins. Chance is 50%.", self.accuracy.map(_AS_PERCENT)]
