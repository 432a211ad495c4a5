"""Tree metrics for treebanks and, given models, their norms and correlations. This module needs no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from preprocessing.treebanks.reader import Places

from .measurement import Measurement, Request
from .options import Options
from .report import write_report
from .sentence_tables import circularity_warning, excluded_rows, excluded_table, measure_trees
from .statistics import correlate
from .tree_metrics import METRICS, find_convention

if TYPE_CHECKING:
    from .measurer import Measurer


@dataclass(frozen=True)
class NormStudy:
    """
    Args:
        convention: How MDD and MHD were counted.
        sentences: `treebank, sent_id, n_words, mdd, mhd`.
        baseline: How length alone correlates with each metric.
        norms: A row for each model, sentence and layer, with a column for each norm. Empty without a model.
        correlations: A row for each model, treebank, layer, norm and metric. Empty without a model.
        excluded: Each sentence that was left out, by one model or by all, with the reason.
        controls: For each model, the label of its untrained copy, or None.
        warnings: What a reader of the figures must know.
    """

    convention: str
    sentences: pd.DataFrame
    baseline: pd.DataFrame
    norms: pd.DataFrame
    correlations: pd.DataFrame
    excluded: pd.DataFrame
    controls: dict[str, str | None]
    warnings: list[str]

    def save(self, output_dir: str | os.PathLike[str], overwrite_output_dir: bool = False) -> None:
        """Write the tables, the figures and `report.html`."""
        write_report(self, OutputFolder(output_dir, "norms", overwrite_output_dir))


def study_trees(treebank: Places, **options: Any) -> NormStudy:
    """MDD and MHD for each sentence of CoNLL-U files, folders, UD treebanks by name, or plain text."""
    return run_study(treebank, Options(**options), measurers=[], padded=False)


def run_study(places: Places, options: Options, measurers: Sequence["Measurer"], padded: bool) -> NormStudy:
    convention = find_convention(options.convention)
    treebanks = options.reader().read(places, needs_trees=True)
    trees = {treebank.name: measure_trees(treebank, convention) for treebank in treebanks}
    excluded = [row for treebank in treebanks for row in excluded_rows(treebank, trees[treebank.name])]
    warnings = [treebank.warning for treebank in treebanks if treebank.warning]
    norms, correlations = [], []
    for measurer in measurers:
        for treebank in treebanks:
            measurement = measurer.measure(treebank.name, treebank.sentences, Request(padded=padded))
            if len(measurement.left_out) == len(treebank.sentences):
                reason = measurement.left_out[0]
                raise InputError(f"{measurer.label} can read no sentence of {treebank.name} ({reason})")
            labels = {"model": measurer.label, "treebank": treebank.name}
            norms.append(_labelled(_norm_rows(measurement, trees[treebank.name]), **labels))
            correlations.append(_labelled(_correlation_rows(measurement, trees[treebank.name]), **labels))
            if not measurer.is_untrained:
                excluded += measurement.excluded_rows(treebank, measurer.label)
        if measurement.reads_parse and not measurer.is_untrained:
            warnings.append(circularity_warning(measurer.label))

    control_of = {measurer.source: measurer.label for measurer in measurers if measurer.is_untrained}
    return NormStudy(
        convention.name,
        pd.concat(trees.values(), ignore_index=True).dropna().reset_index(drop=True),
        pd.concat([_labelled(_baseline_rows(t), treebank=name) for name, t in trees.items()], ignore_index=True),
        pd.concat(norms, ignore_index=True) if norms else pd.DataFrame(),
        pd.concat(correlations, ignore_index=True) if correlations else pd.DataFrame(),
        excluded_table(excluded),
        {measurer.label: control_of.get(measurer.source) for measurer in measurers if not measurer.is_untrained},
        warnings,
    )


def _labelled(table: pd.DataFrame, **labels: str) -> pd.DataFrame:
    return table.assign(**labels)[[*labels, *table.columns]]


def _norm_rows(measurement: Measurement, trees: pd.DataFrame) -> pd.DataFrame:
    kept = np.flatnonzero(trees["mdd"].notna() & ~trees.index.isin(list(measurement.left_out)))
    depth = measurement.arrays["cls"].shape[1]
    keys = {"sent_id": trees["sent_id"].to_numpy()[kept].repeat(depth), "layer": np.tile(np.arange(depth), len(kept))}
    return pd.DataFrame(keys | {name: values[kept].ravel() for name, values in measurement.norms.items()})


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
