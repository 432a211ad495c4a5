"""`dacbert norms`: the metrics of trees and, given models, their norms' correlations. Trees alone need no torch."""

import logging
import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finding import short_labels
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.launcher import place
from base_dacbert.settings import from_flags, not_at_default, warn_of_unused
from preprocessing.treebanks.reader import Places, Treebank, as_names

from .norm_report import write_report
from .norm_tables import MIN_SENTENCES, findings, step_table, summary_table, tree_table
from .trees import (
    METRICS,
    Excluded,
    Options,
    circularity_warning,
    excluded_rows,
    excluded_table,
    left_out_rows,
    measure_trees,
    warn_of_excluded,
)

if TYPE_CHECKING:
    from .measuring import Measurer, Runs
    from .states import Measurement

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
    runs: "Runs" = field(default_factory=dict)

    @property
    def latest_models(self) -> list[str]:
        """The models' labels, without those of each run's earlier checkpoints."""
        earlier = _earlier_checkpoints(self.runs)
        return [model for model in self.controls if model not in earlier]

    def save(self, output_dir: str | os.PathLike[str], overwrite_output_dir: bool = False) -> None:
        """Write the tables, the figures and `report.html`."""
        write_report(self, OutputFolder(output_dir, "norms", overwrite_output_dir))


def run_norms(args: NormsArguments, options: Options) -> None:
    if not args.model_name_or_path:
        given = not_at_default(args) + not_at_default(options)
        warn_of_unused(given, "mean_padded|no_control|all_checkpoints|as_written", "without a model")
    folder = OutputFolder(args.output_dir, "norms", args.overwrite_output_dir)
    folder.check(args.treebank)
    study = _study(args, options)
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
    return _study(NormsArguments("", as_names(treebank)), from_flags(Options, options))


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
    return _study(args, from_flags(Options, options))


def _study(args: NormsArguments, options: Options) -> NormStudy:
    models, controls, runs = _find_models(args, options) if args.model_name_or_path else ([], {}, {})
    treebanks = replace(options.reader(), packs=True).read(args.treebank, needs_trees=True)
    trees = {treebank.name: measure_trees(treebank, options.rule) for treebank in treebanks}
    excluded = [row for treebank in treebanks for row in excluded_rows(treebank, trees[treebank.name])]
    warnings = [treebank.warning for treebank in treebanks if treebank.warning]
    run_of = {label: run for run, steps in runs.items() for label in steps.values()}
    untrained: dict[str, _Results] = {}  # a copy that several checkpoints share is measured once
    results: dict[str, _Results] = {}
    for model in models:
        results[model.label] = _measure(model, treebanks, trees, args.mean_padded)
        excluded += results[model.label].excluded
        if model.reads_parse:
            warnings.append(circularity_warning(run_of.get(model.label, model.label)))
        if model.label not in _earlier_checkpoints(runs):  # a run's checkpoints share a vocabulary
            warnings += [warning for part in treebanks for warning in model.warnings_on(part.name, part.sentences)]
        if control := controls.get(model.label):
            if control.encoder.name not in untrained:
                untrained[control.encoder.name] = _measure(control, treebanks, trees, args.mean_padded)
            results[control.label] = untrained[control.encoder.name]

    correlations = [_labelled(found.correlations, model=label) for label, found in results.items()]
    return NormStudy(
        options.rule.name,
        pd.concat(trees.values(), ignore_index=True).dropna().reset_index(drop=True),
        pd.concat([_labelled(_baseline_rows(t), treebank=name) for name, t in trees.items()], ignore_index=True),
        _norm_table({label: found.norms for label, found in results.items()}, trees) if models else pd.DataFrame(),
        pd.concat(correlations, ignore_index=True) if models else pd.DataFrame(),
        excluded_table(excluded),
        {model.label: controls[model.label].label if controls else None for model in models},
        list(dict.fromkeys(warnings)),
        runs,
    )


def _find_models(args: NormsArguments, options: Options) -> tuple[list["Measurer"], dict[str, "Measurer"], "Runs"]:
    """The models, their untrained copies by the model's label, and the runs among them."""
    from .measuring import Measurer, find_runs, with_checkpoints  # it imports torch

    sources = args.model_name_or_path
    labels = short_labels(
        [path for run in sources for path in with_checkpoints(run)] if args.all_checkpoints else sources
    )
    models, runs = {label: Measurer.open(source, options, label) for source, label in labels.items()}, find_runs(labels)
    if args.all_checkpoints and not runs:
        logger.warning("No model has checkpoints at two steps. To keep them all, pretrain with --save_total_limit 0.")
    # A run's first checkpoint gives the control, which then stays in the cache while the run goes on.
    first_of = {label: steps[min(steps)] for steps in runs.values() for label in steps.values()}
    controls = {label: models[first_of.get(label, label)].control(label) for label in models if not args.no_control}
    return list(models.values()), controls, runs


@dataclass(frozen=True)
class _Results:
    """Of one model on all the treebanks."""

    norms: pd.DataFrame  # indexed by the sentence's place among those of all the treebanks
    correlations: pd.DataFrame
    excluded: list[Excluded]


def _measure(model: "Measurer", treebanks: list[Treebank], trees: dict[str, pd.DataFrame], padded: bool) -> _Results:
    from .states import Request  # it imports torch

    norms, correlations, excluded, first = [], [], [], 0
    for treebank in treebanks:
        measurement = model.measure(treebank.name, treebank.sentences, Request(padded=padded))
        if len(measurement.left_out) == len(treebank.sentences):
            raise InputError(f"{model.label} can read no sentence of {treebank.name} ({measurement.left_out[0]})")
        norms.append(_norm_rows(measurement, trees[treebank.name], first))
        first += len(treebank.sentences)
        correlations.append(_labelled(_correlation_rows(measurement, trees[treebank.name]), treebank=treebank.name))
        excluded += left_out_rows(treebank.name, treebank.sentences, measurement.left_out, model.label)
    return _Results(pd.concat(norms), pd.concat(correlations), excluded)


def _earlier_checkpoints(runs: "Runs") -> set[str]:
    return {label for steps in runs.values() for step, label in steps.items() if step < max(steps)}


def _labelled(table: pd.DataFrame, **labels: str) -> pd.DataFrame:
    return table.assign(**labels)[[*labels, *table.columns]]


def _norm_table(by_model: dict[str, pd.DataFrame], trees: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """It has millions of rows, so each name is held once."""
    rows, sentences = pd.concat(by_model.values()), pd.concat(trees.values())
    names = {"model": pd.Categorical(list(by_model)).repeat([len(part) for part in by_model.values()])}
    names |= {name: pd.Categorical(sentences[name])[rows.index] for name in ("treebank", "sent_id")}
    return pd.concat([pd.DataFrame(names), rows.reset_index(drop=True)], axis="columns")


def _norm_rows(measurement: "Measurement", trees: pd.DataFrame, first: int) -> pd.DataFrame:
    kept = np.flatnonzero(trees["mdd"].notna() & ~trees.index.isin(list(measurement.left_out)))
    depth = measurement.arrays["cls"].shape[1]
    norms = {name: values[kept].ravel() for name, values in measurement.norms.items()}
    return pd.DataFrame({"layer": np.tile(np.arange(depth), len(kept))} | norms, index=(first + kept).repeat(depth))


def _correlation_rows(measurement: "Measurement", trees: pd.DataFrame) -> pd.DataFrame:
    trees = trees.dropna()
    parts = []
    for name, values in measurement.norms.items():
        for metric in METRICS:
            table = correlate(values[trees.index], trees[metric].to_numpy(), trees["n_words"].to_numpy())
            parts.append(_labelled(table, norm=name, metric=metric).reset_index(names="layer"))
    return pd.concat(parts).sort_values("layer", kind="stable")


def _baseline_rows(trees: pd.DataFrame) -> pd.DataFrame:
    trees = trees.dropna()
    length = trees["n_words"].to_numpy()
    parts = [
        _labelled(correlate(values[:, None], trees[metric].to_numpy(), length), baseline=name, metric=metric)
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
