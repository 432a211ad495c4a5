"""Test predictions, one file for each test set, as GLUE's server takes them."""

import csv
from pathlib import Path

import numpy as np

from base_dacbert.files.spreadsheets import as_spreadsheet_text
from base_dacbert.files.storage import atomically
from preprocessing.tasks.glue import GLUE_TASKS
from preprocessing.tasks.task import Task

STSB_RANGE = (0, 5)


def write_submission(path: Path, task: Task, predictions: np.ndarray) -> None:
    glue = GLUE_TASKS.get(task.name)
    if not task.label_names:
        cells = (
            [f"{value:.3f}" for value in predictions.clip(*STSB_RANGE)] if glue else [f"{v:.6g}" for v in predictions]
        )
    elif glue and not glue.has_named_labels:
        cells = list(map(str, predictions))
    else:
        cells = [as_spreadsheet_text(task.label_names[number]) for number in predictions]
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows([("index", "prediction"), *enumerate(cells)])
