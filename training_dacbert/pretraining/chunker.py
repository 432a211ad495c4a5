"""The learned chunker in a run: where chunks come from, the batches that distil one, and putting one into a model."""

import copy
import hashlib
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from transformers import PreTrainedConfig, PreTrainedTokenizerBase
from transformers.hf_argparser import HfArg

import modeling_dacbert
from base_dacbert.checkpoints.contents import weights_digest
from base_dacbert.checkpoints.finding import unusable
from base_dacbert.checkpoints.run_record import ChunkSourceKind
from base_dacbert.encoder import Encoder, parser_of, reads_chunks, submodels_of
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import atomically
from model_cards.cards import write_model_card
from modeling_dacbert import DacbertConfig, DacbertForChunking
from modeling_dacbert.chunk_rules_dacbert import covered_tokens
from modeling_dacbert.chunker_dacbert import DacbertChunker
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.rows.vocabulary import load_tokenizer, tokenization_rules

from .arguments import ModelArguments
from .batches import Batch, TrainingBatches, send, unmasked, varying

logger = logging.getLogger(__name__)

CHUNKER_SHAPE = {"hidden_size": 128, "dilations": [1, 1, 2, 4, 8, 1]}
USEFUL_F1 = 0.8
CHUNKER_TOKENS = {"cuda": 2**18, "cpu": 2**11}  # at once
MASKED_ROWS, SENTENCE_ROWS = 0.5, 0.3
NEW_TEXT, NO_FULL_STOP = 0.4, 0.2  # chances that a sentence's end gets a [SEP], and that it then loses its mark


@dataclass(frozen=True)
class ChunkSource:
    """The parser, a chunker that the run distils, or one that another run distilled."""

    kind: ChunkSourceKind
    chunker: str | None = None  # a checkpoint that holds the learned chunker
    fingerprint: str | None = None  # of that chunker's weights

    @classmethod
    def choose(cls, args: ModelArguments, config: PreTrainedConfig, stage: str | None) -> "ChunkSource":
        checkpoint, given = args.model_name_or_path, args.chunker_name_or_path
        if not reads_chunks(config):
            if args.chunker or given or stage == "0":
                raise InputError("this model reads no chunks, so it has no use for a chunker. Drop the flags for one")
            return cls("windows" if submodels_of(config) else None)
        if stage == "0":
            if given or args.chunker == "spacy":
                raise InputError("--stage 0 distils a new chunker. Drop --chunker and --chunker_name_or_path")
            return cls("learned")
        own = checkpoint if config.chunker else None
        if not (name := given or own):
            return cls(args.chunker or "spacy")
        donor = load_chunker(name, for_checkpoint=checkpoint)
        warn_if_poor(donor.config)
        is_learned = given or not parser_of(load_tokenizer(name))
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
    chunker = Encoder.open(name, any_stage=True).chunker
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


class BatchChunker:
    """Gives batches the chunks of their masked ids. It has its own copy of the weights, on the device."""

    def __init__(self, chunker: DacbertChunker, device: torch.device, dtype: torch.dtype, backend: str | None) -> None:
        predict = copy.deepcopy(chunker).to(device).predict
        self.device, self.dtype = device, dtype
        self.predict = torch.compile(predict, backend=backend, fullgraph=True) if backend else predict
        # On a stream of its own, the one wait for the chunks of a whole step does not wait for the step before.
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        if self.stream:
            self.stream.wait_stream(torch.cuda.current_stream(device))

    def __call__(self, batches: Sequence[Batch]) -> list[Batch]:
        if not batches:
            return []
        masked_ids = torch.cat([batch["input_ids"] for batch in batches])
        rows = max(1, CHUNKER_TOKENS.get(self.device.type, CHUNKER_TOKENS["cpu"]) // masked_ids.shape[1])
        with (
            torch.cuda.stream(self.stream) if self.stream else nullcontext(),
            torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32),
        ):
            parts = [self.predict(varying(send(ids, self.device))).byte() for ids in masked_ids.split(rows)]
            lengths = torch.cat(parts).cpu().split([len(batch["input_ids"]) for batch in batches])
        return [batch | {"chunk_lengths": part} for batch, part in zip(batches, lengths, strict=True)]


@dataclass(kw_only=True)
class DistillationBatches(TrainingBatches):
    """Parsed rows with and without masks, packed or cut to look like a fine-tuning input."""

    tokenizer: PreTrainedTokenizerBase

    def __post_init__(self) -> None:
        super().__post_init__()
        self.marks = [self.tokenizer.get_vocab().get(mark, -1) for mark in ".?!"]
        self.separator, self.padding = self.tokenizer.sep_token_id, self.tokenizer.pad_token_id

    def __getitem__(self, cursor: int) -> Batch:
        batch = super().__getitem__(cursor)
        plain, lengths = unmasked(batch)["input_ids"].numpy(), batch["chunk_lengths"].numpy()
        ends_sentence = np.isin(plain, self.marks) & ~covered_tokens(lengths).any(axis=-1)
        ids = plain.copy()
        for row in range(len(ids)):
            random = np.random.default_rng([self.seed, cursor + row])
            if random.random() < MASKED_ROWS:
                ids[row] = batch["input_ids"][row].numpy()
            if random.random() < SENTENCE_ROWS:
                self._keep_whole_sentences(ids[row], lengths[row], np.flatnonzero(ends_sentence[row]), random)
        tensors = {"input_ids": ids, "labels": lengths, "attention_mask": lengths[..., 0] != IGNORE_INDEX}
        return {name: torch.from_numpy(values) for name, values in tensors.items()}

    def _keep_whole_sentences(
        self, ids: np.ndarray, lengths: np.ndarray, ends: np.ndarray, random: np.random.Generator
    ) -> None:
        """In place: `[CLS]`, then the row's whole sentences as one text or several, then padding."""
        sources = [0]  # places in the row, with -1 for a separator
        for previous, end in pairwise(ends):
            ends_text = end == ends[-1] or random.random() < NEW_TEXT
            stop = end if ends_text and random.random() < NO_FULL_STOP else end + 1
            sources += [*range(previous + 1, stop), -1] if ends_text else range(previous + 1, stop)
        if 1 < len(sources) <= len(ids):
            kept, size = np.array(sources), len(sources)
            ids[:size], lengths[:size] = (
                np.where(kept < 0, self.separator, ids[kept]),
                lengths[kept] * (kept > 0)[:, None],
            )
            ids[size:], lengths[size:] = self.padding, IGNORE_INDEX


@dataclass
class AddChunkerArguments:
    model_name_or_path: str = HfArg(help="A DACBERT that reads the parser's chunks, pretrained or fine-tuned.")
    chunker_name_or_path: str = HfArg(help="A checkpoint with a chunker for the same vocabulary.")
    output_dir: Path = HfArg(help="A new folder.")


def add_chunker(args: AddChunkerArguments) -> None:
    """Copy a checkpoint with a learned chunker in its parser's place. No other weight changes."""
    folder = args.output_dir
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"--output_dir {folder} is not empty. Choose a new folder")
    check_writable(folder.resolve().parent)  # the folder is filled under another name
    encoder = Encoder.open(args.model_name_or_path, any_stage=True)
    if not reads_chunks(encoder.config) or encoder.architecture not in modeling_dacbert.__all__:
        raise unusable(encoder.name, "it is not a DACBERT that reads chunks")
    model = encoder.load(getattr(modeling_dacbert, encoder.architecture), dtype="auto")
    donor = load_chunker(args.chunker_name_or_path, for_checkpoint=encoder.name)
    warn_if_poor(donor.config)
    model.base_model.chunker = donor.chunker.to(model.dtype)
    model.config.chunker = {**(donor.config.chunker or {}), "is_added": True}
    model.config.started_from = public_name(encoder.name)
    with atomically(folder.resolve()) as scratch:
        model.save_pretrained(scratch)
        encoder.open_tokenizer(parser=None, trained_with_parser=None).save_pretrained(scratch)
        OutputFolder(scratch).adopt()
    write_model_card(folder, weights_digest(folder))
    logger.info(f"The checkpoint with the chunker is in {folder}")
