"""The folder that holds a model's best run on a task. Its record says which run that is, and is written last."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import Trainer

from base_dacbert.checkpoints.records import FINETUNING_FORMAT, FINETUNING_RECORD, read_finetuning, weights_digest
from base_dacbert.files.storage import write_json
from model_cards.cards import own_record, write_model_card

from .results import Run, mean_score


@dataclass(frozen=True)
class BestModel:
    folder: Path
    facts: dict[str, Any]  # for the card

    def saved_run(self) -> Run | None:
        record = own_record(self.folder, weights_digest(self.folder))
        return record["run"] if record else None

    def is_beaten_by(self, run: Run) -> bool:
        if run["removed"] or (score := mean_score([run])) is None:
            return False
        saved = self.saved_run()
        return saved is None or score > (mean_score([saved]) or 0)

    def save(self, trainer: Trainer, run: Run, runs_compared: int) -> None:
        trainer.model.save_pretrained(self.folder)
        trainer.processing_class.save_pretrained(self.folder)
        self.describe(run, runs_compared)

    def describe(self, run: Run, runs_compared: int) -> None:
        weights = weights_digest(self.folder)
        record = {"weights": weights, **self.facts, "runs_compared": runs_compared, "run": run}
        earlier = (read_finetuning(self.folder) or {}).get("flags", {})  # a later command need not repeat these
        record["flags"] = {name: earlier.get(name) for name in ("license", "base_model")} | self.facts["flags"]
        write_json(self.folder / FINETUNING_RECORD, {"format_version": FINETUNING_FORMAT, **record})
        write_model_card(self.folder, weights)
