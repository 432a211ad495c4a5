from types import SimpleNamespace

import numpy as np

from benchmarks import vectors
from tests.support import saved

ANGLES = {"same": 0, "near": 0.3, "far": 1.5, "q1": 0.1, "q2": 1.4, "q3": 1.6}


def test_similarity_search_and_drift_of_known_vectors(tmp_path, monkeypatch):
    similar = "sentence1\tsentence2\tscore\nsame\tsame\t5.0\nsame\tnear\t3.5\nsame\tfar\t0.5\n"
    answers = "question\tsentence\tlabel\nq1\tsame\tentailment\nq2\tfar\tentailment\nq3\tfar\tentailment\n"
    for part in ("train", "dev"):
        saved(tmp_path, f"STS-B/{part}.tsv", similar)
        saved(tmp_path, f"QNLI/{part}.tsv", answers + "q1\tnear\tnot_entailment\n")

    def embed(model, texts, quiet):
        changed = {"original": {}, "drifted": {"q1": 0.1 + np.pi}}[model]
        angles = np.array([(ANGLES | changed)[text] for text in texts])
        return SimpleNamespace(vectors=3 * np.stack([np.cos(angles), np.sin(angles)], axis=1))

    monkeypatch.setattr(vectors.dacbert, "embed", embed)
    _, *lines = vectors.table(tmp_path, ["original", "drifted"])
    assert lines == ["| original | 100.0 | 100.0 | 1.000 |", "| drifted | 100.0 | 66.7 | 0.833 |"]
