"""What a study found, in two sentences made from its figures."""

from typing import TYPE_CHECKING

import pandas as pd

from .statistics import MIN_SENTENCES
from .titles import METRIC_TITLES, PREDICTOR_TITLES, model_titles
from .tree_metrics import METRICS

if TYPE_CHECKING:
    from .study import NormStudy


def findings(study: "NormStudy") -> str:
    """Correlations are means over the treebanks. A run speaks through its last checkpoint."""
    length = study.baseline.query("baseline == 'length'").groupby("metric")["r"].mean()
    if length.isna().any():
        reason = f"a treebank needs {MIN_SENTENCES} sentences or more, which differ in length and in both metrics"
        return f"{_averages(study)} Some correlations are undefined: {reason}."
    of_length = " and ".join(f"{length[metric]:z.2f} with {METRIC_TITLES[metric]}" for metric in METRICS)
    if (count := study.sentences["treebank"].nunique()) > 1:
        of_length += f", as means over {count} treebanks"
    if not study.controls:
        return f"{_averages(study)} Sentence length alone has a correlation of {of_length}."

    means = study.correlations.groupby(["model", "metric", "norm", "layer"])[["r", "partial_r_curved"]].mean()
    sizes = means.abs()
    strongest = sizes["r"].loc[study.latest_models].groupby("metric").max()
    if strongest.isna().any():
        return f"Sentence length has a correlation of {of_length}. No norm has one that is defined."
    verdict = "Sentence length follows the trees more closely than any norm does after training"
    if beaten := [metric.upper() for metric in METRICS if strongest[metric] >= abs(length[metric])]:
        verdict = f"A norm follows {' and '.join(beaten)} more closely than sentence length does"
    of_norms = " and ".join(f"{strongest[metric]:.2f}" for metric in METRICS)
    first = f"{verdict}: length has a correlation of {of_length}, and the strongest norms reach {of_norms} in size."
    return f"{first} {_left_after_length(study, sizes['partial_r_curved'].dropna())}".strip()


def _averages(study: "NormStudy") -> str:
    mean = study.sentences[["n_words", *METRICS]].mean()
    metrics = " and ".join(f"a {METRIC_TITLES[metric]} of {mean[metric]:.2f}" for metric in METRICS)
    return f"The average sentence has {mean['n_words']:.1f} words, {metrics}."


def _left_after_length(study: "NormStudy", sizes: pd.Series) -> str:
    """The greatest of many correlations is above zero by chance, so it is set beside the controls' own greatest."""
    of_latest = sizes[sizes.index.isin(study.latest_models, level="model")]
    if of_latest.empty:
        return ""
    model, metric, norm, layer = of_latest.idxmax()
    where = f"{model_titles(study)[model]}, {PREDICTOR_TITLES[norm]} at layer {layer}, with {metric.upper()}"
    rivals = {f"at step {min(steps):,}": steps[min(steps)] for steps in study.runs.values() if model in steps.values()}
    if control := study.controls[model]:
        rivals["in its untrained copy"] = control
    greatest = sizes.groupby("model").max()
    others = " and ".join(f"{greatest[rival]:.2f} {place}" for place, rival in rivals.items() if rival in greatest)
    sentence = f"With length and its logarithm held fixed, the most that any norm keeps is {of_latest.max():.2f}"
    return f"{sentence} ({where}), against {others}." if others else f"{sentence} ({where})."
