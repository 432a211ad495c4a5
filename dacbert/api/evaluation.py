"""`dacbert.probe` and `dacbert.blimp`, and what they return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from analysis.minimal_pairs import BlimpArguments, run_blimp
from analysis.probe_study import ProbeArguments, run_probe, study_probes
from analysis.trees import Options
from base_dacbert.settings import from_flags, make_settings

from .calls import Shown, python_call
from .data import Data, Name, as_file, as_treebank, is_name, rows_of

UNNAMED_PHENOMENON = "pairs"
_AS_PERCENT = "{:.1%}".format


@dataclass(frozen=True, repr=False, eq=False)
class ProbeResult(Shown):
    """
    Args:
        scores: `model, step, treebank, layer, probe, score`, as in probes.csv.
        best: Of those rows, each probe's best layer in each model's last checkpoint.
        excluded: Each sentence that was left out, with the reason.
    """

    scores: pd.DataFrame
    best: pd.DataFrame
    excluded: pd.DataFrame
    warnings: list[str]

    def _parts(self) -> list[str | pd.DataFrame]:
        table = self.best.pivot_table("score", ["treebank", "model"], "probe", sort=False)
        return ["Each probe's score at its best layer.", table.map(_AS_PERCENT, na_action="ignore"), *self.warnings]


@dataclass(frozen=True, repr=False, eq=False)
class BlimpResult(Shown):
    """
    Args:
        accuracy: A column for each model, and a row for each phenomenon and for `overall`.
    """

    accuracy: pd.DataFrame

    def _parts(self) -> list[str | pd.DataFrame]:
        return ["The share of pairs whose acceptable sentence wins. Chance is 50%.", self.accuracy.map(_AS_PERCENT)]


def probe(
    model_name_or_path: Name | Sequence[Name],
    treebank: Data,
    *,
    output_dir: Name | None = None,
    quiet: bool = False,
    **flags: Any,
) -> ProbeResult:
    """Measure how much of a treebank's tags, heads and labels each frozen layer holds, beside an untrained copy.

    Args:
        model_name_or_path: One encoder or several: folders, Hub names or results of `pretrain`.
        treebank: CoNLL-U files, folders or names such as `UD_English-EWT`; or rows with the lists `tokens`, `head`
            and, if known, `deprel` and `upos`; or texts, which spaCy parses.
        output_dir: Also write the tables and the report.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert probe --help_all`.
    """
    with python_call(quiet):
        trees = as_treebank(treebank, "treebank", flags.get("cache_dir"))
        flags |= {"model_name_or_path": model_name_or_path, "treebank": trees, "output_dir": output_dir or ""}
        study = (run_probe if output_dir else study_probes)(*make_settings([ProbeArguments, Options], flags))
    return ProbeResult(study.scores, study.best.reset_index(drop=True), study.excluded, study.warnings)


def blimp(
    model_name_or_path: Name | Sequence[Name], data_dir: Data | None = None, *, quiet: bool = False, **flags: Any
) -> BlimpResult:
    """Score masked language models on minimal pairs, by pseudo-log-likelihood.

    Args:
        model_name_or_path: One model or several: folders, Hub names or results of `pretrain`.
        data_dir: BLiMP's files, or rows with `sentence_good`, `sentence_bad` and, to group them, `linguistics_term`
            and `UID`. Without it, BLiMP comes from the Hub.
        quiet: Show warnings alone, and no progress.
        **flags: Those of `dacbert blimp --help_all`.
    """
    with python_call(quiet):
        if data_dir is not None and not is_name(data_dir):
            data_dir = map(_with_groups, rows_of(data_dir, "data_dir"))
        pairs = as_file(data_dir, "data_dir", flags.get("cache_dir"))
        args = from_flags(BlimpArguments, {"model_name_or_path": model_name_or_path, "data_dir": pairs, **flags})
        return BlimpResult(run_blimp(args))


def _with_groups(pair: dict[str, Any]) -> dict[str, Any]:
    phenomenon = pair.get("linguistics_term", UNNAMED_PHENOMENON)
    return {"linguistics_term": phenomenon, "UID": phenomenon} | pair
