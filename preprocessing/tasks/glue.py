"""The GLUE tasks, from the Hub or from a folder in the benchmark's own TSV layout."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.tables import Row, read_table
from preprocessing.hub_datasets import HubDataset

from .task import Split, Task, broken_rows, read_split

HUB_GLUE = "nyu-mll/glue"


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


def load_glue_task(
    name: str, data_dir: Path | None, hub_name: str, with_test: bool, flags: TableFlags | None = None
) -> Task:
    spec, flags = GLUE_TASKS[name], flags or TableFlags()
    classes = {label: number for number, label in enumerate(spec.label_names)}
    if not (data_dir and spec.has_named_labels):  # there, which class 0 means differs from one copy to the next
        classes |= {str(number): number for number in range(len(spec.label_names))}
    place = _task_folder(data_dir, spec) if data_dir else HubDataset.find(f"{hub_name}:{name}")

    def read(split: str, ending: str = "") -> Split:
        is_labelled = split != "test"
        broken = broken_rows(flags, is_labelled)
        if isinstance(place, Path):
            source = str(path := place / f"{split}{ending}.tsv")
            rows = _tsv_rows(path, spec, is_labelled, flags, broken)
        else:
            source = f"{place.name}, {(hub_split := split.replace('dev', 'validation') + ending)}"
            texts = _RENAMED_ON_HUB.get(name, spec.tsv_columns[:-1])
            rows = place.rows(hub_split, [*texts, "label"] if is_labelled else texts)
        return read_split(source, rows, classes or None, broken, is_labelled)

    return Task(
        name,
        spec.metric,
        spec.label_names,
        read("train"),
        {split: read("dev", ending) for split, ending in spec.splits.items()},
        {split: read("test", ending) for split, ending in spec.splits.items() if with_test},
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


def _tsv_rows(path: Path, spec: GlueTask, is_labelled: bool, flags: TableFlags, broken: BrokenRows) -> Iterator[Row]:
    if spec.folder == "CoLA" and is_labelled:
        flags = TableFlags(flags.encoding, _COLA_COLUMNS)
    return read_table(path, spec.tsv_columns if is_labelled else spec.tsv_columns[:-1], flags, broken)
