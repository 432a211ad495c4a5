"""The study without a model, for which torch is not imported."""

from typing import Any

from preprocessing.treebanks.reader import Places

from .options import Options
from .study import NormStudy, run_study
from .tree_metrics import find_convention


def study_trees(treebank: Places, **options: Any) -> NormStudy:
    """MDD and MHD for each sentence of CoNLL-U files, folders, UD treebanks by name, or plain text."""
    settings = Options(**options)
    convention = find_convention(settings.convention)
    return run_study(settings.reader().read(treebank, needs_trees=True), convention)
