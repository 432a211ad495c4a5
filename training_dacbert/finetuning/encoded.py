"""Texts as a model's inputs. They are parsed once, and cached for every seed, rate, variant and later sweep."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import datasets
import torch
from filelock import FileLock
from transformers import DataCollatorWithPadding

from base_dacbert.files.saved_files import changed_file, write_list
from base_dacbert.files.storage import digest, remembered_checksum
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.chunker_dacbert import DacbertChunker
from modeling_dacbert.parsing_dacbert import load_parser
from preprocessing.rows.parse_cache import parser_key
from preprocessing.rows.vocabulary import tokenization_rules

from .arguments import TaskArguments
from .encoders import Encoder

CHUNKER_ROWS, ROWS_AT_ONCE = 64, 256
ROWS_PER_WORKER = 2000  # fewer are not worth a process


def tokenize(texts: list[tuple[str, ...]], encoder: Encoder, args: TaskArguments, **options: Any) -> datasets.Dataset:
    """A row for each text or pair, unless the tokenizer's `options` ask for what overflows."""
    tokenizer = encoder.tokenizer
    options |= {"truncation": True, "max_length": args.max_seq_length}

    def tokenize_batch(batch: dict[str, list[str]], numbers: Sequence[int]) -> dict[str, Any]:
        columns = tokenizer(*batch.values(), verbose=False, **options).data
        if places := columns.get("overflow_to_sample_mapping"):
            columns["overflow_to_sample_mapping"] = [numbers[place] for place in places]
        return columns

    whole = {str(number): list(column) for number, column in enumerate(zip(*texts, strict=True))}
    if isinstance(tokenizer, DacbertTokenizer) and tokenizer.parser:
        rules = tokenization_rules(tokenizer)
        key = digest(
            texts,
            rules,
            tokenizer.truncation_side,
            options,
            tokenizer.parse_field,
            parser_key(load_parser(tokenizer.parser)),
        )
        folder = args.cache_path / "finetuning" / key
        folder.mkdir(parents=True, exist_ok=True)
        workers = min(args.workers, len(texts) // ROWS_PER_WORKER)
        with FileLock(folder / "lock"):
            if changed_file(folder):
                for path in folder.glob("*.arrow"):
                    path.unlink()
            rows = datasets.Dataset.from_dict(whole).map(
                tokenize_batch,
                batched=True,
                with_indices=True,
                remove_columns=list(whole),
                num_proc=workers if workers > 1 else None,
                cache_file_name=str(folder / "rows.arrow"),
                new_fingerprint=key,
                desc="Parsing",
            )
            write_list(folder, {path.name: remembered_checksum(path) for path in folder.glob("*.arrow")})
        return rows
    columns = defaultdict[str, list[Any]](list)
    for start in range(0, len(texts), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        batch = {name: column[part] for name, column in whole.items()}
        for name, values in tokenize_batch(batch, range(len(texts))[part]).items():
            columns[name] += values
    if encoder.chunker:  # once, and where the ablation can take a type's chunks out
        columns["chunk_lengths"] = _learned_chunks(columns["input_ids"], encoder.chunker)
    return datasets.Dataset.from_dict(columns)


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
