"""A document's dependency trees, by characters, so that they suit any vocabulary. Tables hold them in three columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

TREE_COLUMNS = {"places": pa.list_(pa.int32()), "relations": pa.list_(pa.string()), "classes": pa.list_(pa.string())}


class Trees(NamedTuple):
    """Each field has an entry for each word."""

    places: np.ndarray  # rows `(words to its head, start, end)`; a root is its own head
    relations: list[str]
    classes: list[str]

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        places = np.concatenate([np.empty((0, 3), np.int64), *(part.places for part in parts)])
        relations = [relation for part in parts for relation in part.relations]
        return cls(places, relations, [name for part in parts for name in part.classes])

    @classmethod
    def from_cells(cls, row: Mapping[str, Any]) -> "Trees":
        return cls(np.array(row["places"], np.int64).reshape(-1, 3), row["relations"], row["classes"])

    def cells(self) -> dict[str, list]:
        return {"places": self.places.ravel().tolist(), "relations": self.relations, "classes": self.classes}


def tree_columns(documents: Iterable[Trees]) -> dict[str, list]:
    rows = [trees.cells() for trees in documents]
    return {name: [row[name] for row in rows] for name in TREE_COLUMNS}


def read_trees(table: pa.Table) -> list[Trees]:
    return list(map(Trees.from_cells, table.select(list(TREE_COLUMNS)).to_pylist()))
