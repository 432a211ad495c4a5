"""Where the samples are, and how a result is compared with the one that the release gave."""

import json
import tarfile
from pathlib import Path

import pytest

from dacbert.cli import main

V1 = Path(__file__).parent.parent / "formats" / "v1"


def unpack(folder):
    with tarfile.open(V1 / "samples.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def run(*flags):
    """Each argument holds one or more words of a `dacbert` command."""
    main(" ".join(flags).split())


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def leaves(value, place=""):
    """Each number or string of nested dicts and lists, under its place."""
    if isinstance(value, dict | list | tuple) and value:
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, part in parts for name, leaf in leaves(part, f"{place}/{key}").items()}
    return {place: repr(value) if isinstance(value, dict | list | tuple) else value}


def assert_as_recorded(found, recorded, tolerance=1e-4):
    """The tolerance is for another CPU's rounding, which training amplifies."""
    assert leaves(found) == pytest.approx(leaves(recorded), abs=tolerance, nan_ok=True)
