"""The study with models. It is apart from `study` because it imports torch."""

from dataclasses import replace
from typing import Any

from base_dacbert.checkpoints.names import short_labels
from base_dacbert.errors import InputError
from preprocessing.treebanks.reader import Places, as_names

from .measurer import Measurer
from .options import Options
from .study import NormStudy, run_study


def study_norms(
    treebank: Places, model_name_or_path: Places, *, control: bool = True, mean_padded: bool = False, **options: Any
) -> NormStudy:
    """Correlate each layer's norms with MDD and MHD, for one model or several.

    Args:
        control: Also measure an untrained copy of each model.
        mean_padded: Also measure the mean norm with padding counted, which reproduces the paper.
    """
    settings, measurers = Options(**options), []
    for source, label in short_labels(as_names(model_name_or_path)).items():
        measurers.append(Measurer.open(source, settings, label))
        if control:
            measurers.append(replace(measurers[-1], label=f"{label} (untrained)", is_untrained=True))
    if not measurers:
        raise InputError("no model was named")
    return run_study(treebank, settings, measurers, mean_padded)
