import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline

import dacbert
from dacbert.cli import main
from model_cards.cards import CardOptions, dataset_card
from modeling_dacbert import DacbertForChunking, DacbertForChunkMaskedLM, DacbertForMaskedLM
from modeling_dacbert.chunk_rules_dacbert import covered_tokens, cut_chunks
from preprocessing.arguments import DataArguments
from preprocessing.rows.prepare import prepare
from tests.support import SHORT_RUN, SMALL, error_of, pretrain, random_batch, read_record, small_model, weights
from training_dacbert.pretraining.batches import Masker
from training_dacbert.pretraining.chunker import DistillationBatches
from training_dacbert.pretraining.trainer import PretrainingTrainer

CHUNKER = {"hidden_size": 8, "dilations": [1, 4], "boundary_token_ids": [2, 3, 0]}


def chunker_weights(folder):
    return {name.removeprefix("model."): value for name, value in weights(folder).items() if "chunker." in name}


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_and_the_batch_change_no_score(side):
    chunker, ids = small_model(chunker=CHUNKER).model.chunker, random_batch()["input_ids"]
    kept = slice(15, None) if side == "left" else slice(25)
    mask = torch.ones_like(ids)
    mask[1] = 0
    mask[1, kept] = 1
    assert_close(chunker(ids, mask)[1, kept], chunker(ids[1:2, kept])[0], atol=1e-5, rtol=1e-5)
    assert not chunker.predict(ids, mask)[mask == 0].any()


def test_chunks_keep_their_limits_and_their_text():
    chunker, ids = small_model(chunker=CHUNKER).model.chunker, random_batch(8, 60)["input_ids"]
    ids[:, 0], ids[:, 30], ids[:, -1] = 2, 3, 3
    lengths = chunker.predict(ids).numpy()
    assert lengths.any() and (lengths == cut_chunks(lengths)).all()
    assert not covered_tokens(lengths)[:, [0, 30, -1]].any()
    assert chunker.predict(ids[:1, :1]).shape == (1, 1, 4)


@pytest.mark.parametrize("kind", [DacbertForMaskedLM, DacbertForChunkMaskedLM])
def test_given_chunks_win_and_the_chunker_stays_frozen(kind, tmp_path):
    small_model(kind, chunker=CHUNKER).save_pretrained(tmp_path)
    model, batch = kind.from_pretrained(tmp_path), random_batch()
    own = model.base_model.chunker.predict(batch["input_ids"])
    alone = model(input_ids=batch["input_ids"], labels=batch["labels"]).loss
    assert alone == model(**batch | {"chunk_lengths": own}).loss != model(**batch).loss
    model.resize_token_embeddings(610)
    assert model.base_model.chunker.tok_embeddings.num_embeddings == 610
    assert {"chunker" in name for name, weight in model.named_parameters() if not weight.requires_grad} == {True}
    assert not any(weight.requires_grad for weight in model.base_model.chunker.parameters())


def test_the_f1_is_that_of_exact_spans():
    model, batch = small_model(DacbertForChunking, chunker=CHUNKER), random_batch()
    predicted = model.chunker.predict(batch["input_ids"])
    gold = torch.where(
        torch.rand(predicted.shape) < 0.5, predicted, torch.from_numpy(cut_chunks(batch["chunk_lengths"].numpy()))
    )
    ours, theirs = ({(*place, int(x[tuple(place)])) for place in x.nonzero().tolist()} for x in (predicted, gold))
    right, out_of, _ = model(batch["input_ids"], gold).counts.sum(dim=0).tolist()
    assert (right, out_of) == (2 * len(ours & theirs), len(ours) + len(theirs))


def test_distillation_sees_masks_sentences_and_pairs(data):
    tokenizer = data.tokenizer
    batch = DistillationBatches(data.train, Masker(tokenizer, 0.15), 800, 0, 0, tokenizer=tokenizer)[0]
    ids, labels, mask = (batch[name].numpy() for name in ("input_ids", "labels", "attention_mask"))
    assert (ids == tokenizer.mask_token_id).any(axis=1).mean() == pytest.approx(0.5, abs=0.08)
    padded = np.flatnonzero(~mask.all(axis=1))
    assert len(padded) > 5 and (ids[padded, mask[padded].sum(axis=1) - 1] == tokenizer.sep_token_id).all()
    assert (labels[~mask] == -100).all() and (labels[mask] == cut_chunks(labels.clip(0), mask)[mask]).all()


def test_nothing_the_model_receives_depends_on_the_masked_words(learned_run, data, tmp_path, monkeypatch):
    """The whole training path, run twice on rows that differ in every word that ends up under a mask."""
    received, call, prepare_inputs = [], Masker.__call__, PretrainingTrainer._prepare_inputs

    def with_other_words(self, ids, seeds, *_):
        is_hidden = call(self, ids, seeds)["input_ids"] == self.mask_id
        return call(self, np.where(is_hidden, 5 + ids % 7, ids), seeds)

    monkeypatch.setattr(
        PretrainingTrainer, "_prepare_inputs", lambda *given: received.append(prepare_inputs(*given)) or received[-1]
    )
    flags = [f"--prepared_dir={data.folder}", f"--chunker_name_or_path={learned_run}", *SHORT_RUN, "--save_strategy=no"]
    pretrain(tmp_path / "a", *flags)
    monkeypatch.setattr(Masker, "__call__", with_other_words)
    pretrain(tmp_path / "b", *flags)
    for first, second in zip(received[: len(received) // 2], received[len(received) // 2 :], strict=True):
        assert not torch.equal(first.pop("labels"), second.pop("labels"))
        assert_close(first, second)
    assert any(layout.is_token.any() for inputs in received for layout in inputs["chunk_layouts"].values())


def test_a_run_distils_freezes_and_reports(learned_run):
    record, config = read_record(learned_run), json.loads((learned_run / "config.json").read_text())
    assert list(record["stages"]) == ["0", "1", "2"] and record["chunk_source"] == "learned"
    assert config["chunker"]["f1"]["POBJ"] == record["stages"]["0"]["validation"]["f1_POBJ"] > 0.1
    assert_close(chunker_weights(learned_run), chunker_weights(learned_run / "chunker"), atol=0, rtol=0)
    card = (learned_run / "README.md").read_text()
    assert f"| POBJ | {config['chunker']['f1']['POBJ']:.3f} |" in card and "leak-free" in card and "spacy" not in card
    assert list(AutoTokenizer.from_pretrained(learned_run)("a text")) == ["input_ids", "attention_mask"]
    assert len(pipeline("fill-mask", model=str(learned_run))(["A [MASK].", "It is in [MASK] list."], batch_size=2)) == 2


def test_only_a_sample_is_parsed(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("preprocessing.corpus.shards.SHARD_CHARS", 10_000)
    settings = {"vocab_size": 600, "max_seq_length": 32, "validation_split_percentage": 5, "chunker_sample_words": 5000}
    data = prepare(
        DataArguments(train_file=[str(corpus)], cache_dir=str(tmp_path), preprocessing_num_workers=1, **settings),
        "sample",
    )
    assert not data.has_chunks and data.tokenizer.parser is None
    assert 0 < len(data.parsed["train"]) < len(data.train) / 2 and len(data.parsed["validation"])
    assert len(list(tmp_path.glob("chunks/*/*"))) < len(list(tmp_path.glob("text/*"))) / 2
    card = dataset_card(data.record, CardOptions("you/rows")).text
    assert "--chunker learned" in card and "`chunk_lengths`" not in card


def test_the_papers_way_reports_both_losses(learned_run, finished_run, data, tmp_path, capsys):
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--save_strategy=no", "--chunker=spacy"]
    scores = pretrain(tmp_path, *flags, f"--chunker_name_or_path={learned_run}")["stages"]["2"]["validation"]
    assert scores["loss"] == read_record(finished_run)["stages"]["2"]["validation"]["loss"] != scores["leak_free_loss"]
    assert f"leaky loss {scores['loss']:.3f}" in (log := capsys.readouterr().out) and "leak-free loss" in log
    assert "leaky masked-token loss" in (tmp_path / "README.md").read_text()


def test_adding_a_chunker_changes_no_other_weight(learned_run, finished_run, tmp_path):
    flags = [f"--model_name_or_path={finished_run}", f"--chunker_name_or_path={learned_run / 'chunker'}"]
    main(["add-chunker", *flags, f"--output_dir={tmp_path}"])
    assert_close({name: weights(tmp_path)[name] for name in weights(finished_run)}, weights(finished_run))
    assert_close(chunker_weights(tmp_path), chunker_weights(learned_run))
    inputs = AutoTokenizer.from_pretrained(tmp_path)("The name is in the list.", return_tensors="pt")
    assert (
        "chunk_lengths" not in inputs
        and AutoModelForMaskedLM.from_pretrained(tmp_path)(**inputs).logits.isfinite().all()
    )


def test_the_analyses_work_with_it(learned_run, treebank):
    assert any(dacbert.explain(learned_run, "The value of the name is in the list.").chunks.values())
    assert "circular" in dacbert.study_norms(treebank, learned_run).warnings[0]


def test_refusals(learned_run, finished_run, corpus, data, tmp_path, capsys):
    other = prepare(DataArguments(train_file=[str(corpus)], cache_dir=str(tmp_path), vocab_size=300), "nothing").folder
    ours = f"--prepared_dir={data.folder}"
    for flags, message in [
        ([ours, f"--chunker_name_or_path={finished_run}"], "holds no learned chunker"),
        ([ours, f"--model_name_or_path={learned_run / 'chunker'}"], "Give it as --chunker_name_or_path"),
        ([ours, "--chunker=learned", "--architecture=crammed"], "reads no chunks"),
        ([f"--prepared_dir={other}", f"--chunker_name_or_path={learned_run}"], "another vocabulary"),
        ([f"--prepared_dir={other}", "--chunker=learned"], "no parsed rows"),
    ]:
        assert message in error_of(
            capsys, "pretrain", f"--output_dir={tmp_path / 'out'}", "--max_steps=1", *SMALL, *flags
        )
