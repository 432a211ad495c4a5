"""What `dacbert norms` does: a study, with its report in a folder and its main tables in the terminal."""

import logging
from dataclasses import asdict, dataclass

from transformers.hf_argparser import HfArg

from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.launcher import place

from .findings import findings
from .options import Options
from .report import write_report
from .sentence_tables import warn_of_excluded
from .study import study_trees
from .tables import step_table, summary_table, tree_table
from .tree_metrics import find_convention

logger = logging.getLogger(__name__)


@dataclass
class NormsArguments:
    output_dir: str = HfArg(help="For the report and its data.")
    treebank: list[str] = HfArg(
        default_factory=list,
        metadata={"required": True},
        help="CoNLL-U or plain text files, folders of them, or names such as UD_English-PUD and UD_English-PUD@2.10.",
    )
    model_name_or_path: list[str] = HfArg(default_factory=list, help="Encoders: folders or Hub names.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    mean_padded: bool = HfArg(default=False, help="Add the norm that reproduces the paper's MEAN.")
    no_control: bool = HfArg(default=False, help="Skip the untrained copies, and halve the time.")
    all_checkpoints: bool = HfArg(default=False, help="Study every checkpoint in a run's folder, against the step.")


def run_norms(args: NormsArguments, options: Options) -> None:
    folder = OutputFolder(args.output_dir, "norms", args.overwrite_output_dir)
    folder.check()
    if args.model_name_or_path:
        from .model_study import study_norms  # it imports torch

        extras = {
            "control": not args.no_control,
            "mean_padded": args.mean_padded,
            "all_checkpoints": args.all_checkpoints,
        }
        study = study_norms(args.treebank, args.model_name_or_path, **extras, **asdict(options))
    else:
        study = study_trees(args.treebank, **asdict(options))
    if place().number > 0:
        return
    write_report(study, folder)
    logger.info(f"{tree_table(study)}\nConvention {study.convention}, {find_convention(study.convention).description}.")
    if study.controls:
        logger.info(f"\n{summary_table(study, study.latest_models)}")
    for run in study.runs:
        logger.info(f"\n{step_table(study, run, run)}")
    logger.info(f"\n{findings(study)}")
    for warning in study.warnings:
        logger.warning(warning)
    warn_of_excluded(study.excluded, folder.path)
    logger.info(f"The report is in {folder.path / 'report.html'}")
