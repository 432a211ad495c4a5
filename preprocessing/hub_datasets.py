"""Named columns from a data set on the Hub."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import datasets
import fsspec
from huggingface_hub import constants

from base_dacbert.errors import reported_as
from base_dacbert.files.disk import size_of
from base_dacbert.files.tables import Row, find_columns

ARROW_BYTES_PER_BYTE = 1.7  # of text in Parquet files, for a data set whose card gives no size


@dataclass(frozen=True)
class HubDataset:
    name: str
    builder: datasets.DatasetBuilder
    is_streamed: bool = False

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

    def rows(self, split: str, columns: Sequence[str]) -> Iterator[Row]:
        with reported_as(f"cannot load the {split} split of {self.name}", Exception):
            if not self.is_streamed:
                self.builder.download_and_prepare()
            dataset = (self.builder.as_streaming_dataset if self.is_streamed else self.builder.as_dataset)(split=split)
            present = dataset.column_names or list(next(iter(dataset), columns))
            names = [present[index] for index in find_columns(columns, present, self.name)]
            for number, record in enumerate(dataset.select_columns(names), start=1):
                yield f"{self.name}, {split} row {number}", [record[name] for name in names]
