import numpy as np
import pytest
import torch
from torch.testing import assert_close

from preprocessing.rows.prepared import read_rows
from training_dacbert.pretraining.batches import Masker, RowOrder, TrainingBatches, validation_batches


def batches(data, size, seed=0, **settings):
    return TrainingBatches(data.train, Masker(data.tokenizer, 0.15), size, seed, stream=2, **settings)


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


def test_a_share_of_the_rows_has_no_mask_and_the_others_are_as_ever(data):
    ids, seeds = np.random.default_rng(0).integers(5, 600, (1000, 101)), [[row] for row in range(1000)]
    ids[:, 0] = data.tokenizer.cls_token_id
    usual, batch = (Masker(data.tokenizer, 0.3, share)(ids, seeds) for share in (0, 0.1))
    has_mask = (batch["input_ids"] == data.tokenizer.mask_token_id).any(axis=1)
    assert has_mask.mean() == pytest.approx(0.9, abs=0.03)
    assert all((batch[name][has_mask] == usual[name][has_mask]).all() for name in batch)
    assert (batch["labels"][~has_mask] != -100).mean() == pytest.approx(0.3 * 0.2, abs=0.01)


def test_a_long_row_is_without_masks_as_often_as_a_short_one(data):
    batch = TrainingBatches(data.train, Masker(data.tokenizer, 0.3, 0.25), 1200, 0, stream=2, factor=4)[0]
    has_mask = (batch["input_ids"] == data.tokenizer.mask_token_id).any(dim=1)
    assert has_mask.float().mean() == pytest.approx(0.75, abs=0.08)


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
    monkeypatch.setattr("training_dacbert.pretraining.batches.BLOCK_ROWS", 8)
    order = RowOrder(num_rows, stretch)
    read = [order.row_at(place, 0) for place in range(num_rows)]
    assert sorted(row for _, row in read) == list(range(num_rows))
    assert [block for block, _ in read] == sorted(block for block, _ in read)
    assert all(any(part.start <= row < part.stop for part in order.stretches(block)) for block, row in read)


def test_a_run_of_version_1_keeps_its_order_of_rows(monkeypatch):
    """The rows are those that release 0.1.0 gave."""
    monkeypatch.setattr("training_dacbert.pretraining.batches.BLOCK_ROWS", 8)
    rows = [3, 0, 12, 18, 9, 15, 6, 16, 1, 19, 13, 10, 7, 4, 8, 14, 2, 17, 11, 5]
    assert [RowOrder(20, 1).row_at(place, 42, 2, 0)[1] for place in range(20)] == rows


def test_each_block_is_read_ahead_once_in_long_stretches(data, monkeypatch):
    monkeypatch.setattr("training_dacbert.pretraining.batches.BLOCK_ROWS", len(data.train) // 2 + 1)
    asked, get = [], type(data.train).__getitem__
    monkeypatch.setattr(type(data.train), "__getitem__", lambda rows, key: asked.append(key) or get(rows, key))
    reader = batches(data, 4, stretch=50)
    reader[0], reader[4]
    *stretches, first, second = asked
    assert stretches == [slice(start, start + 50) for start in range(0, len(data.train), 100)]
    assert {row // 50 % 2 for row in first + second} == {0}


@pytest.mark.parametrize("factor", [2, 4, 40])
def test_a_long_row_is_consecutive_text_under_one_cls(data, factor):
    stream = read_rows(data.train, np.arange(len(data.train)))["input_ids"][:, 1:].ravel().tolist() * 2
    rows = unmasked(batches(data, 3 * factor, factor=factor)[5])
    assert rows.shape == (3, 32 * factor) and (rows[:, 0] == data.tokenizer.cls_token_id).all()
    for row in rows[:, 1:].tolist():
        assert any(stream[start : start + len(row)] == row for start in range(0, len(stream), 31 * factor))


def test_in_a_long_row_each_word_keeps_its_head(tree_data):
    def arcs(factor):
        rows = tree_data.trees["train"]
        batch = TrainingBatches(rows, Masker(tree_data.tokenizer, 0.15), len(rows), 0, 2, factor=factor)[0]
        ids, trees = unmasked(batch), batch["trees"]
        row, place = trees[..., 1].nonzero().T
        ends = (ids[row, place], ids[row, place + trees[row, place, 0]], trees[row, place, 1])
        return set(map(tuple, torch.stack(ends, dim=1).tolist()))

    assert arcs(4) <= arcs(1) and len(arcs(4)) > 0.9 * len(arcs(1))


def test_long_validation_rows_have_the_masks_of_the_short_ones(data):
    (short,), (long,) = (validation_batches(data.validation, data.tokenizer, 999, 999, factor) for factor in (1, 4))
    assert torch.equal(long["labels"][1, 1:125], short["labels"][4:8, 1:].flatten())
    assert validation_batches(data.validation, data.tokenizer, 999, 999, len(data.validation)) == []
