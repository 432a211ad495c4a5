"""The `dacbert` command and the analyses, each imported when first used. The model is in `modeling_dacbert`."""

from typing import TYPE_CHECKING, Any

from dacbert.imports import import_ours

if TYPE_CHECKING:
    from analysis.explain import explain
    from analysis.explanation import Chunk, Explanation
    from analysis.norms.model_study import study_norms
    from analysis.norms.ranker import Ranker
    from analysis.norms.ranking import Ranking
    from analysis.norms.study import NormStudy
    from analysis.norms.tree_study import study_trees
    from preprocessing.errors import InputError

__version__ = "0.1.0"
__all__ = [
    "Chunk",
    "Explanation",
    "InputError",
    "NormStudy",
    "Ranker",
    "Ranking",
    "__version__",
    "explain",
    "study_norms",
    "study_trees",
]

_HOMES = {
    "explain": "analysis.explain",
    "Chunk": "analysis.explanation",
    "Explanation": "analysis.explanation",
    "study_trees": "analysis.norms.tree_study",
    "study_norms": "analysis.norms.model_study",
    "NormStudy": "analysis.norms.study",
    "Ranker": "analysis.norms.ranker",
    "Ranking": "analysis.norms.ranking",
    "InputError": "preprocessing.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dacbert' has no attribute {name!r}")
    return getattr(import_ours(_HOMES[name]), name)
