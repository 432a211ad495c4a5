"""What `dacbert blimp` does: count how often a pair's acceptable sentence has the higher pseudo-log-likelihood."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from transformers.hf_argparser import HfArg

from analysis.processes import own_device, refuse_launcher
from base_dacbert.checkpoints.names import model_fingerprint, short_labels
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.spreadsheets import write_spreadsheet
from base_dacbert.files.text import ENCODING_HELP
from base_dacbert.flags.checks import require_at_least
from base_dacbert.unknown_tokens import unknown_token_warnings
from preprocessing.tasks.blimp import HUB_BLIMP, Pair, load_pairs

from .likelihood import Scorer, Scoring

logger = logging.getLogger(__name__)

OVERALL = "overall"


@dataclass
class BlimpArguments:
    model_name_or_path: list[str] = HfArg(
        default_factory=list, metadata={"required": True}, help="Folders or Hub names."
    )
    data_dir: str | None = HfArg(default=None, help="BLiMP's JSON Lines files. Without it, BLiMP comes from the Hub.")
    encoding: str | None = HfArg(default=None, help=ENCODING_HELP)
    dataset_name: str = HfArg(default=HUB_BLIMP, help="BLiMP's name on the Hub.")
    max_pairs: int | None = HfArg(default=None, help="Only the first so many of each paradigm's 1,000.")
    scoring: Scoring = HfArg(default="original", help="The second also masks a word's rest.")
    output_dir: str | None = HfArg(default=None, help="Also write the table, and each pair's scores.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with a model.")
    bf16: bool = HfArg(default=False, help="Quicker where there is support, but close pairs may flip.")
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")

    def __post_init__(self) -> None:
        require_at_least(self, max_pairs=1)
        if self.data_dir and self.dataset_name != HUB_BLIMP:
            raise InputError("give --data_dir or --dataset_name, not both")

    def load_pairs(self) -> list[Pair]:
        folder = None if self.data_dir is None else Path(self.data_dir).expanduser()
        return load_pairs(folder, self.dataset_name, self.max_pairs, self.encoding)


def run_blimp(args: BlimpArguments) -> pd.DataFrame:
    """The accuracies, with a column for each model, and a row for each phenomenon and for `OVERALL`."""
    refuse_launcher()
    folder = None if args.output_dir is None else OutputFolder(args.output_dir, "blimp", args.overwrite_output_dir)
    if folder:
        folder.check()
    labels = short_labels(args.model_name_or_path)
    models = {label: model_fingerprint(source) for source, label in labels.items()}
    pairs = args.load_pairs()
    scored, warnings = {}, []
    for source, label in labels.items():
        scorer = Scorer(source, args.scoring, own_device(args.use_cpu), args.trust_remote_code, args.bf16)
        warnings += unknown_token_warnings(
            scorer.tokenizer, label, "the pairs", pairs, lambda pair: f"{pair.good} {pair.bad}"
        )
        scored[label] = _score_pairs(scorer, pairs)
        del scorer  # one model in memory at a time
    table = pd.DataFrame({label: _accuracies(rows) for label, rows in scored.items()})
    subset = f", the first {args.max_pairs:,} of each paradigm" if args.max_pairs else ""
    logger.info(f"Accuracy on {len(pairs):,} pairs{subset}, with the scoring {args.scoring}. Chance is 50.")
    logger.info((100 * table).to_string(float_format="{:.1f}".format))
    for warning in warnings:
        logger.warning(warning)
    if folder:
        notes = {"models": models, "scoring": args.scoring, "max_pairs": args.max_pairs, "pairs": len(pairs)}
        with folder.writing(**notes, bf16=args.bf16, warnings=warnings) as scratch:
            write_spreadsheet(table.T.rename_axis("model").reset_index(), scratch / "accuracy.csv")
            write_spreadsheet(pd.concat(scored, names=["model"]).reset_index("model"), scratch / "pairs.csv")
    return table


def _score_pairs(scorer: Scorer, pairs: list[Pair]) -> pd.DataFrame:
    """A row for each pair. A tie, as between sentences that differ only in case, counts as half right."""
    table = pd.DataFrame(pairs)
    good, bad = scorer.score([*table["good"], *table["bad"]]).reshape(2, -1)
    if not np.isfinite(good - bad).all():
        raise InputError("the model gives probabilities that are not finite")
    return table.assign(good_score=good, bad_score=bad, correct=(1 + np.sign(good - bad)) / 2)


def _accuracies(scored: pd.DataFrame) -> pd.Series:
    """By phenomenon and overall, each as the mean over its paradigms."""
    by_paradigm = scored.groupby(["phenomenon", "paradigm"])["correct"].mean()
    return pd.concat([by_paradigm.groupby("phenomenon").mean(), pd.Series({OVERALL: by_paradigm.mean()})])
