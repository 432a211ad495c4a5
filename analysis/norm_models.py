"""The study of norms with models: each layer's norms for each sentence, and their correlations with the trees."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from base_dacbert.checkpoints.finding import short_labels
from base_dacbert.errors import InputError
from base_dacbert.settings import from_flags
from preprocessing.treebanks.reader import Places, Treebank, as_names

from .measuring import Measurer, find_runs, untrained, with_checkpoints
from .norm_study import NormsArguments, NormStudy, correlate, labelled, read_trees
from .states import Measurement, Request
from .trees import METRICS, Excluded, Options, circularity_warning, excluded_table, left_out_rows

logger = logging.getLogger(__name__)


def study_norms(
    treebank: Places,
    model_name_or_path: Places,
    *,
    control: bool = True,
    mean_padded: bool = False,
    all_checkpoints: bool = False,
    **options: Any,
) -> NormStudy:
    """Correlate each layer's norms with MDD and MHD, for one model or several.

    Args:
        control: Also measure an untrained copy of each model. The checkpoints of a run share one.
        mean_padded: Also measure the mean norm with padding counted, which reproduces the paper.
        all_checkpoints: Take a run's folder as all of its checkpoints, and not as its final model alone.
    """
    if not (models := as_names(model_name_or_path)):
        raise InputError("no model was named")
    args = NormsArguments("", as_names(treebank), models, False, mean_padded, not control, all_checkpoints)
    return study_models(args, from_flags(Options, options))


def study_models(args: NormsArguments, options: Options) -> NormStudy:
    sources = args.model_name_or_path
    if args.all_checkpoints:
        sources = [path for source in sources for path in with_checkpoints(source)]
    labels = short_labels(sources)
    models, runs = {label: Measurer.open(source, options, label) for source, label in labels.items()}, find_runs(labels)
    if args.all_checkpoints and not runs:
        logger.warning("No model has checkpoints at two steps. To keep them all, pretrain with --save_total_limit 0.")
    study, measured = read_trees(args.treebank, options)
    study = replace(study, runs=runs, controls={m: None if args.no_control else untrained(m) for m in models})
    run_of = {label: run for run, steps in runs.items() for label in steps.values()}
    results: dict[str, _Results] = {}
    of_untrained: dict[str, _Results] = {}
    excluded, warnings = list(study.excluded.itertuples(index=False)), study.warnings
    for label, model in models.items():
        results[label] = _measure(model, measured, args.mean_padded)
        excluded += results[label].excluded
        if model.reads_parse:
            warnings.append(circularity_warning(run_of.get(label, label)))
        if label in study.latest_models:  # a run's checkpoints share a vocabulary
            warnings += [warning for part, _ in measured for warning in model.warnings_on(part.name, part.sentences)]
        if not args.no_control:
            # A run's first checkpoint gives its one control, which then stays in the cache while the run goes on.
            first = next(iter(runs[run_of[label]].values())) if label in run_of else label
            if first not in of_untrained:
                of_untrained[first] = _measure(models[first].control(), measured, args.mean_padded)
            results[untrained(label)] = of_untrained[first]

    correlations = [labelled(found.correlations, model=label) for label, found in results.items()]
    return replace(
        study,
        norms=_norm_table({label: found.norms for label, found in results.items()}, measured),
        correlations=pd.concat(correlations, ignore_index=True),
        excluded=excluded_table(excluded),
        warnings=list(dict.fromkeys(warnings)),
    )


class _Results(NamedTuple):
    """Of one model on all the treebanks."""

    norms: pd.DataFrame  # indexed by the sentence's place among those of all the treebanks
    correlations: pd.DataFrame
    excluded: list[Excluded]


def _measure(model: Measurer, measured: list[tuple[Treebank, pd.DataFrame]], padded: bool) -> _Results:
    norms, correlations, excluded, first = [], [], [], 0
    for treebank, trees in measured:
        measurement = model.measure(treebank.name, treebank.sentences, Request(padded=padded))
        if len(measurement.left_out) == len(trees):
            raise InputError(f"{model.label} can read no sentence of {treebank.name} ({measurement.left_out[0]})")
        norms.append(_norm_rows(measurement, trees, first))
        first += len(trees)
        correlations.append(labelled(_correlation_rows(measurement, trees), treebank=treebank.name))
        excluded += left_out_rows(treebank.name, treebank.sentences, measurement.left_out, model.label)
    return _Results(pd.concat(norms), pd.concat(correlations), excluded)


def _norm_table(by_model: dict[str, pd.DataFrame], measured: list[tuple[Treebank, pd.DataFrame]]) -> pd.DataFrame:
    """It has millions of rows, so each name is held once."""
    rows, sentences = pd.concat(by_model.values()), pd.concat(trees for _, trees in measured)
    names = {"model": pd.Categorical(list(by_model)).repeat([len(part) for part in by_model.values()])}
    names |= {name: pd.Categorical(sentences[name])[rows.index] for name in ("treebank", "sent_id")}
    return pd.concat([pd.DataFrame(names), rows.reset_index(drop=True)], axis="columns")


def _norm_rows(measurement: Measurement, trees: pd.DataFrame, first: int) -> pd.DataFrame:
    kept = np.flatnonzero(trees["mdd"].notna() & ~trees.index.isin(list(measurement.left_out)))
    depth = measurement.arrays["cls"].shape[1]
    norms = {name: values[kept].ravel() for name, values in measurement.norms.items()}
    return pd.DataFrame({"layer": np.tile(np.arange(depth), len(kept))} | norms, index=(first + kept).repeat(depth))


def _correlation_rows(measurement: Measurement, trees: pd.DataFrame) -> pd.DataFrame:
    trees = trees.dropna()
    parts = []
    for name, values in measurement.norms.items():
        for metric in METRICS:
            table = correlate(values[trees.index], trees[metric].to_numpy(), trees["n_words"].to_numpy())
            parts.append(labelled(table, norm=name, metric=metric).reset_index(names="layer"))
    return pd.concat(parts).sort_values("layer", kind="stable")
