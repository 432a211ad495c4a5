"""The study with models."""

from dataclasses import replace
from typing import Any

from base_dacbert.checkpoints.names import short_labels
from base_dacbert.errors import InputError
from preprocessing.treebanks.reader import Places, as_names

from .measurer import Measurer
from .options import Options
from .study import NormStudy, run_study
from .tree_metrics import find_convention


def study_norms(
    treebank: Places, model_name_or_path: Places, *, control: bool = True, mean_padded: bool = False, **options: Any
) -> NormStudy:
    """Correlate each layer's norms with MDD and MHD, for one model or several.

    Args:
        control: Also measure an untrained copy of each model.
        mean_padded: Also measure the mean norm with padding counted, which reproduces the paper.
    """
    settings = Options(**options)
    convention = find_convention(settings.convention)
    measurers = []
    for source, label in short_labels(as_names(model_name_or_path)).items():
        measurer = Measurer.open(source, label, settings)
        measurers += [measurer, *[replace(measurer, label=f"{label} (untrained)", is_untrained=True)] * control]
    if not measurers:
        raise InputError("no model was named")
    return run_study(settings.reader().read(treebank, needs_trees=True), convention, measurers, mean_padded)
