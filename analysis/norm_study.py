"""`dacbert norms`: the study of trees, its statistics and its report. Without a model it needs no torch."""

import logging
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from transformers.hf_argparser import HfArg

from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.launcher import place
from base_dacbert.settings import from_flags, not_at_default, warn_of_unused
from preprocessing.treebanks.reader import Places, Treebank

from .norm_report import write_report
from .norm_tables import MIN_SENTENCES, findings, step_table, summary_table, tree_table
from .trees import (
    METRICS,
    Options,
    excluded_rows,
    excluded_table,
    measure_trees,
    warn_of_excluded,
)

logger = logging.getLogger(__name__)

# The relative spread below which a column is a constant plus fp32 rounding, as an untrained LayerNorm's norms are.
CONSTANT_SPREAD = 1e-6
COLUMNS = [
    *("r", "p", "ci_low", "ci_high", "partial_r", "n"),
    *("partial_p", "partial_r_curved", "spearman", "spearman_p", "length_r"),
]


@dataclass
class NormsArguments:
    output_dir: str = HfArg(help="For the report and its data.")
    treebank: list[str] = HfArg(
        help="CoNLL-U or plain text files, folders of them, or names such as UD_English-PUD and UD_English-PUD@2.10."
    )
    model_name_or_path: list[str] = HfArg(default_factory=list, help="Encoders: folders or Hub names.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    mean_padded: bool = HfArg(default=False, help="Add the norm that reproduces the paper's MEAN.")
    no_control: bool = HfArg(default=False, help="Skip the untrained copies, and halve the time.")
    all_checkpoints: bool = HfArg(default=False, help="Study every checkpoint in a run's folder, against the step.")


@dataclass(frozen=True)
class NormStudy:
    """
    Args:
        convention: How MDD and MHD were counted.
        sentences: `treebank, sent_id, n_words, mdd, mhd`.
        baseline: How length alone correlates with each metric.
        norms: A row for each model, sentence and layer, with a column for each norm. Its text columns are
            categorical. Empty without a model.
        correlations: A row for each model, treebank, layer, norm and metric. Empty without a model.
        excluded: Each sentence that was left out, by one model or by all, with the reason.
        controls: For each model, the label of its untrained copy, or None.
        warnings: What a reader of the figures must know.
        runs: For each run of which several checkpoints were studied, their labels by step.
    """

    convention: str
    sentences: pd.DataFrame
    baseline: pd.DataFrame
    norms: pd.DataFrame
    correlations: pd.DataFrame
    excluded: pd.DataFrame
    controls: dict[str, str | None]
    warnings: list[str]
    runs: dict[str, dict[int, str]] = field(default_factory=dict)

    @property
    def latest_models(self) -> list[str]:
        """The models' labels, without those of each run's earlier checkpoints."""
        earlier = {label for steps in self.runs.values() for step, label in steps.items() if step < max(steps)}
        return [model for model in self.controls if model not in earlier]

    def save(self, output_dir: str | os.PathLike[str], overwrite_output_dir: bool = False) -> None:
        """Write the tables, the figures and `report.html`."""
        write_report(self, OutputFolder(output_dir, "norms", overwrite_output_dir))


def run_norms(args: NormsArguments, options: Options) -> None:
    folder = OutputFolder(args.output_dir, "norms", args.overwrite_output_dir)
    folder.check(args.treebank)
    if args.model_name_or_path:
        from .norm_models import study_models  # it imports torch

        study = study_models(args, options)
    else:
        given = not_at_default(args) + not_at_default(options)
        warn_of_unused(given, "mean_padded|no_control|all_checkpoints|as_written", "without a model")
        study, _ = read_trees(args.treebank, options)
    if place().number > 0:
        return
    write_report(study, folder)
    logger.info(f"{tree_table(study)}\nConvention {study.convention}, {options.rule.description}.")
    if study.controls:
        logger.info(f"\n{summary_table(study, study.latest_models)}")
    for run in study.runs:
        logger.info(f"\n{step_table(study, run, run)}")
    logger.info(f"\n{findings(study)}")
    for warning in study.warnings:
        logger.warning(warning)
    warn_of_excluded(study.excluded, folder.path)
    logger.info(f"The report is in {folder.path / 'report.html'}")


def study_trees(treebank: Places, **options: Any) -> NormStudy:
    """MDD and MHD for each sentence of CoNLL-U files, folders, UD treebanks by name, or plain text."""
    return read_trees(treebank, from_flags(Options, options))[0]


def read_trees(places: Places, options: Options) -> tuple[NormStudy, list[tuple[Treebank, pd.DataFrame]]]:
    """The study without models, and each treebank with the metrics of all its sentences."""
    treebanks = replace(options.reader(), packs=True).read(places, needs_trees=True)
    measured = [(treebank, measure_trees(treebank, options.rule)) for treebank in treebanks]
    baselines = [labelled(_baseline_rows(trees), treebank=treebank.name) for treebank, trees in measured]
    study = NormStudy(
        options.rule.name,
        sentences=pd.concat(trees for _, trees in measured).dropna().reset_index(drop=True),
        baseline=pd.concat(baselines, ignore_index=True),
        norms=pd.DataFrame(),
        correlations=pd.DataFrame(),
        excluded=excluded_table([row for pair in measured for row in excluded_rows(*pair)]),
        controls={},
        warnings=[treebank.warning for treebank in treebanks if treebank.warning],
    )
    return study, measured


def labelled(table: pd.DataFrame, **labels: str) -> pd.DataFrame:
    return table.assign(**labels)[[*labels, *table.columns]]


def _baseline_rows(trees: pd.DataFrame) -> pd.DataFrame:
    trees = trees.dropna()
    length = trees["n_words"].to_numpy()
    parts = [
        labelled(correlate(values[:, None], trees[metric].to_numpy(), length), baseline=name, metric=metric)
        for name, values in {"length": length, "log_length": np.log(length)}.items()
        for metric in METRICS
    ]
    return pd.concat(parts).filter(regex="^(?!partial|length_r)")


def correlate(values: np.ndarray, metric: np.ndarray, length: np.ndarray) -> pd.DataFrame:
    """A row of `COLUMNS` for each column of `values` `(sentences, columns)`. What is undefined is NaN."""
    is_known = np.isfinite(values).all(axis=1)
    values, metric, length = (array[is_known].astype(np.float64) for array in (values, metric, length))
    table = pd.DataFrame(np.nan, index=range(values.shape[1]), columns=COLUMNS).assign(n=len(metric))
    table["length_r"] = pearson(length, metric)
    for index, column in enumerate(values.T):
        if _can_correlate(column, metric):
            linear, ranked = stats.pearsonr(column, metric), stats.spearmanr(column, metric)
            table.loc[index, ["r", "p", "ci_low", "ci_high"]] = *linear, *linear.confidence_interval()
            table.loc[index, ["spearman", "spearman_p"]] = list(ranked)
            table.loc[index, ["partial_r", "partial_p"]] = _partial(column, metric, [length])
            # Both metrics grow about as the logarithm of length, so a straight line leaves some of length's share in.
            table.loc[index, "partial_r_curved"] = _partial(column, metric, [length, np.log(length)])[0]
    return table


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    return float(stats.pearsonr(first, second).statistic) if _can_correlate(first, second) else np.nan


def _can_correlate(*columns: np.ndarray) -> bool:
    return all(len(c) >= MIN_SENTENCES and c.std() > CONSTANT_SPREAD * np.abs(c).mean() for c in columns)


def _partial(first: np.ndarray, second: np.ndarray, controls: list[np.ndarray]) -> tuple[float, float]:
    """Pearson's r between what a regression on the controls leaves of each, and its p-value."""
    design, both = np.column_stack([np.ones(len(first)), *controls]), np.column_stack([first, second])
    coefficients, _, rank, _ = np.linalg.lstsq(design, both)
    left = both - design @ coefficients
    if (left.std(axis=0) <= CONSTANT_SPREAD * both.std(axis=0)).any():  # length explains all of one
        return np.nan, np.nan
    r, freedom = float(stats.pearsonr(*left.T).statistic), len(first) - 1 - rank
    return r, 2 * stats.beta.cdf((1 - abs(r)) / 2, freedom / 2, freedom / 2)
