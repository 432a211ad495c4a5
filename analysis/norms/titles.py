"""What tables, figures and sentences call things. Data files keep the short names."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .study import NormStudy

METRIC_TITLES = {"mdd": "dependency distance (MDD)", "mhd": "tree depth (MHD)"}
PREDICTOR_TITLES = {
    "length": "sentence length",
    "log_length": "log of sentence length",
    "cls": "first token's norm",
    "root": "root word's norm",
    "mean": "mean of tokens' norms",
    "norm_of_mean": "norm of tokens' mean",
    "mean_padded": "mean norm with padding",
}
STATISTIC_TITLES = {
    "r": "Pearson's r",
    "spearman": "Spearman's rho",
    "partial_r": "r with length held fixed",
    "partial_r_curved": "r with length and its log held fixed",
}


def model_titles(study: "NormStudy") -> dict[str, str]:
    """By label. A checkpoint is called by its run and step, and an untrained copy by its run or model."""
    titles = {model: model for model in study.controls}
    wholes = dict(titles)
    for run, steps in study.runs.items():
        titles |= {model: f"{run} at step {step:,}" for step, model in steps.items()}
        wholes |= dict.fromkeys(steps.values(), run)
    return titles | {control: f"{wholes[model]} (untrained)" for model, control in study.controls.items() if control}
