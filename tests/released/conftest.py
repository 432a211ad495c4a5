import shutil

import pytest
from matplotlib.figure import Figure

from .samples import V1, read_json, unpack


@pytest.fixture(autouse=True)
def blank_figures(monkeypatch):
    """No figure is compared, and drawing them would take a third of these tests' time."""
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda _, *args, **kwargs: save(Figure((1, 1)), *args, **kwargs))


@pytest.fixture(scope="session")
def recorded():
    return read_json(V1 / "outputs.json")


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    unpack(folder)
    return folder


@pytest.fixture
def copy_samples(unpacked, tmp_path, monkeypatch):
    """Copies the named folders into a new working directory, since the stored runs name their inputs relatively."""
    monkeypatch.chdir(tmp_path)

    def copy(*names):
        for name in names:
            shutil.copytree(unpacked / name, tmp_path / name)

    return copy
