"""The `dacbert` command and the analyses, each imported when first used. The model is in `modeling_dacbert`."""

from typing import TYPE_CHECKING, Any

from dacbert.imports import import_ours

if TYPE_CHECKING:
    from analysis.chunk_view.explain import explain
    from analysis.chunk_view.explanation import Chunk, Explanation
    from analysis.norms.model_study import study_norms
    from analysis.norms.study import NormStudy, study_trees
    from analysis.ranking.ranker import Ranker
    from analysis.ranking.ranking import Ranking
    from base_dacbert.errors import InputError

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
    "explain": "analysis.chunk_view.explain",
    "Chunk": "analysis.chunk_view.explanation",
    "Explanation": "analysis.chunk_view.explanation",
    "study_trees": "analysis.norms.study",
    "study_norms": "analysis.norms.model_study",
    "NormStudy": "analysis.norms.study",
    "Ranker": "analysis.ranking.ranker",
    "Ranking": "analysis.ranking.ranking",
    "InputError": "base_dacbert.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dacbert' has no attribute {name!r}")
    return getattr(import_ours(_HOMES[name]), name)
