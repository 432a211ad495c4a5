"""`dacbert.probe` and `dacbert.blimp`."""

from collections.abc import Sequence
from typing import Any

from analysis.blimp.run import run_blimp
from analysis.probes.run import run_probe
from analysis.probes.study import study_probes
from dacbert.commands import blimp as blimp_command
from dacbert.commands import probe as probe_command

from .calls import python_call
from .input_files import as_file
from .keywords import Name, as_flags
from .results import BlimpResult, ProbeResult
from .rows import Data, is_name, rows_of
from .treebanks import as_treebank

UNNAMED_PHENOMENON = "pairs"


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
        argv = as_flags(model_name_or_path=model_name_or_path, treebank=trees, output_dir=output_dir or "", **flags)
        study = (run_probe if output_dir else study_probes)(*probe_command.parse(argv))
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
        args = blimp_command.parse(as_flags(model_name_or_path=model_name_or_path, data_dir=pairs, **flags))
        return BlimpResult(run_blimp(args))


def _with_groups(pair: dict[str, Any]) -> dict[str, Any]:
    phenomenon = pair.get("linguistics_term", UNNAMED_PHENOMENON)
    return {"linguistics_term": phenomenon, "UID": phenomenon} | pair
