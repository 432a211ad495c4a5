"""Tree metrics for treebanks and, given models, their norms and correlations. This module needs no torch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from preprocessing.treebanks.reader import Places, Treebank

from .measurement import Measurement, Request
from .options import Options
from .report import write_report
from .sentence_tables import Excluded, circularity_warning, excluded_rows, excluded_table, measure_trees
from .statistics import correlate
from .tree_metrics import METRICS, find_convention

if TYPE_CHECKING:
    from .measurer import Measurer

Runs = dict[str, dict[int, str]]  # by run, then by step from the first: the model's label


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
    runs: Runs = field(default_factory=dict)

    @property
    def latest_models(self) -> list[str]:
        """The models' labels, without those of each run's earlier checkpoints."""
        earlier = _earlier_checkpoints(self.runs)
        return [model for model in self.controls if model not in earlier]

    def save(self, output_dir: str | os.PathLike[str], overwrite_output_dir: bool = False) -> None:
        """Write the tables, the figures and `report.html`."""
        write_report(self, OutputFolder(output_dir, "norms", overwrite_output_dir))


def study_trees(treebank: Places, **options: Any) -> NormStudy:
    """MDD and MHD for each sentence of CoNLL-U files, folders, UD treebanks by name, or plain text."""
    return run_study(treebank, Options(**options), models=[], controls={}, runs={}, padded=False)


def run_study(
    places: Places,
    options: Options,
    models: Sequence["Measurer"],
    controls: Mapping[str, "Measurer"],
    runs: Runs,
    padded: bool,
) -> NormStudy:
    """`controls` has the untrained copies, by their model's label. One that several models share is measured once."""
    convention = find_convention(options.convention)
    treebanks = replace(options.reader(), packs=True).read(places, needs_trees=True)
    trees = {treebank.name: measure_trees(treebank, convention) for treebank in treebanks}
    excluded = [row for treebank in treebanks for row in excluded_rows(treebank, trees[treebank.name])]
    warnings = [treebank.warning for treebank in treebanks if treebank.warning]
    run_of = {label: run for run, steps in runs.items() for label in steps.values()}
    earlier = _earlier_checkpoints(runs)
    untrained: dict[str, _Results] = {}
    results: dict[str, _Results] = {}
    for model in models:
        results[model.label] = found = _measure(model, treebanks, trees, padded)
        excluded += found.excluded
        if found.reads_parse:
            warnings.append(circularity_warning(run_of.get(model.label, model.label)))
        if model.label not in earlier:  # a run's checkpoints share a vocabulary
            warnings += [warning for part in treebanks for warning in model.warnings_on(part.name, part.sentences)]
        if control := controls.get(model.label):
            if control.source not in untrained:
                untrained[control.source] = _measure(control, treebanks, trees, padded)
            results[control.label] = untrained[control.source]

    return NormStudy(
        convention.name,
        pd.concat(trees.values(), ignore_index=True).dropna().reset_index(drop=True),
        pd.concat([_labelled(_baseline_rows(t), treebank=name) for name, t in trees.items()], ignore_index=True),
        _norm_table({label: found.norms for label, found in results.items()}, trees),
        _stacked({label: found.correlations for label, found in results.items()}),
        excluded_table(excluded),
        {model.label: controls[model.label].label if controls else None for model in models},
        list(dict.fromkeys(warnings)),
        runs,
    )


@dataclass(frozen=True)
class _Results:
    """Of one model on all the treebanks."""

    norms: pd.DataFrame  # indexed by the sentence's place among those of all the treebanks
    correlations: pd.DataFrame
    excluded: list[Excluded]
    reads_parse: bool


def _measure(model: "Measurer", treebanks: list[Treebank], trees: dict[str, pd.DataFrame], padded: bool) -> _Results:
    norms, correlations, excluded, first = [], [], [], 0
    for treebank in treebanks:
        measurement = model.measure(treebank.name, treebank.sentences, Request(padded=padded))
        if len(measurement.left_out) == len(treebank.sentences):
            raise InputError(f"{model.label} can read no sentence of {treebank.name} ({measurement.left_out[0]})")
        norms.append(_norm_rows(measurement, trees[treebank.name], first))
        first += len(treebank.sentences)
        correlations.append(_labelled(_correlation_rows(measurement, trees[treebank.name]), treebank=treebank.name))
        excluded += measurement.excluded_rows(treebank, model.label)
    return _Results(pd.concat(norms), pd.concat(correlations), excluded, measurement.reads_parse)


def _earlier_checkpoints(runs: Runs) -> set[str]:
    return {label for steps in runs.values() for step, label in steps.items() if step < max(steps)}


def _stacked(by_model: dict[str, pd.DataFrame]) -> pd.DataFrame:
    parts = [_labelled(rows, model=model) for model, rows in by_model.items()]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _labelled(table: pd.DataFrame, **labels: str) -> pd.DataFrame:
    return table.assign(**labels)[[*labels, *table.columns]]


def _norm_table(by_model: dict[str, pd.DataFrame], trees: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """It has millions of rows, so each name is held once."""
    if not by_model:
        return pd.DataFrame()
    rows, sentences = pd.concat(by_model.values()), pd.concat(trees.values())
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
