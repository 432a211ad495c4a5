# FORWARDER
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from .calls import InFolder as InFolder
from .calls import Shown as Shown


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
