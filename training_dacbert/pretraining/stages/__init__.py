"""The stages of pretraining. A new training objective is one more `Stage`, in a file of its own, listed in `STAGES`."""

from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource

from .stage import Stage
from .stage0_chunker import ChunkerStage
from .stage1_submodels import SubmodelStage
from .stage2_encoder import EncoderStage
from .stage2_stock import StockStage
from .stage2_syntax import SyntaxStage

STAGES: list[type[Stage]] = [ChunkerStage, SubmodelStage, EncoderStage, SyntaxStage, StockStage]


def stages_of(settings: Settings, source: ChunkSource) -> list[type[Stage]]:
    """Those that the run asks for, in order. Of two with the same number, the later in `STAGES` takes its place."""
    wanted = {kind.number: kind for kind in STAGES if kind.is_wanted(settings, source)}
    return [wanted[number] for number in sorted(wanted)]
