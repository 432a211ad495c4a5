import numpy as np
import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

from modeling_dacbert.chunk_rules_dacbert import covered_tokens, cut_chunks
from modeling_dacbert.controls_dacbert import at_random_places, windows
from preprocessing.rows.prepared import read_rows
from tests.support import random_batch, small_model


def test_random_chunks_keep_their_lengths_and_lose_their_places(data):
    rows = read_rows(data.train, np.arange(300))
    lengths = rows["chunk_lengths"]
    moved = at_random_places(lengths, rows["input_ids"], np.ones(lengths.shape[:2], bool))
    assert (np.sort(moved, axis=1) == np.sort(lengths, axis=1)).all()
    assert (moved == cut_chunks(moved)).all() and not moved[:, 0].any()
    assert (moved == lengths)[lengths > 0].mean() < 0.08


def test_windows_cover_each_token_once_after_the_first():
    is_token = np.array([[False] * 3 + [True] * 22])
    assert covered_tokens(cut_chunks(windows(is_token), is_token)).sum(axis=-1).tolist() == [[0] * 4 + [1] * 21]


@pytest.mark.parametrize("control", ["random", "windows"])
def test_a_control_changes_the_output_but_padding_does_not(control):
    model, batch = small_model(chunk_control=control), random_batch()
    logits = model(**batch).logits
    assert not torch.allclose(logits, small_model()(**batch).logits)
    ids, lengths = pad(batch["input_ids"][1:2], (3, 2)), pad(batch["chunk_lengths"][1:2], (0, 0, 3, 2))
    assert_close(model(ids, ids > 0, lengths).logits[:, 3:-2], logits[1:2], atol=1e-4, rtol=1e-4)
