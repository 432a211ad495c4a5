# FORWARDER
import logging
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import datasets

from base_dacbert.errors import InputError, reported_as
from base_dacbert.files.folders import each_once
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.tables import DELIMITED, JSON, PARQUET, Row, lacks_columns, read_table
from base_dacbert.files.text import content_suffix
from preprocessing.hub_datasets import HubDataset

logger = logging.getLogger(__name__)

HUB_BLIMP = "nyu-mll/blimp"
COLUMNS = ("sentence_good", "sentence_bad", "linguistics_term", "UID")
_PHENOMENA = {"s-selection": "argument_structure"}  # as its paper counts them


class Pair(NamedTuple):
    good: str
    bad: str
    phenomenon: str
    paradigm: str


def load_pairs(
    data_dir: Path | None, dataset_name: str, max_pairs: int | None, encoding: str | None = None
) -> list[Pair]:
    """The first `max_pairs` of each paradigm."""
    by_paradigm: dict[str, list[Pair]] = {}
    for where, cells in _from_files(data_dir, encoding) if data_dir else _from_hub(dataset_name):
        for name, cell in zip(COLUMNS, cells, strict=True):
            if not (isinstance(cell, str) and cell.strip()):
                raise InputError(f"{where}: {name} holds no text")
        good, bad, phenomenon, paradigm = (" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells)
        by_paradigm.setdefault(paradigm, []).append(Pair(good, bad, _PHENOMENA.get(phenomenon, phenomenon), paradigm))
    if not by_paradigm:
        raise InputError(f"{data_dir or dataset_name} holds no minimal pairs")
    return [pair for pairs in by_paradigm.values() for pair in islice(pairs, max_pairs)]


def _from_files(place: Path, encoding: str | None) -> Iterator[Row]:
    if not place.exists():
        raise InputError(f"--data_dir {place}: no such file or folder")
    files, flags = [place], TableFlags(encoding)
    if place.is_dir():
        files = [path for path in sorted(place.glob("[!.]*")) if content_suffix(path) in JSON + DELIMITED + PARQUET]
        files = each_once(filter(Path.is_file, files), logger)
        others = [path for path in files if lacks_columns(path, COLUMNS[:1], flags)]
        if others and others != files:
            logger.warning(f"Skipping what has no {COLUMNS[0]} in {place}: {', '.join(path.name for path in others)}")
            files = [path for path in files if path not in others]
    for path in files:
        yield from read_table(path, COLUMNS, flags)


def _from_hub(name: str) -> Iterator[Row]:
    with reported_as(f"cannot open the data set {name}", Exception, hint=". See --data_dir"):  # it raises many kinds
        paradigms = datasets.get_dataset_config_names(name)
    for paradigm in paradigms:
        yield from HubDataset.find(f"{name}:{paradigm}").rows("train", COLUMNS)
