"""The GLUE tasks, from the Hub or from a folder in the benchmark's own TSV layout."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import evaluate

from base_dacbert.errors import InputError
from preprocessing.delimited import TableFlags
from preprocessing.tables import BrokenRows, HubDataset, Row, read_table

from .task import Split, Task, tidy_text
from .text import Texts
from .text_labels import ONE_CLASS, SCORES, Labelled, as_labelled

HUB_GLUE = "nyu-mll/glue"
STSB_RANGE = (0, 5)


@dataclass(frozen=True)
class GlueTask:
    folder: str
    metric: str
    tsv_columns: tuple[str, ...]  # the texts, then the label
    label_names: tuple[str, ...]  # in the Hub's order
    sizes: tuple[int, ...]  # as published: train, then each dev split

    @property
    def splits(self) -> dict[str, str]:
        """The name of each dev or test split in tables and submissions, and the ending of its file."""
        return {"MNLI-m": "_matched", "MNLI-mm": "_mismatched"} if self.folder == "MNLI" else {self.folder: ""}

    @property
    def has_named_labels(self) -> bool:
        """Whether files and submissions spell a label out, and not as 0 or 1."""
        return self.folder in ("MNLI", "QNLI", "RTE")


_PAIR, _ENTAILS = ("sentence1", "sentence2"), ("entailment", "not_entailment")
_QUESTIONS, _INFERENCES = ("question1", "question2"), ("entailment", "neutral", "contradiction")
GLUE_TASKS = {
    "cola": GlueTask("CoLA", "matthews", ("sentence", "label"), ("unacceptable", "acceptable"), (8551, 1043)),
    "sst2": GlueTask("SST-2", "accuracy", ("sentence", "label"), ("negative", "positive"), (67349, 872)),
    "mrpc": GlueTask(
        "MRPC", "f1", ("#1 String", "#2 String", "Quality"), ("not_equivalent", "equivalent"), (3668, 408)
    ),
    "stsb": GlueTask("STS-B", "pearson", (*_PAIR, "score"), (), (5749, 1500)),
    "qqp": GlueTask("QQP", "f1", (*_QUESTIONS, "is_duplicate"), ("not_duplicate", "duplicate"), (363846, 40430)),
    "mnli": GlueTask("MNLI", "accuracy", (*_PAIR, "gold_label"), _INFERENCES, (392702, 9815, 9832)),
    "qnli": GlueTask("QNLI", "accuracy", ("question", "sentence", "label"), _ENTAILS, (104743, 5463)),
    "rte": GlueTask("RTE", "accuracy", (*_PAIR, "label"), _ENTAILS, (2490, 277)),
    "wnli": GlueTask("WNLI", "accuracy", (*_PAIR, "label"), _ENTAILS[::-1], (635, 71)),
}
_COLA_COLUMNS = ["source", "label", "mark", "sentence"]  # its labelled files have no header
_RENAMED_ON_HUB = {"mrpc": _PAIR, "mnli": ("premise", "hypothesis")}  # the text columns
# The paper's average: MNLI's two dev sets count apart, and WNLI not at all.
AVERAGED = tuple(split for name, task in GLUE_TASKS.items() if name != "wnli" for split in task.splits)


def glue_task_names(given: Iterable[str]) -> list[str]:
    """`SST-2` and `sst2` are the same task, and `all` is all nine."""
    names = [name.lower().replace("-", "").replace("_", "") for entry in given for name in entry.split(",") if name]
    for name in names:
        if name not in (*GLUE_TASKS, "all"):
            raise InputError(f"--task_name {name} is not one of {', '.join(GLUE_TASKS)}, all")
    return list(GLUE_TASKS if "all" in names else dict.fromkeys(names))


class GlueMetric(evaluate.Metric):
    """`config_name` is the metric. `evaluate.load("glue")` would fetch a script, and fail offline."""

    def _info(self) -> evaluate.MetricInfo:
        value = datasets.Value("float64")
        features = datasets.Features(predictions=value, references=value)
        return evaluate.MetricInfo(description=self.config_name, citation="", features=features)

    def _compute(self, predictions: list[float], references: list[float], kind: Texts) -> dict[str, float | None]:
        return {self.config_name: Texts.score(kind, Split("", [], references), predictions)}


@dataclass
class GlueTexts(Texts):
    """As the paper has them: STS-B is learned on its own scale and scored by correlation alone."""

    has_named_labels: bool = False

    def training(self, *_: Any) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def score(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        metric = GlueMetric(config_name=self.metric, keep_in_memory=True)
        return metric.compute(predictions=guessed, references=dev.labels, kind=self)[self.metric]

    def error(self, dev: Split, guessed: Sequence[Any]) -> None:
        return None

    def test_cell(self, prediction: Any) -> Any:
        """As GLUE's server takes it."""
        if self.gives_scores:
            return f"{min(max(prediction, STSB_RANGE[0]), STSB_RANGE[1]):.3f}"
        return prediction if self.has_named_labels else self.numbers[prediction]


def load_glue_task(
    name: str, data_dir: Path | None, hub_name: str, with_test: bool, flags: TableFlags | None = None
) -> Task:
    spec, table_flags = GLUE_TASKS[name], flags or TableFlags()
    problem = ONE_CLASS if spec.label_names else SCORES
    kind = GlueTexts(spec.label_names, spec.metric, problem, has_named_labels=spec.has_named_labels)
    # Where files spell the labels out, which class 0 means differs from one copy to the next.
    names = {} if data_dir and spec.has_named_labels else {str(n): label for n, label in enumerate(spec.label_names)}
    place = _task_folder(data_dir, spec) if data_dir else HubDataset.find(f"{hub_name}:{name}")
    columns = spec.tsv_columns if data_dir else (*_RENAMED_ON_HUB.get(name, spec.tsv_columns[:-1]), "label")

    def rows_of(split: str, wanted: Sequence[str], broken: BrokenRows) -> tuple[str, Iterator[Row]]:
        if not isinstance(place, Path):
            split = split.replace("dev", "validation")
            return f"{place.name}, {split}", place.read(split, wanted)
        path, is_bare = place / f"{split}.tsv", spec.folder == "CoLA" and split != "test"
        of_file = TableFlags(table_flags.encoding, _COLA_COLUMNS) if is_bare else table_flags
        return str(path), read_table(path, wanted, of_file, broken)

    def named(row: Labelled) -> Labelled:
        return row._replace(labels=[names.get(label, label.lower()) for label in row.labels])

    def labelled(split: str) -> Split:
        source, rows = rows_of(split, columns, broken := BrokenRows(table_flags.skip_broken))
        return kind.split_of(source, map(named, as_labelled(rows, columns, broken)), broken)

    def test(ending: str) -> Split:
        """No row is skipped, since the predictions go by their places."""
        source, rows = rows_of(f"test{ending}", columns[:-1], BrokenRows())
        return Split(source, [tuple(map(tidy_text, row.values(columns[:-1]))) for row in rows], [])

    return Task(
        kind,
        labelled("train"),
        {split: labelled(f"dev{ending}") for split, ending in spec.splits.items()},
        name,
        {split: test(ending) for split, ending in spec.splits.items() if with_test},
        dict(zip(("train", *spec.splits), spec.sizes, strict=True)),
    )


def _task_folder(data_dir: Path, spec: GlueTask) -> Path:
    """The task's folder in any spelling, or `data_dir` itself if it is that folder."""
    if not data_dir.is_dir():
        raise InputError(f"--data_dir {data_dir}: no such folder")
    for folder in (*sorted(data_dir.iterdir()), data_dir.resolve()):
        if folder.name.lower().replace("-", "") == spec.folder.lower().replace("-", "") and folder.is_dir():
            return folder
    raise InputError(f"--data_dir {data_dir} has no folder {spec.folder}")
