"""The `dacbert` command and its Python functions, each imported when first used.

The model itself is in `modeling_dacbert`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.annotation import Ranking as Ranking
    from analysis.explain import Chunk as Chunk
    from analysis.explain import Explanation as Explanation
    from analysis.explain import explain as explain
    from analysis.norm_models import study_norms as study_norms
    from analysis.norm_study import NormStudy as NormStudy
    from analysis.norm_study import study_trees as study_trees
    from analysis.ranker import Ranker as Ranker
    from base_dacbert.errors import InputError as InputError
    from dacbert.api.evaluation import BlimpResult as BlimpResult
    from dacbert.api.evaluation import ProbeResult as ProbeResult
    from dacbert.api.evaluation import blimp as blimp
    from dacbert.api.evaluation import probe as probe
    from dacbert.api.finetuning import FinetuneResult as FinetuneResult
    from dacbert.api.finetuning import finetune as finetune
    from dacbert.api.inference import EmbedResult as EmbedResult
    from dacbert.api.inference import PredictResult as PredictResult
    from dacbert.api.inference import embed as embed
    from dacbert.api.inference import export as export
    from dacbert.api.inference import predict as predict
    from dacbert.api.pretraining import PrepareResult as PrepareResult
    from dacbert.api.pretraining import PretrainResult as PretrainResult
    from dacbert.api.pretraining import prepare as prepare
    from dacbert.api.pretraining import pretrain as pretrain
    from inference_dacbert.export import ExportResult as ExportResult
    from inference_dacbert.parser import Parser as Parser
    from training_dacbert.pretraining.objectives import Objective as Objective

__version__ = "0.1.0"

_NAMES = {
    "analysis.annotation": ["Ranking"],
    "analysis.explain": ["Chunk", "Explanation", "explain"],
    "analysis.norm_models": ["study_norms"],
    "analysis.norm_study": ["NormStudy", "study_trees"],
    "analysis.ranker": ["Ranker"],
    "base_dacbert.errors": ["InputError"],
    "dacbert.api.evaluation": ["BlimpResult", "ProbeResult", "blimp", "probe"],
    "dacbert.api.finetuning": ["FinetuneResult", "finetune"],
    "dacbert.api.inference": ["EmbedResult", "PredictResult", "embed", "export", "predict"],
    "dacbert.api.pretraining": ["PrepareResult", "PretrainResult", "prepare", "pretrain"],
    "inference_dacbert.export": ["ExportResult"],
    "inference_dacbert.parser": ["Parser"],
    "training_dacbert.pretraining.objectives": ["Objective"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = sorted(["__version__", *_HOMES])

ROOT = Path(__file__).resolve().parent.parent
GENERIC_NAMES = ("analysis", "model_cards", "preprocessing")  # a program may have modules of its own by these names
_ours: dict[str, ModuleType] = {}  # the modules that are kept out of `sys.modules`


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dacbert' has no attribute {name!r}")
    with our_packages():
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    """For completion in a notebook."""
    return __all__


@contextmanager
def our_packages() -> Iterator[None]:
    """Where the user has a module under one of our names, theirs is set aside for the block and then put back."""
    clashes = [package for package in GENERIC_NAMES if _is_the_users(package)]
    theirs = _take(clashes)
    try:
        for package in clashes:
            if package not in _ours:
                spec = PathFinder.find_spec(package, [str(ROOT)])
                assert spec is not None
                _ours[package] = module_from_spec(spec)  # its __init__.py is only a docstring
        sys.modules.update({key: module for key, module in _ours.items() if key.partition(".")[0] in clashes})
        yield
    finally:
        _ours.update(_take(clashes))
        sys.modules.update(theirs)


def _is_the_users(package: str) -> bool:
    spec = sys.modules[package].__spec__ if package in sys.modules else PathFinder.find_spec(package)
    return spec is not None and Path(spec.origin or "").resolve() != ROOT / package / "__init__.py"


def _take(packages: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
