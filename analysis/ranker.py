"""Fit a predictor of tree complexity on gold trees, save it, and rank other text with it.

It reads a sentence's length, and ridge probes for each word's distance and depth. A probe is linear, so its mean over a
sentence's words is the probe applied to their mean vector.
"""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import linalg

from base_dacbert.errors import InputError, counted
from base_dacbert.files.storage import Record
from base_dacbert.settings import from_flags
from preprocessing.treebanks.conllu import Sentence
from preprocessing.treebanks.reader import Places, Treebank
from tasks_dacbert.parse import HEAD_PROBABILITY

from .annotation import Ranking
from .measuring import Measurer
from .norm_study import pearson
from .review import MIN_GOLD, Reviewer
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
)

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "google-bert/bert-base-multilingual-uncased"
# On standardised vectors, the penalty is this many words' worth for each dimension. Results change little from 1 to 10.
PENALTY = 3.0
CONFIDENCE = "confidence"

PathLike = str | os.PathLike[str]
ByMetric = tuple[float, float]  # for MDD, and for MHD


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
        gold: The gold sentences, after a fit with `review`. They are not saved.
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
    gold: Sequence[Sentence] = ()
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

        With `review`, the ranker also keeps the gold trees, on which `rank` can then train a parser.
        """
        settings = from_flags(Options, options)
        measurer = Measurer.open(os.fspath(model_name_or_path), settings)
        return fit_ranker(settings.reader().read(treebank, needs_trees=True), measurer, layer, review)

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

        With `review`, also find the words whose annotation is doubtful: by the gold trees if the fit kept them, and
        otherwise by folds of the input.
        """
        if metric.lower() not in METRICS:
            raise InputError(f"the metric must be {' or '.join(METRICS)}, not {metric!r}")
        settings = from_flags(Options, options)
        treebanks = settings.reader(ANY_LANGUAGE).read(input_file, needs_trees=False)
        source = os.fspath(model_name_or_path or self.model)
        return rank(treebanks, self, metric.lower(), source, settings, Reviewer(source, settings) if review else None)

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


def rank(
    treebanks: list[Treebank],
    ranker: Ranker | None,
    metric: str | None,
    model: str | None,
    options: Options,
    reviewer: Reviewer | None,
) -> Ranking:
    """Without a ranker, the sentences have trees. Without a metric, they go by confidence if all have one."""
    measurer = _measurer_of(ranker, model or ranker.model, options) if ranker else None
    convention, tables, excluded, warnings = CONVENTIONS[ranker.convention] if ranker else options.rule, [], [], []
    for part in treebanks:
        tables.append(measure_trees(part, convention, may_be_empty=True))
        excluded += excluded_rows(part)
        if ranker and measurer:
            measurement = measurer.measure(part.name, part.sentences, Request(vectors=True, vector_layer=ranker.layer))
            warnings += _warn_of(part, measurer)
            tables[-1] = _predict(ranker, tables[-1], measurement)
            excluded += left_out_rows(part.name, part.sentences, measurement.left_out, measurer.label)
    sentences = [sentence for part in treebanks for sentence in part.sentences]
    table = pd.concat(tables, ignore_index=True)
    table = table.assign(confidence=list(map(_confidence, sentences)), text=[sentence.text for sentence in sentences])
    is_rated = table["confidence"].notna()
    if (metric := metric or (CONFIDENCE if is_rated.all() else "mhd")) == CONFIDENCE and not is_rated.all():
        raise InputError(f"{sentences[is_rated.argmin()].where} has no {HEAD_PROBABILITY}. See --parser and --metric")
    key = f"predicted_{metric}" if ranker and metric != CONFIDENCE else metric
    table = table.sort_values(key, ascending=metric == CONFIDENCE, kind="stable")
    table = table.drop(columns=[name for name in (*METRICS, CONFIDENCE) if table[name].isna().all()])
    table.insert(0, "rank", np.arange(1, len(table) + 1))

    doubts, trees = None, {place: sentence for place, sentence in enumerate(sentences) if sentence.is_parsed}
    if reviewer and len(trees) < len(sentences):
        logger.warning(f"The review skips {counted(len(sentences) - len(trees), 'sentence')} without a tree.")
    if reviewer and (doubts := reviewer.doubts(trees, ranker.gold if ranker else ())) is not None:
        doubts = doubts.join(table[["treebank", "sent_id", "rank", "text"]])
    elif reviewer:
        logger.warning(
            f"{sentences[-1].where}: a parser cannot be trained on {counted(len(trees), 'tree')}, so the review "
            f"goes by whole sentences. Give {MIN_GOLD} of two words or more, others with --fit_on, or a --parser."
        )
    return Ranking(
        table.assign(convention=convention.name), metric, excluded_table(excluded), treebanks, doubts, warnings
    )


def _measurer_of(ranker: Ranker, source: str, options: Options) -> Measurer:
    if options.convention not in (None, ranker.convention) or (options.as_written and not ranker.as_written):
        raise InputError("--convention and --as_written are chosen in the fit, and this ranker has others")
    measurer = Measurer.open(source, replace(options, as_written=ranker.as_written))
    if measurer.encoder.fingerprint != ranker.fingerprint:
        if source != ranker.model or Path(source).is_dir():
            raise InputError(f"{source} is not the model that the ranker was fitted on. Name that one, or fit anew")
        logger.warning(f"{source} has a new commit on the Hub since the fit. If its weights changed, fit anew.")
    return measurer


def _confidence(sentence: Sentence) -> float:
    """The share of its heads that the parser expects to be right."""
    found = re.findall(rf"[\t|]{HEAD_PROBABILITY}=([01](?:\.\d+)?)", sentence.block)
    return fmean(map(float, found)) if found else np.nan


def _predict(ranker: Ranker, trees: pd.DataFrame, measurement: Measurement) -> pd.DataFrame:
    convention, vectors = CONVENTIONS[ranker.convention], measurement.arrays["vectors"]
    if vectors.shape[1] != len(ranker.predictor.of_vector):
        raise InputError(f"the ranker was fitted on {ranker.model}, whose vectors have another size")
    length, is_read = trees["n_words"].to_numpy(), np.isfinite(vectors).all(axis=1)
    by_length = ranker.by_length[0] + np.log(length)[:, None] * ranker.by_length[1]
    least = (1, max(1, convention.root_depth))
    predicted = np.maximum(least, np.where(is_read[:, None], ranker.predictor(length, vectors), by_length))
    return trees.assign(
        **{f"predicted_{name}": column for name, column in zip(METRICS, predicted.T, strict=True)},
        predicted_from=np.where(is_read, "model", "length"),
    )


def fit_ranker(treebanks: list[Treebank], measurer: Measurer, layer: int | None, review: bool) -> Ranker:
    source, convention = measurer.encoder.name, measurer.options.rule
    request = Request(vectors=True, probe=True, vector_layer=layer)
    gold, vectors, excluded, warnings, sums = [], [], [], [], np.zeros(())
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
        [sentence for part in treebanks for sentence in part.sentences if review],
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
