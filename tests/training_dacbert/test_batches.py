import numpy as np
import pytest
import torch
from torch.testing import assert_close

from preprocessing.rows.prepared import read_rows
from training_dacbert.pretraining.data.batches import Masker, TrainingBatches, shuffled_row, validation_batches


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


@pytest.mark.parametrize("num_rows", [1, 7, 8, 9, 30, 33])
def test_a_corpus_of_several_blocks_is_read_once_in_an_epoch(monkeypatch, num_rows):
    monkeypatch.setattr("training_dacbert.pretraining.data.batches.BLOCK_ROWS", 8)
    assert sorted(shuffled_row(place, num_rows, 0) for place in range(num_rows)) == list(range(num_rows))
