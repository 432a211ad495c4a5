"""Stage 2 with `--syntax_loss`: the model also predicts each row's dependency trees. See ../scaffold/tree_head.py."""

from dataclasses import dataclass, fields
from typing import Any

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.flags.checks import require_at_least
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.batches import TrainingBatches
from training_dacbert.pretraining.data.model_inputs import Batch
from training_dacbert.pretraining.data.tree_batches import MixedBatches, WrongTrees, unmasked
from training_dacbert.pretraining.scaffold.scaffold import Scaffold
from training_dacbert.pretraining.scaffold.tree_head import TreeHead

from .stage import Job
from .stage2_encoder import EncoderStage

MOST_PASSES = 30  # over the trees, without a warning. Parsers are trained for about as many epochs


@dataclass
class SyntaxFlags:
    syntax_loss: float = HfArg(
        default=0.0, help="The weight of predicting dependency trees, beside the masked tokens' 1. Try 0.25."
    )
    syntax_share: float = HfArg(
        default=0.5, help="Where only some of the text has trees, its least share of each batch's rows."
    )
    syntax_control: bool = HfArg(default=False, help="A control: each row must predict the trees of another.")

    def __post_init__(self) -> None:
        require_at_least(self, syntax_loss=0)
        if not 0 < self.syntax_share <= 1:
            raise InputError(f"--syntax_share must be above 0 and at most 1, not {self.syntax_share}")
        if self.syntax_control and not self.syntax_loss:
            raise InputError("--syntax_control needs a --syntax_loss above 0")


class SyntaxStage(EncoderStage):
    """With a weight of 0, which `StockStage` may have, it reads no trees."""

    own_flags = SyntaxFlags

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.flags = job.settings.own(SyntaxFlags)
        self.trees = job.data.trees if self.flags.syntax_loss else None
        self.facts = job.data.record.trees if self.flags.syntax_loss else None

    @classmethod
    def is_wanted(cls, settings: Settings, source: ChunkSource) -> bool:
        return super().is_wanted(settings, source) and cls.needs_trees(settings)

    @classmethod
    def needs_trees(cls, settings: Settings) -> bool:
        return settings.own(SyntaxFlags).syntax_loss > 0

    @property
    def tree_share(self) -> float:
        """Of a batch's rows."""
        assert self.facts
        return self.facts.share_of_batch(self.flags.syntax_share, self.counts)

    def build_model(self) -> Any:
        model = super().build_model()
        return self.with_tree_head(Scaffold(model, model.decoder))

    def with_tree_head(self, scaffold: Scaffold) -> Scaffold:
        """Both losses are divided by the step's masked tokens, so the weight makes up for the usual number of words."""
        if facts := self.facts:
            scaffold.tree_head = TreeHead(scaffold.config.hidden_size, len(facts.relations), len(facts.classes))
            masked_per_row = self.args.mlm_probability * (self.data.record.row_length - 1)
            scaffold.tree_weight = self.flags.syntax_loss * masked_per_row / (self.tree_share * facts.targets_per_row)
        return scaffold

    def training_batches(self, size: int) -> TrainingBatches:
        plain = super().training_batches(size)
        if not self.trees:
            return plain
        settings = {field.name: getattr(plain, field.name) for field in fields(plain)}
        kind = WrongTrees if self.flags.syntax_control else TrainingBatches
        with_trees = kind(**settings | {"rows": self.trees["train"]})
        if self.tree_share == 1:
            return with_trees
        return MixedBatches(**settings, with_trees=with_trees, share=self.tree_share)

    def _passes_over_trees(self, rows: float) -> float:
        return rows * self.tree_share / self.facts.rows.train if self.facts else 0

    def describe_epochs(self, rows: float) -> str:
        epochs = super().describe_epochs(rows)
        if not self.facts or self.facts.rows.train == self.counts.train:
            return epochs
        return f"{epochs}, and {self._passes_over_trees(rows):,.1f} over the rows with trees"

    def shortfall(self, steps: float, rows: float) -> str | None:
        if self.facts and (passes := self._passes_over_trees(rows)) > MOST_PASSES:
            has_other_rows = self.facts.rows.train < self.counts.train
            return (
                f"The {self.facts.rows.train:,} rows with trees will be read about {passes:,.0f} times, and may be "
                f"learned by heart. Give more trees, or {'lower --syntax_share' if has_other_rows else 'train less'}."
            )
        return super().shortfall(steps, rows)

    def validation_batches(self) -> dict[str, list[Batch]]:
        """The masked tokens are those of any other run. Trees are predicted from unmasked rows, as a parser's are."""
        sets = super().validation_batches()
        if self.trees:
            sets[""] = sets[""] + self.completed(list(map(unmasked, self.held_out(self.trees["validation"]))))
        return sets
