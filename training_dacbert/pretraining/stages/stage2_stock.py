"""Stage 2 for a pretrained encoder of another family, with or without the syntax loss. See ../scaffold/stock.py."""

from pathlib import Path

from transformers import AutoTokenizer

from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.model_inputs import Inputs
from training_dacbert.pretraining.models import is_stock
from training_dacbert.pretraining.scaffold.scaffold import Scaffold
from training_dacbert.pretraining.scaffold.stock import StockEncoder

from .stage import Job
from .stage2_syntax import SyntaxStage


class StockStage(SyntaxStage):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.encoder = StockEncoder(job.config.name_or_path)
        self.tokenizer = AutoTokenizer.from_pretrained(self.encoder.name, trust_remote_code=False)

    @classmethod
    def is_wanted(cls, settings: Settings, source: ChunkSource) -> bool:
        return is_stock(settings.model.model_name_or_path)

    def build_model(self) -> Scaffold:
        scaffold, new = self.encoder.scaffold(self.job.settings.model.attn_implementation)
        self.with_tree_head(scaffold)
        self.new_weights = [*new, *(scaffold.tree_head.parameters() if scaffold.tree_head else ())]
        return scaffold

    def operations(self, inputs: Inputs) -> int:
        return 0

    def save(self, scaffold: Scaffold, folder: Path) -> None:
        self.encoder.save(scaffold.model, folder)
