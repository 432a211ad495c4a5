"""Named columns from a data set on the Hub."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import datasets

from base_dacbert.errors import reported_as
from base_dacbert.files.tables import Row, find_columns


@dataclass(frozen=True)
class HubDataset:
    name: str
    builder: datasets.DatasetBuilder
    is_streamed: bool = False

    @classmethod
    def find(cls, name: str, is_streamed: bool = False) -> "HubDataset":
        """Look up `owner/name` or `owner/name:configuration` without downloading it."""
        path, _, config = name.partition(":")
        with reported_as(f"cannot open the data set {name}", Exception):  # it raises many kinds
            return cls(name, datasets.load_dataset_builder(path, config or None), is_streamed)

    def check_columns(self, columns: Sequence[str]) -> None:
        if self.builder.info.features:
            find_columns(columns, list(self.builder.info.features), self.name)

    @property
    def version(self) -> str:
        """Changes with the data set's files."""
        files = self.builder.config.data_files or {}
        return repr([(split, list(names), getattr(names, "origin_metadata", None)) for split, names in files.items()])

    def rows(self, split: str, columns: Sequence[str]) -> Iterator[Row]:
        with reported_as(f"cannot load the {split} split of {self.name}", Exception):
            if not self.is_streamed:
                self.builder.download_and_prepare()
            dataset = (self.builder.as_streaming_dataset if self.is_streamed else self.builder.as_dataset)(split=split)
            present = dataset.column_names or list(next(iter(dataset), columns))
            names = [present[index] for index in find_columns(columns, present, self.name)]
            for number, record in enumerate(dataset.select_columns(names), start=1):
                yield f"{self.name}, {split} row {number}", [record[name] for name in names]
