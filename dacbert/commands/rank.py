"""Fit a predictor of tree complexity on gold trees, and use it to order sentences and split them among annotators."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from analysis.norms.options import ANY_LANGUAGE, Options
from analysis.norms.tree_metrics import METRICS
from analysis.ranking.ranker import DEFAULT_MODEL, Ranker
from analysis.ranking.ranking import NO_TREES, Ranking, check_split
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import check_folder, writing_into
from base_dacbert.files.spreadsheets import write_spreadsheet
from base_dacbert.flags.checks import warn_of_unused
from dacbert.console import is_first_process, report_excluded
from dacbert.flags import FlagParser, flag_names

logger = logging.getLogger(__name__)

RECORD_NAME = "rank.json"


def run(argv: Sequence[str]) -> None:
    options, args = _parse(argv)
    folder, model = args.output_dir.expanduser(), args.model_name_or_path
    check_folder(folder, RECORD_NAME, args.overwrite_output_dir, [*args.fit_on, *args.input_file])
    if args.input_file and (args.fit_on or args.review):  # bad input is refused before the long work
        logging.disable(logging.WARNING)  # the reader speaks up when it reads again
        try:
            treebanks = options.reader(ANY_LANGUAGE).read(args.input_file, needs_trees=False)
        finally:
            logging.disable(logging.NOTSET)
        if args.review and not any(sentence.is_parsed for part in treebanks for sentence in part.sentences):
            raise InputError(NO_TREES)
    if args.fit_on:
        ranker = Ranker.fit(args.fit_on, model or DEFAULT_MODEL, layer=args.layer, **asdict(options))
        logger.info(_describe_fit(ranker))
    else:
        ranker = Ranker.load(args.ranker)
    ranking = None
    if args.input_file:
        ranking = ranker.rank(args.input_file, metric=args.metric, model_name_or_path=model, **asdict(options))
    if not is_first_process():
        return

    excluded = pd.concat([ranker.excluded, *([ranking.excluded] if ranking else [])]).drop_duplicates()
    record = {"convention": ranker.convention, "metric": args.metric}
    with writing_into(folder, RECORD_NAME, record, args.overwrite_output_dir) as scratch:
        ranker.save(scratch)
        for name, table in {"cross_validation": ranker.cross_validation, "excluded": excluded}.items():
            write_spreadsheet(table.assign(convention=ranker.convention), scratch / f"{name}.csv")
        if ranking:
            _write_ranking(ranking, scratch, args)
    report_excluded(excluded, folder)
    logger.info(f"The ranker{' and the ranking are' if ranking else ' is'} in {folder}")


def _parse(argv: Sequence[str]) -> tuple[Options, Namespace]:
    parser = FlagParser("rank", __doc__, [Options])
    parser.add_argument("--fit_on", nargs="+", default=[], help="Gold treebanks: files, folders or UD names.")
    parser.add_argument("--ranker", help="An earlier fit: its ranker.json, or its output folder.")
    parser.add_argument("--input_file", nargs="+", default=[], help="Plain text or CoNLL-U to rank, parsed or not.")
    parser.add_argument("--output_dir", type=Path, required=True, help="For the fit, the ranking and the batches.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Also replace files that were changed.")
    parser.add_argument("--model_name_or_path", help=f"By default {DEFAULT_MODEL}, or the one that --ranker names.")
    parser.add_argument("--layer", type=int, help="The layer to fit on; by default two thirds of the way up.")
    parser.add_argument("--metric", type=str.lower, choices=METRICS, default="mhd", help="What to order by.")
    parser.add_argument("--experts", type=int, default=1, help="Batches of the harder sentences.")
    parser.add_argument("--novices", type=int, default=1, help="Batches of the easier ones.")
    parser.add_argument("--expert_share", type=float, help="Of the words. By default all batches are equal.")
    parser.add_argument("--review", action="store_true", help="Also list the trees furthest from the prediction.")
    parser.add_argument("--output_format", type=str.lower, choices=["tsv", "conllu"], default="tsv", help="Of batches.")
    options, args = parser.parse(argv)
    if bool(args.fit_on) == bool(args.ranker):
        raise InputError("give either --fit_on with gold trees, or --ranker with an earlier fit")
    if (args.ranker or args.review) and not args.input_file:
        raise InputError("give the sentences to rank with --input_file")
    if args.ranker and args.layer is not None:
        raise InputError("--layer is chosen in the fit, and has no effect with --ranker")
    if not args.input_file:
        warn_of_unused(flag_names(argv), "metric|experts|novices|expert_share|output_format", "without --input_file")
    check_split(args.experts, args.novices, args.expert_share)
    return options, args


def _describe_fit(ranker: Ranker) -> str:
    scores = ranker.cross_validation.drop(columns="n").set_index(["metric", "treebank"])
    parts = {metric.upper(): scores.loc[metric] for metric in METRICS}
    table = pd.concat(parts, axis="columns").rename_axis(None)
    if len(table) > 1:
        table = pd.concat([table, table.mean().to_frame("mean").T])
    title = f"Correlation on held-out sentences (layer {ranker.layer}, convention {ranker.convention}):"
    return f"{title}\n{table.to_string(float_format='{:.3f}'.format, na_rep='n/a')}"


def _write_ranking(ranking: Ranking, folder: Path, args: Namespace) -> None:
    batches = ranking.batches(args.experts, args.novices, args.expert_share)
    table = ranking.table.copy()
    table.insert(1, "batch", pd.concat(pd.Series(name, rows.index) for name, rows in batches.items()))
    for name, rows in ({"ranking": table} | ({"review": ranking.review()} if args.review else {})).items():
        for suffix in {"tsv", args.output_format}:  # CoNLL-U has no place for the figures
            ranking.write(rows, folder / f"{name}.{suffix}")
    for name, rows in batches.items():
        ranking.write(rows, folder / f"{name}.{args.output_format}")
        logger.info(f"{name}: {len(rows):,} sentences, {rows['n_words'].sum():,} words")
    ranking.write_broken(folder / "broken.conllu")
