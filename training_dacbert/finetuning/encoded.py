"""A split as a model's inputs. It is parsed once, and cached for every seed, rate, variant and later sweep."""

from itertools import groupby
from typing import Any

import datasets
import torch
from filelock import FileLock
from transformers import DataCollatorWithPadding

from base_dacbert.files.storage import digest
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.chunker_dacbert import DacbertChunker
from preprocessing.rows.chunking import parser_key
from preprocessing.rows.vocabulary import tokenization_rules
from preprocessing.tasks.task import Split

from .arguments import TaskArguments
from .encoders import Encoder

CHUNKER_ROWS = 64
ROWS_PER_WORKER = 2000  # fewer are not worth a process


def encode(split: Split, encoder: Encoder, args: TaskArguments) -> datasets.Dataset:
    """Unpadded, so that each batch is padded only as far as it needs."""
    tokenizer = encoder.tokenizer
    texts = datasets.Dataset.from_dict({str(n): column for n, column in enumerate(zip(*split.texts, strict=True))})
    options = {"truncation": True, "max_length": args.max_seq_length}
    if isinstance(tokenizer, DacbertTokenizer) and tokenizer.parser:
        rules = tokenization_rules(tokenizer)
        key = digest(
            split.texts, rules, tokenizer.truncation_side, options, tokenizer.parse_field, parser_key(tokenizer.parser)
        )
        folder = args.cache_path / "finetuning" / key
        folder.mkdir(parents=True, exist_ok=True)
        workers = min(args.workers, len(split) // ROWS_PER_WORKER)
        with FileLock(folder / "lock"):
            rows = texts.map(
                lambda batch: tokenizer(*batch.values(), **options),
                batched=True,
                remove_columns=texts.column_names,
                num_proc=workers if workers > 1 else None,
                cache_file_name=str(folder / "rows.arrow"),
                new_fingerprint=key,
                desc="Parsing",
            )
    else:
        columns = tokenizer(*map(list, zip(*split.texts, strict=True)), **options).data
        if encoder.chunker:  # once, and where the ablation can take a type's chunks out
            columns["chunk_lengths"] = _learned_chunks(columns["input_ids"], encoder.chunker)
        rows = datasets.Dataset.from_dict(columns)
    return rows if split.labels is None else rows.add_column("labels", split.labels, new_fingerprint="labelled")


def _learned_chunks(rows: list[list[int]], chunker: DacbertChunker) -> list[list[list[int]]]:
    found: dict[int, list[list[int]]] = {}
    for _, group in groupby(sorted(range(len(rows)), key=lambda row: len(rows[row])), lambda row: len(rows[row])):
        for places in torch.tensor(list(group)).split(CHUNKER_ROWS):
            lengths = chunker.predict(torch.tensor([rows[place] for place in places]))
            found |= zip(places.tolist(), lengths.tolist(), strict=True)
    return [found[place] for place in range(len(rows))]


class Collator:
    """Pads a batch. With `removed`, that submodel gets no chunk, which is the same as not having it."""

    def __init__(self, tokenizer: Any, removed: str | None) -> None:
        self.pad, self.removed = DataCollatorWithPadding(tokenizer), removed

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.pad(rows)
        if self.removed:
            batch["chunk_lengths"][..., AGREEMENT_TYPES.index(self.removed)] = 0
        return batch
