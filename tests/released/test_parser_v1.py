import tarfile

import conllu
import pytest

import dacbert

from .test_run_v4 import FORMATS


def test_a_parser_of_version_1_gives_the_trees_that_it_gave(tmp_path):
    with tarfile.open(FORMATS / "v4" / "parser.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    recorded = conllu.parse((tmp_path / "parsed.conllu").read_text())
    found = list(dacbert.Parser(tmp_path / "parser")(" ".join(one.metadata["text"] for one in recorded)))

    def probabilities(sentences):
        return [float(word["misc"].pop("HeadProb")) for one in sentences for word in one if word["head"] is not None]

    assert probabilities(found) == pytest.approx(probabilities(recorded), abs=0.011)
    assert [list(one) for one in found] == [list(one) for one in recorded] and len(found) == 2
