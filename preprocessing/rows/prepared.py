"""A prepared data set on disk: packed rows, their tokenizer, and a record of how they were made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import datasets
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, PreparedRecord
from base_dacbert.errors import InputError, counted, reported_as
from base_dacbert.files.output_folder import OutputFolder
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES

from .packing import TREE_FIELDS
from .vocabulary import as_dacbert_tokenizer

SAMPLE_FOLDER, TREES_FOLDER = "sample", "trees"


@dataclass(frozen=True)
class PreparedData:
    folder: Path
    record: PreparedRecord
    tokenizer: DacbertTokenizer
    train: datasets.Dataset
    validation: datasets.Dataset
    parsed: datasets.DatasetDict | None  # rows with the parser's chunks: those above, or a sample
    trees: datasets.DatasetDict | None = None  # rows with trees, and with chunks too if those above have them

    @classmethod
    def load(cls, folder: Path) -> "PreparedData":
        record, files = read_record(folder), OutputFolder(folder)
        if files.listed() is not None and (name := files.changed_file(passed_over=(".py", "tokenizer_config.json"))):
            raise InputError(
                f"the prepared data set {folder} is damaged: {name} is not as it was saved. Prepare it again"
            )
        # `datasets` and `tokenizers` meet damage with whichever error comes first.
        with reported_as(f"the prepared data set {folder} is damaged", Exception):
            splits = datasets.load_from_disk(str(folder)).with_format("arrow")
            parsed = splits if record.chunks else None
            if record.sample:
                parsed = datasets.load_from_disk(str(folder / SAMPLE_FOLDER)).with_format("arrow")
            trees = datasets.load_from_disk(str(folder / TREES_FOLDER)).with_format("arrow") if record.trees else None
            tokenizer = DacbertTokenizer.from_pretrained(folder)
        return cls(folder, record, tokenizer, splits["train"], splits["validation"], parsed, trees)

    @classmethod
    def find(cls, name: str) -> "PreparedData":
        """From a folder or, failing that, from a data set that `dacbert push` put on the Hub."""
        folder = Path(name).expanduser()
        if not folder.exists():
            with fetching(name):
                hf_hub_download(name, PREPARED_RECORD, repo_type="dataset")  # or any other would be fetched whole
                folder = Path(snapshot_download(name, repo_type="dataset"))
        return cls.load(folder)

    @property
    def has_chunks(self) -> bool:
        return "chunk_lengths" in self.train.column_names

    def without_chunks(self) -> "PreparedData":
        tokenizer = as_dacbert_tokenizer(self.tokenizer, parser=None, model_max_length=self.record.row_length)
        train, validation = (split.select_columns("input_ids") for split in (self.train, self.validation))
        trees = self.trees.select_columns(["input_ids", "trees"]) if self.trees else None
        return replace(self, tokenizer=tokenizer, train=train, validation=validation, trees=trees)

    def chunks_per_token(self) -> list[float]:
        rows = (self.record.sample or self.record).rows
        tokens = (rows.train + rows.validation) * self.record.row_length
        return [of_type.count / tokens for of_type in (self.record.chunks or {}).values()]

    def report(self) -> str:
        """The size of the data, and the paper's Table 2 for it."""
        record = self.record
        lines = [
            f"{counted(record.words, 'word')} in {counted(record.documents, 'document')}: {len(self.train):,} training "
            f"and {counted(len(self.validation), 'validation row')} of {record.row_length} tokens, "
            f"vocabulary {len(self.tokenizer):,}. "
            f"Left over at the ends of shards: {counted(record.unpacked_tokens, 'token')}."
        ]
        if trees := record.trees:
            lines.append(
                f"Trees are in {counted(trees.rows.train, 'training row')}, with "
                f"{counted(len(trees.relations), 'relation')}, from {trees.source}."
            )
        if record.sample:
            lines.append(f"A sample of {record.sample.words:,} words is parsed, for the chunker to learn from:")
        if record.chunks and (self.has_chunks or record.sample):
            lines.append("type        chunks  limit  within limit  tokens covered  chunk tokens per token")
            for name, of_type in record.chunks.items():
                within = "-" if of_type.within_limit is None else f"{of_type.within_limit:.1%}"
                lines.append(
                    f"{name:<4} {of_type.count:>13,} {of_type.limit:>6} {within:>13} "
                    f"{of_type.coverage:>15.1%} {of_type.chunk_tokens_per_token:>23.2f}"
                )
        return "\n".join(lines)


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub client and its HTTP library raise their own
        raise InputError(f"{name} is neither a folder nor a prepared data set within reach on the Hub") from error


def read_record(folder: Path, fingerprint: str | None = None) -> PreparedRecord:
    if not (folder / PREPARED_RECORD).is_file():
        raise InputError(f"{folder} is not a prepared data set: it has no {PREPARED_RECORD}. See `dacbert prepare`")
    record = PreparedRecord.read(folder / PREPARED_RECORD)
    if fingerprint not in (None, record.fingerprint):
        raise InputError(f"{folder} holds data prepared from other text or settings. Choose a new folder")
    return record


def read_rows(split: datasets.Dataset, indices: np.ndarray) -> dict[str, np.ndarray]:
    """`input_ids` `(rows, tokens)` and, if the split has them, `chunk_lengths` and `trees`, with a further axis."""
    table, count = split[indices.tolist()], len(indices)
    shapes = {
        "input_ids": (count, -1),
        "chunk_lengths": (count, -1, len(AGREEMENT_TYPES)),
        "trees": (count, -1, len(TREE_FIELDS)),
    }
    return {
        name: table[name].combine_chunks().flatten().to_numpy().astype(np.int64).reshape(shapes[name])
        for name in table.column_names
    }
