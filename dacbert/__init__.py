"""The `dacbert` command and its Python functions, each imported when first used.

The model itself is in `modeling_dacbert`.
"""

from typing import TYPE_CHECKING, Any

from dacbert.imports import import_ours

if TYPE_CHECKING:
    from analysis.chunk_view.explain import explain as explain
    from analysis.chunk_view.explanation import Chunk as Chunk
    from analysis.chunk_view.explanation import Explanation as Explanation
    from analysis.norms.model_study import study_norms as study_norms
    from analysis.norms.study import NormStudy as NormStudy
    from analysis.norms.study import study_trees as study_trees
    from analysis.ranking.ranker import Ranker as Ranker
    from analysis.ranking.ranking import Ranking as Ranking
    from base_dacbert.errors import InputError as InputError
    from dacbert.api.evaluation import blimp as blimp
    from dacbert.api.evaluation import probe as probe
    from dacbert.api.export import export as export
    from dacbert.api.finetuning import finetune as finetune
    from dacbert.api.inference import EmbedResult as EmbedResult
    from dacbert.api.inference import PredictResult as PredictResult
    from dacbert.api.inference import embed as embed
    from dacbert.api.inference import predict as predict
    from dacbert.api.pretraining import prepare as prepare
    from dacbert.api.pretraining import pretrain as pretrain
    from dacbert.api.results import BlimpResult as BlimpResult
    from dacbert.api.results import FinetuneResult as FinetuneResult
    from dacbert.api.results import PrepareResult as PrepareResult
    from dacbert.api.results import PretrainResult as PretrainResult
    from dacbert.api.results import ProbeResult as ProbeResult
    from dacbert.exporting.run import ExportResult as ExportResult

__version__ = "0.1.0"

_HOMES = {
    "prepare": "dacbert.api.pretraining",
    "pretrain": "dacbert.api.pretraining",
    "finetune": "dacbert.api.finetuning",
    "predict": "dacbert.api.inference",
    "embed": "dacbert.api.inference",
    "probe": "dacbert.api.evaluation",
    "blimp": "dacbert.api.evaluation",
    "export": "dacbert.api.export",
    "PrepareResult": "dacbert.api.results",
    "PretrainResult": "dacbert.api.results",
    "FinetuneResult": "dacbert.api.results",
    "PredictResult": "dacbert.api.inference",
    "EmbedResult": "dacbert.api.inference",
    "ProbeResult": "dacbert.api.results",
    "BlimpResult": "dacbert.api.results",
    "ExportResult": "dacbert.exporting.run",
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
__all__ = sorted(["__version__", *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dacbert' has no attribute {name!r}")
    return getattr(import_ours(_HOMES[name]), name)


def __dir__() -> list[str]:
    """For completion in a notebook."""
    return sorted({*globals(), *__all__})
