"""`dacbert.prepare` and `dacbert.pretrain`, and what they return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd

from base_dacbert.checkpoints.run_record import RunRecord
from dacbert.watched_run import pretrain_and_watch
from model_cards.curves import LEAK_NOTE
from training_dacbert.pretraining.run import prepare_ahead
from training_dacbert.pretraining.settings import pretraining_settings

from .calls import InFolder, python_call
from .data import Data, Name, as_file, as_treebank, names_files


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


@overload
def prepare(train_file: Data | None = None, *, dry_run: Literal[True], **flags: Any) -> None: ...
@overload
def prepare(train_file: Data | None = None, **flags: Any) -> PrepareResult: ...
def prepare(train_file: Data | None = None, *, quiet: bool = False, **flags: Any) -> PrepareResult | None:
    """Parse a corpus, build its vocabulary and pack it into rows. `pretrain` does this by itself where needed.

    Args:
        train_file: Files or folders, or a list of texts, a data frame or a data set. Each row is a document.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert prepare --help_all`. With `dry_run=True` it shows the plan and returns None.
    """
    with python_call(quiet):
        data = prepare_ahead(_with_text_in_files(train_file=train_file, **flags))
    if data is None:
        return None
    record = data.record
    return PrepareResult(
        folder=data.folder,
        words=record.words,
        documents=record.documents,
        train_rows=record.rows.train,
        validation_rows=record.rows.validation,
        rows_with_trees=record.trees.rows.train if record.trees else 0,
        row_length=record.row_length,
        vocab_size=len(data.tokenizer),
    )


@overload
def pretrain(train_file: Data | None = None, *, output_dir: Name, dry_run: Literal[True], **flags: Any) -> None: ...
@overload
def pretrain(train_file: Data | None = None, *, output_dir: Name, **flags: Any) -> PretrainResult: ...
def pretrain(
    train_file: Data | None = None,
    *,
    output_dir: Name,
    probe_treebank: Data | None = None,
    quiet: bool = False,
    **flags: Any,
) -> PretrainResult | None:
    """Pretrain an encoder from a `recipe`, or train `model_name_or_path` further. The same call resumes a run.

    Args:
        train_file: Files or folders, or a list of texts, a data frame or a data set. Each row is a document.
        output_dir: The folder for the model, its card and its checkpoints.
        probe_treebank: A treebank as `probe` takes it, on which each validation also logs the attachment score.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert pretrain --help_all`. With `dry_run=True` it shows the plan and returns None.
    """
    with python_call(quiet):
        flags["probe_treebank"] = as_treebank(probe_treebank, "probe_treebank", flags.get("cache_dir"))
        flags = {"train_file": train_file, "output_dir": output_dir, "disable_tqdm": quiet} | flags
        settings = pretraining_settings(_with_text_in_files(**flags))
        record = pretrain_and_watch(settings)
    return _result_of(record, Path(settings.training.output_dir).absolute()) if record else None


def _with_text_in_files(**flags: Any) -> dict[str, Any]:
    for name in ("train_file", "validation_file"):
        if not names_files(data := flags.get(name)):
            flags[name] = as_file(data, name, flags.get("cache_dir"), flags.get("text_column_name") or "text")
    return flags


def _result_of(record: RunRecord, folder: Path) -> PretrainResult:
    stages = [
        {"stage": number, **stage.model_dump(include={"steps", "tokens", "epochs", "seconds"}), **stage.validation}
        for number, stage in record.stages.items()
    ]
    history = [{"stage": number, **line} for number, stage in record.stages.items() for line in stage.history]
    return PretrainResult(
        folder=folder,
        parameters=record.last_stage.parameters,
        validation=record.last_stage.validation,
        stages=pd.DataFrame(stages).set_index("stage"),
        history=pd.DataFrame(history),
        notes=[LEAK_NOTE] if record.chunk_source == "spacy" else [],
    )
