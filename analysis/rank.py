"""`dacbert rank`: from its flags to the annotators' batches and the review."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd
from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError, counted
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.launcher import place
from base_dacbert.settings import not_at_default, warn_of_unused
from inference_dacbert.parser import Parser
from modeling_dacbert.parsing_dacbert import is_finetuned
from preprocessing.tables import write_spreadsheet
from preprocessing.treebanks.conllu import sentence_of
from preprocessing.treebanks.reader import Treebank
from tasks_dacbert.task import Example

from .annotation import NO_TREES, Ranking, check_split
from .measuring import Measurer
from .ranker import DEFAULT_MODEL, Ranker, fit_ranker, rank
from .review import DOUBTS, Reviewer, checked_in
from .trees import ANY_LANGUAGE, METRICS, Options, warn_of_excluded, with_mean_row

logger = logging.getLogger(__name__)

REVIEW_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"  # a quarter of the default's work to train


@dataclass
class RankArguments:
    output_dir: str = HfArg(help="For the fit, the ranking and the batches.")
    fit_on: list[str] = HfArg(default_factory=list, help="Gold treebanks: files, folders or UD names.")
    ranker: str | None = HfArg(default=None, help="An earlier fit: its ranker.json, or its output folder.")
    input_file: list[str] = HfArg(default_factory=list, help="Plain text or CoNLL-U to rank, parsed or not.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    model_name_or_path: str | None = HfArg(
        default=None, help=f"By default that of --ranker, or {DEFAULT_MODEL}, or for --review {REVIEW_MODEL}."
    )
    layer: int | None = HfArg(default=None, help="The layer to fit on; by default two thirds of the way up.")
    metric: Literal["mdd", "mhd", "confidence"] | None = HfArg(
        default=None, help="What to order by. By default a parser's confidence if there is one, and else mhd."
    )
    output_format: Literal["tsv", "conllu"] | None = HfArg(
        default=None, help="Of the batches. By default conllu if a fine-tuned --parser fills them in, and else tsv."
    )
    experts: int = HfArg(default=1, help="Batches of the harder sentences.")
    novices: int = HfArg(default=1, help="Batches of the easier sentences.")
    expert_share: float | None = HfArg(default=None, help="Their share of the words. By default all are equal.")
    review: bool = HfArg(default=False, help="Also list the words whose annotation looks wrong. It needs no --fit_on.")
    num_train_epochs: float | None = HfArg(
        default=None, help="Of the review's parsers. By default it follows the size."
    )

    def __post_init__(self) -> None:
        if self.fit_on and self.ranker:
            raise InputError("give either --fit_on with gold trees, or --ranker with an earlier fit")
        if (self.review or not self.fit_on) and not self.input_file:
            raise InputError("give the sentences to rank with --input_file, or gold trees with --fit_on")
        if self.ranker and self.layer is not None:
            raise InputError("--layer is chosen in the fit, and has no effect with --ranker")
        check_split(self.experts, self.novices, self.expert_share)


def run_rank(args: RankArguments, options: Options) -> None:
    if not (args.fit_on or args.ranker or args.review or options.parser):
        raise InputError("give either --fit_on with gold trees, --ranker with an earlier fit, or a --parser")
    if not args.input_file:
        warn_of_unused(not_at_default(args), "metric|expert.*|novices|output_format", "without --input_file")
    folder = OutputFolder(args.output_dir, "rank", args.overwrite_output_dir)
    if (checked := checked_in(folder.path)) and folder.changed_file():
        folder.withdraw(folder.path / DOUBTS)  # which keeps the marks for every later run
    folder.check([*args.fit_on, *args.input_file])
    # Bad input is refused before the long work.
    inputs = options.reader(ANY_LANGUAGE).read(args.input_file, needs_trees=False) if args.input_file else []
    has_parser = bool(options.parser and is_finetuned(options.parser))
    if has_parser and not args.review:
        inputs = [_with_trees(treebank, options) for treebank in inputs]
    parsed = [
        replace(part, sentences=trees) for part in inputs if (trees := [s for s in part.sentences if s.is_parsed])
    ]
    if not parsed and (args.review or not (args.fit_on or args.ranker)):
        raise InputError(NO_TREES if args.review else f"--parser {options.parser} gives no trees. Add --fit_on")

    ranker, model = Ranker.load(args.ranker) if args.ranker else None, args.model_name_or_path
    if args.fit_on or (args.review and not (ranker or has_parser)):
        measurer = Measurer.open(model or (REVIEW_MODEL if args.review else DEFAULT_MODEL), options)
        gold = options.reader().read(args.fit_on, needs_trees=True) if args.fit_on else parsed
        ranker = fit_ranker(gold, measurer, args.layer, args.review)
        logger.info(_describe_fit(ranker))
    model = model or (ranker.model if ranker else None)
    reviewer = Reviewer(model, options, args.num_train_epochs, checked) if args.review else None
    ranking = rank(inputs, ranker, args.metric, model, options, reviewer) if inputs else None
    if place().number > 0:
        return

    parts = [part for part in (ranker, ranking) if part]
    excluded = pd.concat([part.excluded for part in parts]).drop_duplicates()
    warnings = list(dict.fromkeys(warning for part in parts for warning in part.warnings))
    notes = {"convention": ranker.convention if ranker else options.rule.name, "metric": ranking and ranking.metric}
    with folder.writing(**notes, warnings=warnings) as scratch:
        write_spreadsheet(excluded.assign(convention=notes["convention"]), scratch / "excluded.csv")
        if ranker:
            ranker.save(scratch)
            write_spreadsheet(
                ranker.cross_validation.assign(convention=ranker.convention), scratch / "cross_validation.csv"
            )
        if ranking:
            _write_ranking(ranking, scratch, args, args.output_format or ("conllu" if has_parser else "tsv"))
    warn_of_excluded(excluded, folder.path)
    logger.info(f"The {'ranking' if ranking else 'ranker'} is in {folder.path}")
    if ranking and ranking.doubts is not None:
        logger.info(f"The most doubtful words are drawn in {folder.path / 'review.html'}")


def _with_trees(treebank: Treebank, options: Options) -> Treebank:
    """Plain text got them as it was read. CoNLL-U without trees keeps its words."""
    if not (bare := [Example("", {}, (), sentence=one) for one in treebank.sentences if not one.is_parsed]):
        return treebank
    answers = Parser(str(options.parser), use_cpu=options.use_cpu).predictor.answer(bare)
    sentences = [
        one
        if one.is_parsed
        else replace(sentence_of(next(answers)[1]["predicted_conllu"], one.where), sent_id=one.sent_id)
        for one in treebank.sentences
    ]
    return replace(treebank, sentences=sentences)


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
        ranking.write(ranking.doubts, folder / DOUBTS)
        ranking.write_review_page(folder / "review.html")
        ranking.write_suggested(folder / "suggested.conllu")
    for name, rows in batches.items():
        ranking.write(rows, folder / f"{name}.{output_format}")
        logger.info(f"{name}: {counted(len(rows), 'sentence')}, {counted(rows['n_words'].sum(), 'word')}")
    ranking.write_broken(folder / "broken.conllu")
