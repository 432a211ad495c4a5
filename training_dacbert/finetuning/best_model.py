"""The folder that holds a model's best run on a task. Its record says which run that is, and is written last."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from transformers import Trainer

from base_dacbert.checkpoints.contents import weights_digest
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD, FinetuningRecord, Run
from base_dacbert.files.saved_files import saving_into
from model_cards.cards import own_record, write_model_card
from training_dacbert.saved_models import list_if_unlisted

from .results import mean_score


@dataclass(frozen=True)
class BestModel:
    folder: Path
    record_of: Callable[..., FinetuningRecord]  # given the `run` and its `weights`

    def saved_run(self) -> Run | None:
        record = own_record(self.folder, weights_digest(self.folder))
        return record.run if isinstance(record, FinetuningRecord) else None

    def is_beaten_by(self, run: Run) -> bool:
        if run.removed or (score := mean_score([run])) is None:
            return False
        saved = self.saved_run()
        return saved is None or score > (mean_score([saved]) or 0)

    def save(self, trainer: Trainer, run: Run) -> None:
        if self.saved_run():
            list_if_unlisted(self.folder)
        with saving_into(self.folder) as scratch:
            trainer.model.save_pretrained(scratch)
            trainer.processing_class.save_pretrained(scratch)
        self.describe(run)

    def describe(self, run: Run) -> None:
        record = self.record_of(run=run, weights=weights_digest(self.folder))
        if earlier := FinetuningRecord.read_if_there(self.folder / FINETUNING_RECORD):  # later commands need not repeat
            record.flags.license = record.flags.license or earlier.flags.license
            record.flags.base_model = record.flags.base_model or earlier.flags.base_model
        record.write(self.folder / FINETUNING_RECORD)
        write_model_card(self.folder, record.weights)
