"""What `dacbert rank` does: fit or load a ranker, rank with it, and write the batches into a folder."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd
from transformers.hf_argparser import HfArg

from analysis.norms.measurer import Measurer
from analysis.norms.options import ANY_LANGUAGE, Options
from analysis.norms.sentence_tables import warn_of_excluded
from analysis.norms.tables import with_mean_row
from analysis.norms.tree_metrics import METRICS
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.spreadsheets import write_spreadsheet
from base_dacbert.launcher import place

from .ranker import DEFAULT_MODEL, Ranker, fit_ranker
from .ranking import NO_TREES, Ranking, check_split

logger = logging.getLogger(__name__)


@dataclass
class RankArguments:
    output_dir: str = HfArg(help="For the fit, the ranking and the batches.")
    fit_on: list[str] = HfArg(default_factory=list, help="Gold treebanks: files, folders or UD names.")
    ranker: str | None = HfArg(default=None, help="An earlier fit: its ranker.json, or its output folder.")
    input_file: list[str] = HfArg(default_factory=list, help="Plain text or CoNLL-U to rank, parsed or not.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    model_name_or_path: str | None = HfArg(default=None, help=f"By default {DEFAULT_MODEL}, or that of --ranker.")
    layer: int | None = HfArg(default=None, help="The layer to fit on; by default two thirds of the way up.")
    experts: int = HfArg(default=1, help="Batches of the harder sentences.")
    novices: int = HfArg(default=1, help="Batches of the easier ones.")
    expert_share: float | None = HfArg(default=None, help="Of the words. By default all batches are equal.")
    review: bool = HfArg(default=False, help="Also list the words whose heads look wrong. It needs no --fit_on.")

    def __post_init__(self) -> None:
        if (self.fit_on and self.ranker) or not (self.fit_on or self.ranker or self.review):
            raise InputError("give either --fit_on with gold trees, or --ranker with an earlier fit")
        if (self.ranker or self.review) and not self.input_file:
            raise InputError("give the sentences to rank with --input_file")
        if self.ranker and self.layer is not None:
            raise InputError("--layer is chosen in the fit, and has no effect with --ranker")
        check_split(self.experts, self.novices, self.expert_share)


def run_rank(args: RankArguments, options: Options, metric: str = "mhd", output_format: str = "tsv") -> None:
    folder, model = OutputFolder(args.output_dir, "rank", args.overwrite_output_dir), args.model_name_or_path
    folder.check([*args.fit_on, *args.input_file])
    if args.input_file and (args.fit_on or args.review):  # bad input is refused before the long work
        logging.disable(logging.WARNING)  # the reader speaks up when it reads again
        try:
            treebanks = options.reader(ANY_LANGUAGE).read(args.input_file, needs_trees=False)
        finally:
            logging.disable(logging.NOTSET)
        if args.review and not any(sentence.is_parsed for part in treebanks for sentence in part.sentences):
            raise InputError(NO_TREES)
    if args.ranker:
        ranker = Ranker.load(args.ranker)
    elif args.fit_on:
        ranker = Ranker.fit(
            args.fit_on, model or DEFAULT_MODEL, layer=args.layer, review=args.review, **asdict(options)
        )
    else:  # on the trees that the input came with, which are then reviewed by folds
        parts = [replace(part, sentences=[s for s in part.sentences if s.is_parsed]) for part in treebanks]
        measurer = Measurer.open(model or DEFAULT_MODEL, options)
        ranker = replace(fit_ranker([part for part in parts if part.sentences], measurer, args.layer, True), gold=None)
    if not args.ranker:
        logger.info(_describe_fit(ranker))
    ranking, excluded = None, ranker.excluded
    if args.input_file:
        ranking = ranker.rank(
            args.input_file, metric=metric, model_name_or_path=model, review=args.review, **asdict(options)
        )
        excluded = pd.concat([excluded, ranking.excluded])
    if place().number > 0:
        return

    excluded = excluded.drop_duplicates()
    warnings = list(dict.fromkeys(ranker.warnings + (ranking.warnings if ranking else [])))
    with folder.writing(convention=ranker.convention, metric=metric, warnings=warnings) as scratch:
        ranker.save(scratch)
        for name, table in {"cross_validation": ranker.cross_validation, "excluded": excluded}.items():
            write_spreadsheet(table.assign(convention=ranker.convention), scratch / f"{name}.csv")
        if ranking:
            _write_ranking(ranking, scratch, args, output_format)
    warn_of_excluded(excluded, folder.path)
    logger.info(f"The ranker{' and the ranking are' if ranking else ' is'} in {folder.path}")
    if ranking and ranking.doubts is not None:
        logger.info(f"The most doubtful heads are drawn in {folder.path / 'review.html'}")


def _describe_fit(ranker: Ranker) -> str:
    scores = ranker.cross_validation.drop(columns="n").set_index(["metric", "treebank"])
    table = with_mean_row(pd.concat({metric.upper(): scores.loc[metric] for metric in METRICS}, axis="columns"))
    title = f"Correlation on held-out sentences (layer {ranker.layer}, convention {ranker.convention}):"
    return f"{title}\n{table.rename_axis(None).to_string(float_format='{:.3f}'.format, na_rep='n/a')}"


def _write_ranking(ranking: Ranking, folder: Path, args: RankArguments, output_format: str) -> None:
    batches = ranking.batches(args.experts, args.novices, args.expert_share)
    table = ranking.table.copy()
    table.insert(1, "batch", pd.concat(pd.Series(name, rows.index) for name, rows in batches.items()))
    for suffix in {"tsv", output_format}:  # CoNLL-U has no place for the figures
        ranking.write(table, folder / f"ranking.{suffix}")
        if args.review:
            ranking.write(ranking.review(), folder / f"review.{suffix}")
    if ranking.doubts is not None:
        ranking.write(ranking.doubts, folder / "doubts.tsv")
        ranking.write_review_page(folder / "review.html")
    for name, rows in batches.items():
        ranking.write(rows, folder / f"{name}.{output_format}")
        logger.info(f"{name}: {len(rows):,} sentences, {rows['n_words'].sum():,} words")
    ranking.write_broken(folder / "broken.conllu")
