"""A text task's metric, through `evaluate` but with nothing to download. An undefined score is None, never a number."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy import stats
from sklearn import metrics

from base_dacbert.errors import InputError
from preprocessing.tasks.task import Split, Task

CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}


class TaskMetric(evaluate.Metric):
    """`config_name` is the metric. `evaluate.load("glue")` would fetch a script, and fail offline."""

    def _info(self) -> evaluate.MetricInfo:
        value = datasets.Value("float64" if self.config_name in CORRELATIONS else "int64")
        features = datasets.Features(predictions=value, references=value)
        return evaluate.MetricInfo(description=self.config_name, citation="", features=features)

    def _compute(self, predictions: list[Any], references: list[Any], num_classes: int) -> dict[str, float | None]:
        if self.config_name in CORRELATIONS:
            is_defined = len(set(predictions)) > 1
            value = CORRELATIONS[self.config_name](predictions, references).statistic if is_defined else None
        elif self.config_name == "f1":
            value = metrics.f1_score(references, predictions, average="binary" if num_classes == 2 else "macro")
        else:
            measure = metrics.accuracy_score if self.config_name == "accuracy" else metrics.matthews_corrcoef
            value = measure(references, predictions)
        return {self.config_name: None if value is None else float(value)}


def score(task: Task, split: Split, predictions: Sequence[float]) -> float | None:
    metric = TaskMetric(config_name=task.metric, keep_in_memory=True)
    return metric.compute(predictions=predictions, references=split.labels, num_classes=len(task.label_names))[
        task.metric
    ]


def check_metric(task: Task) -> None:
    """Refuse, before any training, a metric that no prediction could give a value."""
    if (task.metric in CORRELATIONS) == bool(task.label_names):
        kind = "classes" if task.label_names else "scores"
        raise InputError(f"--metric_name {task.metric} does not fit {task.train.source}, whose labels are {kind}")
    for split in task.dev.values():
        if task.metric != "accuracy" and len(np.unique(split.labels or [])) < 2:
            raise InputError(
                f"{split.source}: {task.metric} is undefined, since all {len(split)} row(s) have one label"
            )
