"""Train the arms of a YAML file with the same data, vocabulary and budget, evaluate each, and report the differences.
Run the same command again, or on other machines, to go on."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from filelock import FileLock

from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import check_folder
from base_dacbert.launcher import place
from dacbert.comparison.differences import on_same_hardware, tables
from dacbert.comparison.plan import Plan
from dacbert.comparison.report import RECORD_NAME, write_report
from dacbert.comparison.runs import Comparison
from dacbert.flags import FlagParser

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("compare", __doc__, [])
    parser.usage = "%(prog)s FILE.yaml --output_dir FOLDER"
    parser.add_argument("file", type=Path, help="The arms, and the flags that they share.")
    parser.add_argument("--output_dir", type=Path, required=True, help="For the runs, their results and the report.")
    parser.add_argument("--arms", nargs="+", default=[], help="Run only these.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[], help="Run only these.")
    parser.add_argument("--report_only", action="store_true", help="Train nothing.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Also replace a report that was changed.")
    (args,) = parser.parse(argv)
    if place().processes > 1:
        raise InputError("an arm takes one process. Start the command once for each GPU, without a launcher")
    plan, folder = Plan.read(args.file.expanduser()), args.output_dir.expanduser()
    for flag, known in (("arms", list(plan.arms)), ("seeds", plan.seeds)):
        if unknown := set(getattr(args, flag)) - set(known):
            raise InputError(f"--{flag} {unknown.pop()} is not in {args.file}, which has {', '.join(map(str, known))}")

    with FileLock(folder / ".locks" / ".report"):
        check_folder(folder, RECORD_NAME, args.overwrite_output_dir)
    comparison, everything = Comparison(plan, folder), list(product(plan.arms, plan.seeds))
    missing = [job for job in everything if not comparison.result(*job)]
    jobs = [
        (arm, seed) for seed in args.seeds or plan.seeds for arm in args.arms or plan.arms if (arm, seed) in missing
    ]
    if jobs and not args.report_only:
        comparison.check(list(dict.fromkeys(arm for arm, _ in jobs)))
        for job in jobs:
            comparison.complete(*job)

    with FileLock(folder / ".locks" / ".report"):
        found = {job: comparison.result(*job) for job in everything}
        results, baseline = list(filter(None, found.values())), next(iter(plan.arms))
        if not results:
            raise InputError(f"{folder} holds no result yet")
        if len({result["data_fingerprint"] for result in results}) > 1:
            raise InputError(
                f"the results in {folder} come from different text or vocabularies, and cannot be compared"
            )
        if len({result["chunker_weights"] for result in results} - {None}) > 1:
            raise InputError(f"the results in {folder} come from different chunkers. Give each machine a copy of one")
        if not on_same_hardware([result for result in results if result["is_timed"]]):
            raise InputError(f"the results in {folder} had a budget in time on different hardware, which is not fair")
        pending = [f"{arm}-{seed}" for (arm, seed), result in found.items() if not result]
        write_report(results, baseline, pending, folder, args.overwrite_output_dir)
    scores, gaps = tables(results, baseline)
    logger.info(f"\n{scores.to_string()}")
    if len(gaps):
        logger.info(f"\nDifference from {baseline}, with its 95% interval over seeds:\n{gaps.to_string()}")
    logger.info(f"\n{len(results)} of {len(everything)} runs are done. The report is in {folder / 'report.html'}")
