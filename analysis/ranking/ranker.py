"""A fitted predictor of tree complexity: fit it on gold trees, save it, and rank other text with it."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import processes
from analysis.norms.measurement import FOLDS, Measurement, Request, fold_numbers
from analysis.norms.measurer import Measurer
from analysis.norms.options import ANY_LANGUAGE, Options
from analysis.norms.sentence_tables import circularity_warning, excluded_rows, excluded_table, measure_trees
from analysis.norms.statistics import pearson
from analysis.norms.tree_metrics import METRICS, find_convention
from analysis.probes.words import Words
from base_dacbert.errors import InputError
from base_dacbert.files.records import Record
from preprocessing.treebanks.reader import Places, Treebank

from .doubts import MIN_GOLD, find_doubts, gold_sample, readable_trees
from .ranking import Ranking
from .ridge import ByMetric, Fitter, Predictor, regress

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "google-bert/bert-base-multilingual-uncased"

PathLike = str | os.PathLike[str]


class RankerRecord(Record):
    """`ranker.json`: the fields of a `Ranker`."""

    model: str
    fingerprint: str
    layer: int
    convention: str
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
        settings = Options(**options)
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

        With `review`, also find the words whose heads are doubtful: by the gold trees if the fit kept them, and
        otherwise by folds of the input.
        """
        if metric.lower() not in METRICS:
            raise InputError(f"the metric must be {' or '.join(METRICS)}, not {metric!r}")
        settings, convention = Options(**options), find_convention(self.convention)
        has_other_convention = find_convention(settings.convention or self.convention) != convention
        if has_other_convention or (settings.as_written and not self.as_written):
            raise InputError("--convention and --as_written are chosen in the fit, and this ranker has others")
        settings.as_written, source = self.as_written, os.fspath(model_name_or_path or self.model)
        measurer = Measurer.open(source, settings)
        if measurer.fingerprint != self.fingerprint and (source != self.model or Path(source).is_dir()):
            raise InputError(f"{source} is not the model that the ranker was fitted on. Name that one, or fit anew")
        if measurer.fingerprint != self.fingerprint:
            logger.warning(f"{source} has a new commit on the Hub since the fit. If its weights changed, fit anew.")

        treebanks = settings.reader(ANY_LANGUAGE).read(input_file, needs_trees=False)
        request = Request(vectors=True, words=review, vector_layer=self.layer)
        tables: list[pd.DataFrame] = []
        excluded, places, words, warnings = [], [], [], []
        for part in treebanks:
            measurement = measurer.measure(part.name, part.sentences, request)
            warnings += _warn_of(part, measurer)
            if review:
                kept, of_part = readable_trees(part, measurement)
                places += list(kept + sum(map(len, tables)))
                words.append(of_part)
            tables.append(self._predict(part, measurement, measure_trees(part, convention, may_be_empty=True)))
            excluded += excluded_rows(part) + measurement.excluded_rows(part, measurer.label)
        table = pd.concat(tables, ignore_index=True)
        table = table.sort_values(f"predicted_{metric.lower()}", ascending=False, kind="stable")
        table = table.drop(columns=[name for name in METRICS if table[name].isna().all()])
        table.insert(0, "rank", np.arange(1, len(table) + 1))
        doubts = find_doubts(Words.join(words), self.gold, processes.own_device(settings.use_cpu)) if review else None
        if doubts is not None:
            doubts.index = np.array(places)[doubts.index]
            doubts = doubts.join(table[["treebank", "sent_id", "rank", "text"]])
        elif review:
            logger.warning(
                f"{treebanks[-1].sentences[-1].where}: {len(places)} trees are too few to fit a head finder on, so the "
                f"review goes by whole sentences. Give {MIN_GOLD} of two words or more, or other trees with --fit_on."
            )
        table = table.assign(convention=self.convention)
        return Ranking(table, metric.lower(), excluded_table(excluded), treebanks, doubts, warnings)

    def _predict(self, treebank: Treebank, measurement: Measurement, trees: pd.DataFrame) -> pd.DataFrame:
        length, vectors = trees["n_words"].to_numpy(), measurement.arrays["vectors"]
        if vectors.shape[1] != len(self.predictor.of_vector):
            raise InputError(f"the ranker was fitted on {self.model}, whose vectors have another size")
        is_read = np.isfinite(vectors).all(axis=1)
        by_length = self.by_length[0] + np.log(length)[:, None] * self.by_length[1]
        least = (1, max(1, find_convention(self.convention).root_depth))
        predicted = np.maximum(least, np.where(is_read[:, None], self.predictor(length, vectors), by_length))
        return trees.assign(
            **{f"predicted_{name}": column for name, column in zip(METRICS, predicted.T, strict=True)},
            predicted_from=np.where(is_read, "model", "length"),
            text=[sentence.text for sentence in treebank.sentences],
        )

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


def fit_ranker(treebanks: list[Treebank], measurer: Measurer, layer: int | None, review: bool) -> Ranker:
    settings, source = measurer.options, measurer.source
    convention = find_convention(settings.convention)
    request = Request(vectors=True, probe=True, words=review, vector_layer=layer)
    gold, vectors, words, excluded, warnings, sums = [], [], [], [], [], np.zeros(())
    for part in treebanks:
        trees = measure_trees(part, convention)
        trees["fold"] = fold_numbers(trees["n_words"].tolist())
        measurement = measurer.measure(part.name, part.sentences, request)
        warnings += _warn_of(part, measurer)
        excluded += excluded_rows(part, trees) + measurement.excluded_rows(part, measurer.label)
        trees = trees.assign(mean_norm=measurement.arrays["mean"][:, -1]).dropna()
        gold.append(trees)
        vectors.append(measurement.arrays["vectors"][trees.index])
        sums = sums + measurement.arrays["probe_sums"]
        if review:
            words.append(gold_sample(readable_trees(part, measurement)[1]))
    if measurement.reads_parse:
        warnings.append(circularity_warning(source))
        logger.warning(warnings[-1])

    trees = pd.concat(gold, ignore_index=True)
    folds, length, metrics = (trees[columns].to_numpy() for columns in ("fold", "n_words", list(METRICS)))
    if len(trees) < MIN_GOLD or len(set(folds)) < FOLDS:
        raise InputError(
            f"{part.sentences[-1].where}: {len(trees)} gold sentences are too few to fit on. It takes {MIN_GOLD}"
        )
    fitter = Fitter(sums, folds, pd.factorize(trees["treebank"])[0], length, np.concatenate(vectors), metrics)
    return Ranker(
        str(Path(source).resolve()) if Path(source).is_dir() else source,
        measurer.fingerprint,
        request.layer_among(measurement.arrays["mean"].shape[1] - 1),
        convention.name,
        settings.as_written,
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
