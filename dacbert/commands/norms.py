"""Measure how complex a treebank's trees are, and how that correlates with the norms of encoders' vectors."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from analysis.norms.options import Options
from analysis.norms.report import RECORD_NAME
from analysis.norms.tables import summary_table, tree_table
from analysis.norms.tree_metrics import find_convention
from analysis.norms.tree_study import study_trees
from base_dacbert.files.output_folder import check_folder
from base_dacbert.flags.checks import warn_of_unused
from dacbert.console import is_first_process, report_excluded
from dacbert.flags import FlagParser, flag_names

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("norms", __doc__, [Options])
    parser.add_argument(
        "--treebank",
        nargs="+",
        default=[],
        required=True,
        help="CoNLL-U or plain text files, folders of them, or names such as UD_English-PUD and UD_English-PUD@2.10.",
    )
    parser.add_argument("--model_name_or_path", nargs="+", default=[], help="Encoders: folders or Hub names.")
    parser.add_argument("--output_dir", type=Path, required=True, help="For the report and its data.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Also replace files that were changed.")
    parser.add_argument("--mean_padded", action="store_true", help="Add the norm that reproduces the paper's MEAN.")
    parser.add_argument("--no_control", action="store_true", help="Skip the untrained copies, and halve the time.")
    options, args = parser.parse(argv)
    folder = args.output_dir.expanduser()
    check_folder(folder, RECORD_NAME, args.overwrite_output_dir)

    if args.model_name_or_path:
        from analysis.norms.model_study import study_norms  # it imports torch

        extras = {"control": not args.no_control, "mean_padded": args.mean_padded}
        study = study_norms(args.treebank, args.model_name_or_path, **extras, **asdict(options))
    else:
        warn_of_unused(flag_names(argv), "mean_padded|no_control|as_written", "without a model")
        study = study_trees(args.treebank, **asdict(options))
    if not is_first_process():
        return
    study.save(folder, args.overwrite_output_dir)
    logger.info(f"{tree_table(study)}\nConvention {study.convention}, {find_convention(study.convention).description}.")
    if study.controls:
        logger.info(f"\n{summary_table(study)}")
    for warning in study.warnings:
        logger.warning(warning)
    report_excluded(study.excluded, folder)
    logger.info(f"The report is in {folder / 'report.html'}")
