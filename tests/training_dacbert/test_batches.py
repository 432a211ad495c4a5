import numpy as np
import pytest
import torch
from torch.testing import assert_close

from preprocessing.rows.prepared import read_rows
from training_dacbert.pretraining.data import row_order
from training_dacbert.pretraining.data.batches import Masker, TrainingBatches, validation_batches
from training_dacbert.pretraining.data.row_order import RowOrder


def batches(data, size, seed=0, **settings):
    return TrainingBatches(data.train, Masker(data.tokenizer, 0.15), size, seed, stage=2, **settings)


def unmasked(batch):
    return torch.where(batch["labels"] == -100, batch["input_ids"], batch["labels"])


def test_masking_follows_bert(data):
    ids = np.random.default_rng(0).integers(5, 600, (1000, 101))
    ids[:, 0] = data.tokenizer.cls_token_id
    batch = Masker(data.tokenizer, 0.15)(ids, [[row] for row in range(1000)])
    is_predicted = batch["labels"] != -100
    shown = batch["input_ids"][is_predicted]
    assert (is_predicted.sum(axis=1) == 15).all()
    assert not is_predicted[:, 0].any()
    assert (batch["labels"][is_predicted] == ids[is_predicted]).all()
    assert (batch["input_ids"][~is_predicted] == ids[~is_predicted]).all()
    assert (shown == data.tokenizer.mask_token_id).mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == ids[is_predicted]).mean() == pytest.approx(0.1, abs=0.01)
    assert set(shown) & set(data.tokenizer.all_special_ids) == {data.tokenizer.mask_token_id}


def test_each_epoch_has_every_row_in_a_new_order_under_new_masks(data):
    size = len(data.train)
    first, second = batches(data, size)[0], batches(data, size)[size]
    stored = sorted(read_rows(data.train, np.arange(size))["input_ids"].tolist())
    assert sorted(unmasked(first).tolist()) == sorted(unmasked(second).tolist()) == stored
    assert not torch.equal(unmasked(first), unmasked(second))
    assert sorted(first["labels"].tolist()) != sorted(second["labels"].tolist())


def test_rows_and_masks_depend_on_the_seed_and_cursor_alone(data):
    cursor = len(data.train) - 3  # across an epoch's end
    whole, halves = batches(data, 8)[cursor], [batches(data, 4)[cursor + offset] for offset in (0, 4)]
    assert_close({name: torch.cat([half[name] for half in halves]) for name in whole}, whole)
    assert not torch.equal(batches(data, 8, seed=1)[cursor]["labels"], whole["labels"])


def test_thinning_keeps_each_types_share(data):
    batch = batches(data, 600, chunk_shares=(0.5, 1, 0.25, 1))[0]
    everything, thinned = batch["chunk_lengths"], batch["chunk_lengths"] * batch["is_chunk_kept"]
    kept = thinned.count_nonzero(dim=(0, 1)) / everything.count_nonzero(dim=(0, 1))
    assert kept.tolist() == pytest.approx([0.5, 1, 0.25, 1], abs=0.05)


def test_validation_masks_do_not_depend_on_the_batch_size(data):
    (whole,), parts = (validation_batches(data.validation, data.tokenizer, 10, size) for size in (10, 3))
    assert len(whole["labels"]) == 10
    assert torch.equal(torch.cat([part["labels"] for part in parts]), whole["labels"])


@pytest.mark.parametrize("stretch", [1, 3])
@pytest.mark.parametrize("num_rows", [1, 7, 8, 9, 30, 33])
def test_a_corpus_of_several_blocks_is_read_once_in_an_epoch_a_block_at_a_time(monkeypatch, num_rows, stretch):
    monkeypatch.setattr(row_order, "BLOCK_ROWS", 8)
    order = RowOrder(num_rows, stretch)
    read = [order.row_at(place, 0) for place in range(num_rows)]
    assert sorted(row for _, row in read) == list(range(num_rows))
    assert [block for block, _ in read] == sorted(block for block, _ in read)
    assert all(any(part.start <= row < part.stop for part in order.stretches(block)) for block, row in read)


def test_a_run_of_version_1_keeps_its_order_of_rows(monkeypatch):
    """The rows are those that release 0.1.0 gave."""
    monkeypatch.setattr(row_order, "BLOCK_ROWS", 8)
    assert [RowOrder(20, 1).row_at(place, 42, 2, 0)[1] for place in range(20)] == [
        3,
        0,
        12,
        18,
        9,
        15,
        6,
        16,
        1,
        19,
        13,
        10,
        7,
        4,
        8,
        14,
        2,
        17,
        11,
        5,
    ]


def test_each_block_is_read_ahead_once_in_long_stretches(data, monkeypatch):
    monkeypatch.setattr(row_order, "BLOCK_ROWS", len(data.train) // 2 + 1)
    asked, get = [], type(data.train).__getitem__
    monkeypatch.setattr(type(data.train), "__getitem__", lambda rows, key: asked.append(key) or get(rows, key))
    reader = batches(data, 4, stretch=50)
    reader[0], reader[4]
    *stretches, first, second = asked
    assert stretches == [slice(start, start + 50) for start in range(0, len(data.train), 100)]
    assert {row // 50 % 2 for row in first + second} == {0}
