"""Score masked language models on BLiMP's minimal pairs, by pseudo-log-likelihood."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis.blimp.accuracy import accuracies, score_pairs
from analysis.blimp.likelihood import SCORINGS, Scorer
from analysis.processes import join
from base_dacbert.checkpoints.names import model_fingerprint, short_labels
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import check_folder, writing_into
from base_dacbert.files.spreadsheets import write_spreadsheet
from base_dacbert.flags.checks import require_at_least
from base_dacbert.launcher import place
from dacbert.flags import FlagParser
from preprocessing.tasks.blimp import HUB_BLIMP, load_pairs

logger = logging.getLogger(__name__)

RECORD_NAME = "blimp.json"


def parse(argv: Sequence[str]) -> Namespace:
    parser = FlagParser("blimp", __doc__, [])
    parser.add_argument("--model_name_or_path", nargs="+", default=[], required=True, help="Folders or Hub names.")
    parser.add_argument("--data_dir", type=Path, help="BLiMP's JSON Lines files. Without it, BLiMP comes from the Hub.")
    parser.add_argument("--dataset_name", default=HUB_BLIMP, help="BLiMP's name on the Hub.")
    parser.add_argument("--max_pairs", type=int, help="Only the first so many of each paradigm's 1,000.")
    parser.add_argument("--scoring", choices=SCORINGS, default=SCORINGS[0], help="The second also masks a word's rest.")
    parser.add_argument("--output_dir", type=Path, help="Also write the table, and each pair's scores.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Also replace files that were changed.")
    parser.add_argument("--trust_remote_code", action="store_true", help="Run the code that comes with a model.")
    parser.add_argument("--bf16", action="store_true", help="Quicker where there is support, but close pairs may flip.")
    parser.add_argument("--use_cpu", action="store_true", help="Even where there is a GPU.")
    (args,) = parser.parse(argv)
    require_at_least(args, max_pairs=1)
    if args.data_dir and args.dataset_name != HUB_BLIMP:
        raise InputError("give --data_dir or --dataset_name, not both")
    if place().processes > 1:
        raise InputError("this command takes one process. Start it without a launcher")
    return args


def run(argv: Sequence[str]) -> pd.DataFrame:
    args = parse(argv)
    folder, labels = args.output_dir and args.output_dir.expanduser(), short_labels(args.model_name_or_path)
    if folder:
        check_folder(folder, RECORD_NAME, args.overwrite_output_dir)
    models = {label: model_fingerprint(source) for source, label in labels.items()}
    pairs = load_pairs(args.data_dir and args.data_dir.expanduser(), args.dataset_name, args.max_pairs)
    scored = {
        label: score_pairs(Scorer(source, args.scoring, join(args.use_cpu), args.trust_remote_code, args.bf16), pairs)
        for source, label in labels.items()
    }
    table = pd.DataFrame({label: accuracies(rows) for label, rows in scored.items()})
    subset = f", the first {args.max_pairs:,} of each paradigm" if args.max_pairs else ""
    logger.info(f"Accuracy on {len(pairs):,} pairs{subset}, with the scoring {args.scoring}. Chance is 50.")
    logger.info((100 * table).to_string(float_format="{:.1f}".format))
    if folder:
        record = {"models": models, "scoring": args.scoring, "max_pairs": args.max_pairs, "pairs": len(pairs)}
        record["bf16"] = args.bf16
        with writing_into(folder, RECORD_NAME, record, args.overwrite_output_dir) as scratch:
            write_spreadsheet(table.T.rename_axis("model").reset_index(), scratch / "accuracy.csv")
            write_spreadsheet(pd.concat(scored, names=["model"]).reset_index("model"), scratch / "pairs.csv")
    return table
