"""`dacbert rank`: fit a predictor of tree complexity on gold trees, save it, and rank other text with it.

It reads a sentence's length, and ridge probes for each word's distance and depth. A probe is linear, so its mean over a
sentence's words is the probe applied to their mean vector.
"""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import linalg
from transformers.hf_argparser import HfArg

from base_dacbert.devices import own_device
from base_dacbert.errors import InputError, counted
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import Record
from base_dacbert.launcher import place
from base_dacbert.settings import from_flags, not_at_default, warn_of_unused
from preprocessing.tables import write_spreadsheet
from preprocessing.treebanks.reader import Places, Treebank

from .annotation import MIN_GOLD, NO_TREES, Ranking, check_split, find_doubts, gold_sample, readable_trees
from .measuring import Measurer
from .norm_study import pearson
from .probing import Words
from .states import FOLDS, Measurement, Request, fold_numbers
from .trees import (
    ANY_LANGUAGE,
    CONVENTIONS,
    METRICS,
    ConventionName,
    Options,
    circularity_warning,
    excluded_rows,
    excluded_table,
    left_out_rows,
    measure_trees,
    warn_of_excluded,
    with_mean_row,
)

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "google-bert/bert-base-multilingual-cased"
# On standardised vectors, the penalty is this many words' worth for each dimension. Results change little from 1 to 10.
PENALTY = 3.0

PathLike = str | os.PathLike[str]
ByMetric = tuple[float, float]  # for MDD, and for MHD


@dataclass
class RankArguments:
    output_dir: str = HfArg(help="For the fit, the ranking and the batches.")
    fit_on: list[str] = HfArg(default_factory=list, help="Gold treebanks: files, folders or UD names.")
    ranker: str | None = HfArg(default=None, help="An earlier fit: its ranker.json, or its output folder.")
    input_file: list[str] = HfArg(default_factory=list, help="Plain text or CoNLL-U to rank, parsed or not.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    model_name_or_path: str | None = HfArg(default=None, help=f"By default {DEFAULT_MODEL}, or that of --ranker.")
    layer: int | None = HfArg(default=None, help="The layer to fit on; by default two thirds of the way up.")
    metric: Literal["mdd", "mhd"] = HfArg(default="mhd", help="The metric of the trees to order the sentences by.")
    output_format: Literal["tsv", "conllu"] = HfArg(default="tsv", help="The format of the batches.")
    experts: int = HfArg(default=1, help="Batches of the harder sentences.")
    novices: int = HfArg(default=1, help="Batches of the easier sentences.")
    expert_share: float | None = HfArg(default=None, help="Their share of the words. By default all are equal.")
    review: bool = HfArg(default=False, help="Also list the words whose heads look wrong. It needs no --fit_on.")

    def __post_init__(self) -> None:
        if (self.fit_on and self.ranker) or not (self.fit_on or self.ranker or self.review):
            raise InputError("give either --fit_on with gold trees, or --ranker with an earlier fit")
        if (self.ranker or self.review) and not self.input_file:
            raise InputError("give the sentences to rank with --input_file")
        if self.ranker and self.layer is not None:
            raise InputError("--layer is chosen in the fit, and has no effect with --ranker")
        check_split(self.experts, self.novices, self.expert_share)


def run_rank(args: RankArguments, options: Options) -> None:
    if not args.input_file:
        warn_of_unused(not_at_default(args), "metric|expert.*|novices|output_format", "without --input_file")
    folder, model = OutputFolder(args.output_dir, "rank", args.overwrite_output_dir), args.model_name_or_path
    folder.check([*args.fit_on, *args.input_file])
    # Bad input is refused before the long work.
    inputs = options.reader(ANY_LANGUAGE).read(args.input_file, needs_trees=False) if args.input_file else []
    parsed = [
        replace(part, sentences=trees) for part in inputs if (trees := [s for s in part.sentences if s.is_parsed])
    ]
    if args.review and not parsed:
        raise InputError(NO_TREES)
    if args.ranker:
        ranker = Ranker.load(args.ranker)
    else:
        measurer = Measurer.open(model or DEFAULT_MODEL, options)
        gold = options.reader().read(args.fit_on, needs_trees=True) if args.fit_on else parsed
        ranker = _fit(gold, measurer, args.layer, args.review)
        ranker = ranker if args.fit_on else replace(ranker, gold=None)  # the input's own trees are reviewed by folds
        logger.info(_describe_fit(ranker))
    ranking = _rank(ranker, inputs, args.metric, model, args.review, options) if inputs else None
    if place().number > 0:
        return

    excluded = pd.concat([ranker.excluded, ranking.excluded if ranking else None]).drop_duplicates()
    warnings = list(dict.fromkeys(ranker.warnings + (ranking.warnings if ranking else [])))
    with folder.writing(convention=ranker.convention, metric=args.metric, warnings=warnings) as scratch:
        ranker.save(scratch)
        for name, table in {"cross_validation": ranker.cross_validation, "excluded": excluded}.items():
            write_spreadsheet(table.assign(convention=ranker.convention), scratch / f"{name}.csv")
        if ranking:
            _write_ranking(ranking, scratch, args)
    warn_of_excluded(excluded, folder.path)
    logger.info(f"The ranker{' and the ranking are' if ranking else ' is'} in {folder.path}")
    if ranking and ranking.doubts is not None:
        logger.info(f"The most doubtful heads are drawn in {folder.path / 'review.html'}")


def _describe_fit(ranker: "Ranker") -> str:
    scores = ranker.cross_validation.drop(columns="n").set_index(["metric", "treebank"])
    table = with_mean_row(pd.concat({metric.upper(): scores.loc[metric] for metric in METRICS}, axis="columns"))
    title = f"Correlation on held-out sentences (layer {ranker.layer}, convention {ranker.convention}):"
    return f"{title}\n{table.rename_axis(None).to_string(float_format='{:.3f}'.format, na_rep='n/a')}"


def _write_ranking(ranking: Ranking, folder: Path, args: RankArguments) -> None:
    batches = ranking.batches(args.experts, args.novices, args.expert_share)
    table = ranking.table.copy()
    table.insert(1, "batch", pd.concat(pd.Series(name, rows.index) for name, rows in batches.items()))
    for suffix in {"tsv", args.output_format}:  # CoNLL-U has no place for the figures
        ranking.write(table, folder / f"ranking.{suffix}")
        if args.review:
            ranking.write(ranking.review(), folder / f"review.{suffix}")
    if ranking.doubts is not None:
        ranking.write(ranking.doubts, folder / "doubts.tsv")
        ranking.write_review_page(folder / "review.html")
    for name, rows in batches.items():
        ranking.write(rows, folder / f"{name}.{args.output_format}")
        logger.info(f"{name}: {counted(len(rows), 'sentence')}, {counted(rows['n_words'].sum(), 'word')}")
    ranking.write_broken(folder / "broken.conllu")


class Predictor(BaseModel):
    """Linear in a sentence's log length and mean word vector."""

    intercept: ByMetric
    of_log_length: ByMetric
    of_vector: list[ByMetric]  # for each dimension

    def __call__(self, length: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.intercept + np.log(length)[:, None] * self.of_log_length + vectors @ self.of_vector


class RankerRecord(Record):
    """`ranker.json`: the fields of a `Ranker`."""

    model: str
    fingerprint: str
    layer: int
    convention: ConventionName
    as_written: bool
    cross_validation: list[dict[str, str | int | float | None]]
    predictor: Predictor
    by_length: tuple[ByMetric, ByMetric]


@dataclass(frozen=True, repr=False)
class Ranker:
    """
    Args:
        cross_validation: For each gold treebank and metric, the held-out correlation of this ranker and of baselines.
        excluded: The gold sentences that the fit left out. It is empty in a ranker that was loaded.
        gold: The gold sentences' words, after a fit with `review`. They are not saved.
        warnings: What a reader of the fit's figures must know. They are not saved.
    """

    model: str
    fingerprint: str
    layer: int
    convention: str
    as_written: bool
    predictor: Predictor
    by_length: np.ndarray  # intercepts, and slopes on log length, for a sentence that the model cannot read
    cross_validation: pd.DataFrame
    excluded: pd.DataFrame = field(default_factory=excluded_table)
    gold: Words | None = None
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Ranker({self.model!r}, layer={self.layer}, convention={self.convention!r})"

    @classmethod
    def fit(
        cls,
        treebank: Places,
        model_name_or_path: PathLike = DEFAULT_MODEL,
        *,
        layer: int | None = None,
        review: bool = False,
        **options: Any,
    ) -> "Ranker":
        """One fit on all the gold treebanks. `layer` is by default two thirds of the way up.

        With `review`, the ranker also keeps the gold trees, on which `rank` can then fit a head finder.
        """
        settings = from_flags(Options, options)
        measurer = Measurer.open(os.fspath(model_name_or_path), settings)
        return _fit(settings.reader().read(treebank, needs_trees=True), measurer, layer, review)

    def rank(
        self,
        input_file: Places,
        *,
        metric: str = "mhd",
        model_name_or_path: PathLike | None = None,
        review: bool = False,
        **options: Any,
    ) -> Ranking:
        """Order the sentences of plain text or CoNLL-U files. `model_name_or_path` is for a model that has moved.

        With `review`, also find the words whose heads are doubtful: by the gold trees if the fit kept them, and
        otherwise by folds of the input.
        """
        if metric.lower() not in METRICS:
            raise InputError(f"the metric must be {' or '.join(METRICS)}, not {metric!r}")
        settings = from_flags(Options, options)
        treebanks = settings.reader(ANY_LANGUAGE).read(input_file, needs_trees=False)
        return _rank(self, treebanks, metric.lower(), model_name_or_path, review, settings)

    def save(self, path: PathLike) -> None:
        """As one JSON file, which in a folder is `ranker.json`. It names the model, and does not hold it."""
        scores = self.cross_validation.astype(object).where(self.cross_validation.notna(), None).to_dict("records")
        RankerRecord.model_validate(vars(self) | {"cross_validation": scores}).write(_ranker_file(path))

    @classmethod
    def load(cls, path: PathLike) -> "Ranker":
        """From the file, or from the output folder that holds it as `ranker.json`."""
        file = _ranker_file(path)
        if not file.is_file():
            raise InputError(f"there is no ranker at {file}")
        record = RankerRecord.read(file)
        fields = dict(record)
        fields["cross_validation"] = pd.DataFrame(record.cross_validation).fillna(np.nan).infer_objects()
        fields["by_length"] = np.array(record.by_length)
        return cls(**fields)


def _rank(
    ranker: Ranker, treebanks: list[Treebank], metric: str, model: PathLike | None, review: bool, options: Options
) -> Ranking:
    if options.convention not in (None, ranker.convention) or (options.as_written and not ranker.as_written):
        raise InputError("--convention and --as_written are chosen in the fit, and this ranker has others")
    source = os.fspath(model or ranker.model)
    measurer = Measurer.open(source, replace(options, as_written=ranker.as_written))
    if measurer.encoder.fingerprint != ranker.fingerprint:
        if source != ranker.model or Path(source).is_dir():
            raise InputError(f"{source} is not the model that the ranker was fitted on. Name that one, or fit anew")
        logger.warning(f"{source} has a new commit on the Hub since the fit. If its weights changed, fit anew.")

    request = Request(vectors=True, words=review, vector_layer=ranker.layer)
    tables: list[pd.DataFrame] = []
    excluded, places, words, warnings = [], [], [], []
    for part in treebanks:
        measurement = measurer.measure(part.name, part.sentences, request)
        warnings += _warn_of(part, measurer)
        if review:
            kept, of_part = readable_trees(part, measurement)
            places += list(kept + sum(map(len, tables)))
            words.append(of_part)
        tables.append(_predict(ranker, part, measurement))
        excluded += excluded_rows(part) + left_out_rows(part.name, part.sentences, measurement.left_out, measurer.label)
    table = pd.concat(tables, ignore_index=True).sort_values(f"predicted_{metric}", ascending=False, kind="stable")
    table = table.drop(columns=[name for name in METRICS if table[name].isna().all()])
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    doubts = find_doubts(Words.join(words), ranker.gold, own_device(options.use_cpu)) if review else None
    if doubts is not None:
        doubts.index = np.array(places)[doubts.index]
        doubts = doubts.join(table[["treebank", "sent_id", "rank", "text"]])
    elif review:
        logger.warning(
            f"{treebanks[-1].sentences[-1].where}: a head finder cannot be fitted on {counted(len(places), 'tree')}, "
            f"so the review goes by whole sentences. Give {MIN_GOLD} of two words or more, or others with --fit_on."
        )
    table = table.assign(convention=ranker.convention)
    return Ranking(table, metric, excluded_table(excluded), treebanks, doubts, warnings)


def _predict(ranker: Ranker, treebank: Treebank, measurement: Measurement) -> pd.DataFrame:
    convention = CONVENTIONS[ranker.convention]
    trees, vectors = measure_trees(treebank, convention, may_be_empty=True), measurement.arrays["vectors"]
    if vectors.shape[1] != len(ranker.predictor.of_vector):
        raise InputError(f"the ranker was fitted on {ranker.model}, whose vectors have another size")
    length, is_read = trees["n_words"].to_numpy(), np.isfinite(vectors).all(axis=1)
    by_length = ranker.by_length[0] + np.log(length)[:, None] * ranker.by_length[1]
    least = (1, max(1, convention.root_depth))
    predicted = np.maximum(least, np.where(is_read[:, None], ranker.predictor(length, vectors), by_length))
    return trees.assign(
        **{f"predicted_{name}": column for name, column in zip(METRICS, predicted.T, strict=True)},
        predicted_from=np.where(is_read, "model", "length"),
        text=[sentence.text for sentence in treebank.sentences],
    )


def _fit(treebanks: list[Treebank], measurer: Measurer, layer: int | None, review: bool) -> Ranker:
    source, convention = measurer.encoder.name, measurer.options.rule
    request = Request(vectors=True, probe=True, words=review, vector_layer=layer)
    gold, vectors, words, excluded, warnings, sums = [], [], [], [], [], np.zeros(())
    for part in treebanks:
        trees = measure_trees(part, convention)
        trees["fold"] = fold_numbers(trees["n_words"].tolist())
        measurement = measurer.measure(part.name, part.sentences, request)
        warnings += _warn_of(part, measurer)
        excluded += excluded_rows(part, trees)
        excluded += left_out_rows(part.name, part.sentences, measurement.left_out, measurer.label)
        trees = trees.assign(mean_norm=measurement.arrays["mean"][:, -1]).dropna()
        gold.append(trees)
        vectors.append(measurement.arrays["vectors"][trees.index])
        sums = sums + measurement.arrays["probe_sums"]
        if review:
            words.append(gold_sample(readable_trees(part, measurement)[1]))
    if measurer.reads_parse:
        warnings.append(circularity_warning(source))
        logger.warning(warnings[-1])

    trees = pd.concat(gold, ignore_index=True)
    folds, length, metrics = (trees[columns].to_numpy() for columns in ("fold", "n_words", list(METRICS)))
    if len(trees) < MIN_GOLD or len(set(folds)) < FOLDS:
        raise InputError(
            f"{part.sentences[-1].where}: a fit takes {MIN_GOLD} gold sentences, and has only {len(trees)}"
        )
    fitter = Fitter(sums, folds, pd.factorize(trees["treebank"])[0], length, np.concatenate(vectors), metrics)
    return Ranker(
        str(Path(source).resolve()) if Path(source).is_dir() else source,
        measurer.encoder.fingerprint,
        request.layer_among(measurement.arrays["mean"].shape[1] - 1),
        convention.name,
        measurer.options.as_written,
        fitter.fit(),
        regress(np.log(length), metrics),
        _cross_validation(trees, fitter.held_out()),
        excluded_table(excluded),
        gold_sample(Words.join(words)) if review else None,
        warnings,
    )


def _warn_of(treebank: Treebank, measurer: Measurer) -> list[str]:
    warnings = [*filter(None, [treebank.warning]), *measurer.warnings_on(treebank.name, treebank.sentences)]
    for warning in warnings:
        logger.warning(warning)
    return warnings


def _ranker_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    return file / "ranker.json" if file.is_dir() else file


def _cross_validation(trees: pd.DataFrame, held_out: np.ndarray) -> pd.DataFrame:
    """A baseline is one number with nothing fitted but its sign, so it is scored by the size of its correlation."""
    rows = []
    for name, part in trees.groupby("treebank", sort=False):
        length = part["n_words"].to_numpy()
        baselines = {"length": length, "log_length": np.log(length), "mean_norm": part["mean_norm"].to_numpy()}
        for metric, predicted in zip(METRICS, held_out[part.index].T, strict=True):
            truth = part[metric].to_numpy()
            row = {"treebank": name, "metric": metric, "n": len(part), "ranker": pearson(predicted, truth)}
            rows.append(row | {baseline: abs(pearson(values, truth)) for baseline, values in baselines.items()})
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class Fitter:
    """
    Args:
        sums: For each fold, the Gram matrix of its words' `[vector, 1, distance, depth]`.
        folds, treebanks, length, vectors, metrics: One row for each sentence.
    """

    sums: np.ndarray
    folds: np.ndarray
    treebanks: np.ndarray
    length: np.ndarray
    vectors: np.ndarray
    metrics: np.ndarray
    _probes: dict[frozenset[int], np.ndarray] = field(default_factory=dict)

    def fit(self, folds: Iterable[int] = range(FOLDS)) -> Predictor:
        """Probes do better on the words they were fitted to, so each fold's are taken from the other folds."""
        folds = frozenset(folds)
        probed = np.zeros((len(self.length), 2))
        for fold in folds:
            rows = self.folds == fold
            probe = self.probe(folds - {fold})
            probed[rows] = self.vectors[rows] @ probe[:-1] + probe[-1]
        rows = np.isin(self.folds, list(folds))
        table = np.column_stack([np.log(self.length), probed, self.metrics])[rows]
        overall = table.mean(axis=0)
        for treebank in np.unique(self.treebanks[rows]):  # differences between languages must not bend the slopes
            table[self.treebanks[rows] == treebank] += overall - table[self.treebanks[rows] == treebank].mean(axis=0)
        weights = regress(table[:, :-2], table[:, -2:])
        through_probe = self.probe(folds) @ weights[2:]
        intercept = weights[0] + through_probe[-1]
        return Predictor(intercept=intercept, of_log_length=weights[1], of_vector=through_probe[:-1].tolist())

    def held_out(self) -> np.ndarray:
        """Each sentence's prediction by a fit that never saw its fold."""
        predictions = np.zeros_like(self.metrics)
        for fold in range(FOLDS):
            rows = self.folds == fold
            predictions[rows] = self.fit(set(range(FOLDS)) - {fold})(self.length[rows], self.vectors[rows])
        return predictions

    def probe(self, folds: frozenset[int]) -> np.ndarray:
        """`(hidden + 1, 2)`: the weights for distance and depth, then their intercepts."""
        if folds not in self._probes:
            gram, size = self.sums[sorted(folds)].sum(axis=0), self.vectors.shape[1]
            count = gram[size, size]
            mean = gram[size] / count
            scatter = gram - count * np.outer(mean, mean)
            variance = np.maximum(scatter.diagonal()[:size] / count, 1e-12)
            penalised = scatter[:size, :size] + np.diag(PENALTY * size * variance)
            weights = linalg.cho_solve(linalg.cho_factor(penalised), scatter[:size, -2:])
            self._probes[folds] = np.vstack([weights, mean[-2:] - mean[:size] @ weights])
        return self._probes[folds]


def regress(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares. The first row of the result is the intercept."""
    return np.linalg.lstsq(np.column_stack([np.ones(len(features)), features]), targets)[0]
