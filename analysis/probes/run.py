"""What `dacbert probe` does: a study, with its report in a folder and its best scores in the terminal."""

import logging

from analysis.norms.options import Options
from analysis.norms.sentence_tables import warn_of_excluded
from base_dacbert.files.output_folder import OutputFolder

from .arguments import ProbeArguments
from .report import best_table, write_report
from .study import ProbeStudy, study_probes

logger = logging.getLogger(__name__)


def run_probe(args: ProbeArguments, options: Options) -> ProbeStudy:
    folder = OutputFolder(args.output_dir, "probe", args.overwrite_output_dir)
    folder.check(args.treebank)
    study = study_probes(args, options)
    write_report(study, folder)
    for name, description in study.splits.items():
        logger.info(f"\n{name}, {description}:\n{best_table(study, name).to_string()}")
    for warning in study.warnings:
        logger.warning(warning)
    warn_of_excluded(study.excluded, folder.path)
    logger.info(f"The report is in {folder.path / 'report.html'}")
    return study
