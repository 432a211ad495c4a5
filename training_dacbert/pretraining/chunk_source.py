"""Where a run's chunks come from: the parser, a chunker that it distils, or one that another run distilled."""

import hashlib
import logging
from dataclasses import dataclass

from safetensors.torch import save
from transformers import PreTrainedConfig

from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.checkpoints.run_record import ChunkSourceKind
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig, DacbertForChunking
from preprocessing.rows.vocabulary import load_tokenizer, tokenization_rules

from .arguments import ModelArguments

logger = logging.getLogger(__name__)

USEFUL_F1 = 0.8


@dataclass(frozen=True)
class ChunkSource:
    kind: ChunkSourceKind
    chunker: str | None = None  # a checkpoint that holds the learned chunker
    fingerprint: str | None = None  # of that chunker's weights

    @classmethod
    def choose(cls, args: ModelArguments, config: PreTrainedConfig, stage: str | None) -> "ChunkSource":
        checkpoint, given = args.model_name_or_path, args.chunker_name_or_path
        if not isinstance(config, DacbertConfig):
            if stage in ("0", "1"):
                raise InputError(f"--stage {stage} is DACBERT's, and {checkpoint} has only a stage 2")
            return cls(None)
        if not config.reads_chunks:
            if args.chunker or given or stage == "0":
                raise InputError("this model reads no chunks, so it has no use for a chunker. Drop the flags for one")
            return cls("windows" if config.agreement_types else None)
        if stage == "0":
            if given or args.chunker == "spacy":
                raise InputError("--stage 0 distils a new chunker. Drop --chunker and --chunker_name_or_path")
            return cls("learned")
        own = checkpoint if config.chunker else None
        if not (name := given or own):
            return cls(args.chunker or "spacy")
        donor = load_chunker(name, for_checkpoint=checkpoint)
        warn_if_poor(donor.config)
        is_learned = given or not load_tokenizer(name).parser
        fingerprint = hashlib.sha256(save(donor.state_dict())).hexdigest()[:20]
        return cls(args.chunker or ("learned" if is_learned else "spacy"), name, fingerprint)

    @property
    def distils(self) -> bool:
        return self.kind == "learned" and not self.chunker

    @property
    def to_parse(self) -> str:
        """Of the corpus: all, a sample or nothing."""
        if self.kind == "spacy":
            return "all"
        return "sample" if self.distils else "nothing"


def load_chunker(name: str, for_checkpoint: str | None = None) -> DacbertForChunking:
    """From any checkpoint that has one."""
    with loading_model(name):
        stored, _ = DacbertConfig.get_config_dict(name)
        if not stored.get("chunker"):
            raise ValueError("it holds no learned chunker. Distil one with `dacbert pretrain --stage 0`")
        chunker = load_whole(DacbertForChunking, name, dtype="float32")
    if for_checkpoint and len({tokenization_rules(load_tokenizer(one)) for one in (name, for_checkpoint)}) > 1:
        raise InputError(
            f"the chunker in {name} has another vocabulary than {for_checkpoint}. Distil one for it, with "
            f"`dacbert pretrain --stage 0 --tokenizer_name {for_checkpoint}`"
        )
    return chunker


def warn_if_poor(config: DacbertConfig) -> None:
    if config.chunker and (f1 := config.chunker.get("f1", {}).get("all", 1)) < USEFUL_F1:
        logger.warning(
            f"The chunker's F1 is only {f1:.2f}. Distil with more text or time (--chunker_share), or reuse a better "
            "one (--chunker_name_or_path)."
        )
