"""`results.json`: every finished run of a sweep. It is written after each, and is all that resuming needs."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from base_dacbert.errors import InputError
from base_dacbert.files.storage import read_versioned_json, write_json
from preprocessing.tasks.task import Task

from .metrics import majority_scores

RESULTS_NAME, RESULTS_FORMAT = "results.json", 1

Run = dict[str, Any]


def mean_or_none(values: Iterable[float | None]) -> float | None:
    """A mean with an undefined term is undefined."""
    values = list(values)
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined and len(defined) == len(values) else None


def mean_score(runs: Iterable[Run]) -> float | None:
    return mean_or_none(score for run in runs for score in run["scores"].values())


def describe_task(whole: Task, used: Task) -> dict[str, Any]:
    splits = {"train": (whole.train, used.train)} | {name: (split, used.dev[name]) for name, split in whole.dev.items()}
    full_sizes = whole.published_sizes or {name: len(split) for name, (split, _) in splits.items()}
    return {
        "fingerprint": used.fingerprint(),
        "is_glue": whole.published_sizes is not None,
        "metric": used.metric,
        "label_names": list(used.label_names),
        "splits": {
            name: {"rows": len(kept), "rows_read": len(read), "is_subset": len(kept) < full_sizes[name]}
            for name, (read, kept) in splits.items()
        },
        "majority": majority_scores(used),
    }


def read_results(folder: Path) -> dict[str, Any] | None:
    return read_versioned_json(folder / RESULTS_NAME, RESULTS_FORMAT) if (folder / RESULTS_NAME).exists() else None


class Results:
    def __init__(
        self,
        folder: Path,
        settings: dict[str, Any],
        models: Mapping[str, Any],
        tasks: Mapping[str, Any],
        stored: dict[str, Any] | None,
    ) -> None:
        """Take over the `stored` runs, unless they were made under other conditions."""
        self.path = folder / RESULTS_NAME
        self.settings, self.models, self.tasks = settings, dict(models), dict(tasks)
        self.runs: list[Run] = []
        if stored:
            if stored["runs"] and (difference := next(self._differences(stored), None)):
                raise InputError(
                    f"{folder} holds runs with {difference}. Choose another --output_dir, or add --overwrite_output_dir"
                )
            self.models, self.tasks = stored["models"] | self.models, stored["tasks"] | self.tasks
            self.runs = stored["runs"]

    def _differences(self, stored: dict[str, Any]) -> Iterator[str]:
        for name, value in stored["settings"].items():
            if value != self.settings.get(name):
                yield f"{name} {value}, not {self.settings.get(name)}"
        for kind, now, what in (("models", self.models, "other weights"), ("tasks", self.tasks, "other rows")):
            for name in sorted(now.keys() & {run[kind[:-1]] for run in stored["runs"]}):
                if now[name]["fingerprint"] != stored[kind][name]["fingerprint"]:
                    yield f"{what} for {name}"

    def find(self, **keys: Any) -> list[Run]:
        return [run for run in self.runs if all(run[name] == value for name, value in keys.items())]

    def add(self, keys: dict[str, Any], measured: dict[str, Any]) -> None:
        replaced = self.find(**keys)
        self.runs = [*(run for run in self.runs if run not in replaced), keys | measured]

    def best_run(self, model: str, task: str) -> Run | None:
        """Of equals, the earliest."""
        scored = [run for run in self.find(model=model, task=task, removed=None) if mean_score([run]) is not None]
        return max(scored, key=lambda run: mean_score([run]) or 0, default=None)

    def at_best_rate(self, model: str, task: str, rates: list[float], seeds: list[int]) -> list[Run]:
        """One run for each seed, at the rate whose mean dev score is highest."""

        def at(rate: float) -> list[Run]:
            keys = {"model": model, "task": task, "learning_rate": rate, "removed": None}
            return [run for seed in seeds for run in self.find(**keys, seed=seed)]

        return max(map(at, rates), key=lambda runs: -math.inf if (mean := mean_score(runs)) is None else mean)

    def write(self) -> None:
        stored = {"settings": self.settings, "models": self.models, "tasks": self.tasks, "runs": self.runs}
        write_json(self.path, {"format_version": RESULTS_FORMAT, **stored})
