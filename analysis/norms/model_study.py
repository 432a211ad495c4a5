"""The study with models. It is apart from `study` because it imports torch."""

import logging
from dataclasses import replace
from typing import Any

from base_dacbert.checkpoints.names import short_labels
from base_dacbert.errors import InputError
from preprocessing.treebanks.reader import Places, as_names

from .measurer import Measurer
from .options import Options
from .runs import find_runs, with_checkpoints
from .study import NormStudy, run_study

logger = logging.getLogger(__name__)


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
    settings, sources = Options(**options), as_names(model_name_or_path)
    labels = short_labels(with_checkpoints(sources) if all_checkpoints else sources)
    if not labels:
        raise InputError("no model was named")
    models = {label: Measurer.open(source, settings, label) for source, label in labels.items()}
    runs = find_runs(labels)
    if all_checkpoints and not runs:
        logger.warning("No model has checkpoints at two steps. To keep them all, pretrain with --save_total_limit 0.")
    # A run's first checkpoint gives the control, which then stays in the cache while the run goes on.
    first_of = {label: steps[min(steps)] for steps in runs.values() for label in steps.values()}
    controls = {
        label: replace(models[first_of.get(label, label)], label=f"{label} (untrained)", is_untrained=True)
        for label in models
        if control
    }
    return run_study(treebank, settings, list(models.values()), controls, runs, mean_padded)
