# FORWARDER
"""Named columns from a data set on the Hub."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import fsspec
from huggingface_hub import constants

from base_dacbert.errors import reported_as
from base_dacbert.files.disk import size_of
from base_dacbert.files.tables import Row, find_columns

ARROW_BYTES_PER_BYTE = 1.7  # of text in Parquet files, for a data set whose card gives no size
PIECE_BYTES = 20_000_000  # of a data set that is downloaded: a few seconds of reading


class Piece(NamedTuple):
    number: int
    of: int


WHOLE = Piece(0, 1)


@dataclass(frozen=True)
class HubDataset:
    name: str
    builder: datasets.DatasetBuilder
    is_streamed: bool = False
    _splits: dict[str, Any] = field(default_factory=dict, init=False, compare=False)  # open, for workers to inherit

    @classmethod
    def find(cls, name: str, is_streamed: bool = False, cache_dir: str | None = None) -> "HubDataset":
        """Look up `owner/name` or `owner/name:configuration` without downloading it."""
        path, _, config = name.partition(":")
        with reported_as(f"cannot open the data set {name}", Exception):  # it raises many kinds
            return cls(name, datasets.load_dataset_builder(path, config or None, cache_dir=cache_dir), is_streamed)

    def check_columns(self, columns: Sequence[str]) -> None:
        if self.builder.info.features:
            find_columns(columns, list(self.builder.info.features), self.name)

    @property
    def version(self) -> str:
        """Changes with the data set's files."""
        files = self.builder.config.data_files or {}
        return repr([(split, list(names), getattr(names, "origin_metadata", None)) for split, names in files.items()])

    def streamed(self) -> "HubDataset":
        return replace(self, is_streamed=True)

    def file_sizes(self, *splits: str) -> dict[str, int]:
        files = self.builder.config.data_files or {}
        places = {name: fsspec.url_to_fs(name) for split in splits or files for name in files[split]}
        return {name: system.size(path) for name, (system, path) in places.items()}

    def bytes_to_fetch(self, cache_dir: Path) -> dict[Path, int]:
        """What `datasets` has still to write, by folder: the files, and their copy in Arrow's format.

        Args:
            cache_dir: The one that stood in for `datasets`' own in `find`.
        """
        root = Path(datasets.config.HF_DATASETS_CACHE)
        if self.is_streamed or (root / Path(self.builder.cache_dir).relative_to(cache_dir)).exists():
            return {}
        with reported_as(f"cannot open the data set {self.name}", Exception):
            sizes = self.file_sizes()
        needs = {root: self.builder.info.dataset_size or round(ARROW_BYTES_PER_BYTE * sum(sizes.values()))}
        if remote := sum(size for name, size in sizes.items() if "://" in name):
            hub, repository = Path(constants.HF_HUB_CACHE), self.name.partition(":")[0].replace("/", "--")
            needs[hub] = max(0, remote - size_of(hub / f"datasets--{repository}" / "blobs"))
        return needs

    def pieces(self, split: str) -> list[Piece]:
        """Ranges of rows or, of a data set that is streamed, its files."""
        dataset = self._open(split)
        count = (
            dataset.num_shards if self.is_streamed else min(len(dataset), math.ceil(dataset.data.nbytes / PIECE_BYTES))
        )
        return [Piece(number, count) for number in range(count)]

    def rows(self, split: str, columns: Sequence[str], piece: Piece = WHOLE) -> Iterator[Row]:
        dataset = self._open(split)
        with reported_as(f"cannot load the {split} split of {self.name}", Exception):
            present = dataset.column_names or list(next(iter(dataset), columns))
            names = [present[index] for index in find_columns(columns, present, self.name)]
            where, before = f"{self.name}, {split}", 0
            if piece != WHOLE:
                if self.is_streamed:
                    where += f" file {piece.number + 1},"
                else:  # the first pieces are one row longer
                    before = len(dataset) // piece.of * piece.number + min(piece.number, len(dataset) % piece.of)
                dataset = dataset.shard(piece.of, piece.number, contiguous=True)
            for number, record in enumerate(dataset.select_columns(names), start=before + 1):
                yield f"{where} row {number}", [record[name] for name in names]

    def _open(self, split: str) -> Any:
        if split not in self._splits:
            with reported_as(f"cannot load the {split} split of {self.name}", Exception):
                if not self.is_streamed:
                    self.builder.download_and_prepare()
                load = self.builder.as_streaming_dataset if self.is_streamed else self.builder.as_dataset
                self._splits[split] = load(split=split)
        return self._splits[split]
