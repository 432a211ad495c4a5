"""Where a run's chunks come from: the parser, a chunker that it distils, or one that another run distilled."""

from dataclasses import dataclass
from typing import Any, Literal

from modeling_dacbert import DacbertConfig, DacbertForChunking
from preprocessing.errors import InputError
from preprocessing.loading import load_whole, loading_model
from preprocessing.prepared import PreparedData
from preprocessing.vocabulary import load_tokenizer, tokenization_rules

from .arguments import ModelArguments

CHUNKER_SHAPE = {"hidden_size": 128, "num_layers": 2}


@dataclass(frozen=True)
class ChunkSource:
    kind: Literal["spacy", "learned", "windows"] | None  # what training reads; None for Crammed BERT
    chunker: str | None = None  # a checkpoint that holds the learned chunker

    @classmethod
    def choose(cls, args: ModelArguments, config: DacbertConfig, stage: str | None) -> "ChunkSource":
        checkpoint, given = args.model_name_or_path, args.chunker_name_or_path
        if not config.agreement_types or config.chunk_control == "windows":
            if args.chunker or given or stage == "0":
                raise InputError("this model reads no chunks, so it has no use for a chunker. Drop the flags for one")
            return cls("windows" if config.agreement_types else None)
        if stage == "0":
            if given or args.chunker == "spacy":
                raise InputError("--stage 0 distils a new chunker. Drop --chunker and --chunker_name_or_path")
            return cls("learned")
        if given:
            load_chunker(given, for_checkpoint=checkpoint)
        own = checkpoint if config.chunker else None
        is_learned = given or (own and not load_tokenizer(own).parser)
        return cls(args.chunker or ("learned" if is_learned else "spacy"), given or own)

    @property
    def distils(self) -> bool:
        return self.kind == "learned" and not self.chunker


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


def new_chunker(data: PreparedData) -> dict[str, Any]:
    """`DacbertConfig.chunker`, but for its F1."""
    tokenizer = data.tokenizer
    return CHUNKER_SHAPE | {
        "boundary_token_ids": [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id],
        "teacher": data.record["parser"],
        "chunks_per_token": data.chunks_per_token(),
    }
