import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from transformers import AttentionInterface, AutoModel, AutoModelForMaskedLM

from base_dacbert import cpu_products
from dacbert.doctor import reference
from modeling_dacbert import (
    DacbertConfig,
    DacbertForChunkMaskedLM,
    DacbertForMaskedLM,
    DacbertForSequenceClassification,
    DacbertModel,
)
from modeling_dacbert.chunk_layout_dacbert import lay_out_chunks
from modeling_dacbert.chunk_rules_dacbert import cut_chunks
from tests.support import gradients, random_batch, small_model
from training_dacbert.hardware import operations
from training_dacbert.pretraining.batches import to_device, validation_batches
from training_dacbert.pretraining.stages import EncoderStage, SubmodelStage

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
POSITIONS = pytest.mark.parametrize("positions", ["sinusoidal", "rotary"])
ATTENTIONS = pytest.mark.parametrize("attention", ["eager", "sdpa"])


@POSITIONS
@ATTENTIONS
@pytest.mark.parametrize(
    "settings",
    [{}, {"share_embeddings": True}, {"agreement_types": ["COMP", "DOBJ"]}, {"agreement_types": []}],
    ids=str,
)
def test_outputs_and_gradients_equal_the_plain_reference(positions, attention, settings):
    model = small_model(position_embedding_type=positions, attn_implementation=attention, **settings)
    batch = random_batch()
    outputs = model(**batch)
    logits, loss = reference.masked_lm(model, **batch)
    assert_close(outputs.logits, logits, **CLOSE)
    assert_close(gradients(model, outputs.loss), gradients(model, loss), **CLOSE)


@POSITIONS
@pytest.mark.parametrize("shared", [False, True])
def test_stage_1_equals_the_plain_reference(positions, shared):
    model = small_model(DacbertForChunkMaskedLM, position_embedding_type=positions, share_embeddings=shared)
    batch = random_batch()
    loss, expected = model(**batch).loss, reference.chunk_masked_lm_loss(model, **batch)
    assert_close(loss, expected, **CLOSE)
    assert_close(gradients(model, loss), gradients(model, expected), **CLOSE)


def test_flash_attention_is_given_the_chunks_edges():
    """The kernel needs a GPU. This stands in for it, keeping to the variable-length contract."""

    def flash(module, query, key, value, attention_mask, cu_seq_lens_q=None, max_length_q=None, **kwargs):
        assert attention_mask is None
        if cu_seq_lens_q is None:
            return scaled_dot_product_attention(query, key, value).transpose(1, 2), None
        sizes = cu_seq_lens_q.diff().tolist()
        calls.append(sizes)
        assert cu_seq_lens_q.dtype == torch.int32
        assert max(sizes) <= max_length_q
        pieces = (states.transpose(0, 1).flatten(1, 2).split(sizes, dim=1) for states in (query, key, value))
        return torch.cat(list(map(scaled_dot_product_attention, *pieces)), dim=1).transpose(0, 1), None

    calls = []
    AttentionInterface.register("flash_stand_in", flash)
    model, batch = small_model(position_embedding_type="rotary"), random_batch()
    expected = model(**batch).logits
    model.config._attn_implementation = "flash_stand_in"  # the public setter would look for the real kernel
    assert_close(model(**batch).logits, expected, **CLOSE)
    assert len(calls) == 4 * model.config.num_submodel_layers


@POSITIONS
@ATTENTIONS
@pytest.mark.parametrize("left, right", [(0, 0), (0, 7), (7, 0), (3, 4)])
def test_a_row_does_not_depend_on_its_batch_or_padding(positions, attention, left, right):
    model = small_model(position_embedding_type=positions, attn_implementation=attention)
    row, others = random_batch(rows=1, seed=1), random_batch(rows=4, tokens=40 + left + right, seed=2)
    row["chunk_lengths"][0, -2] = 6  # would reach into the padding
    padded = {
        "input_ids": torch.cat([others["input_ids"], pad(row["input_ids"], (left, right), value=9)]),
        "chunk_lengths": torch.cat([others["chunk_lengths"], pad(row["chunk_lengths"], (0, 0, left, right), value=2)]),
        "attention_mask": torch.cat([torch.ones_like(others["input_ids"]), pad(torch.ones(1, 40), (left, right))]),
    }
    assert_close(model(**padded).logits[-1:, left : left + 40], model(**row).logits, **CLOSE)


def test_the_id_under_a_mask_changes_no_logit(data):
    """From the stored rows on: the masker, the submodels and the encoder."""
    rows = data.validation.select(range(16))

    def masked_batch(change):
        ids = torch.tensor(rows.to_dict()["input_ids"])
        stored = rows.remove_columns("input_ids").add_column("input_ids", change(ids).tolist())
        return validation_batches(stored.cast_column("input_ids", rows.features["input_ids"]), data.tokenizer, 16, 16)[
            0
        ]

    before = masked_batch(lambda ids: ids)
    is_masked = before["input_ids"] == data.tokenizer.mask_token_id
    after = masked_batch(lambda ids: torch.where(is_masked, 5 + (ids + 1) % 500, ids))
    assert is_masked.any()
    assert (before["labels"] != after["labels"])[is_masked].all()
    model = small_model()
    assert_close(model(**after).logits, model(**before).logits, atol=0, rtol=0)


@POSITIONS
@pytest.mark.parametrize("settings", [{}, {"share_embeddings": True}, {"agreement_types": []}], ids=str)
def test_save_and_load_give_the_same_logits(positions, settings, tmp_path):
    model, batch = small_model(position_embedding_type=positions, **settings), random_batch()
    for parameter in model.parameters():  # so that a weight which loading resets would show
        parameter.data += torch.randn_like(parameter) / 10
    model.save_pretrained(tmp_path)
    loaded = AutoModelForMaskedLM.from_pretrained(tmp_path)
    assert_close(loaded(**batch).logits, model(**batch).logits)
    assert loaded.decoder.weight is loaded.model.tok_embeddings.weight
    assert_close(AutoModel.from_pretrained(tmp_path)(**batch)[0], model.model(**batch)[0])


@pytest.mark.parametrize("count", [None, 1], ids=["alone", "with Trainer's count"])
def test_a_regression_target_of_minus_100_is_a_target(count):
    targets = torch.tensor([-100.0, 2.0, -100.0])
    model = small_model(DacbertForSequenceClassification, num_labels=1)
    outputs = model(**random_batch() | {"labels": targets}, num_items_in_batch=count)
    assert_close(outputs.loss, (outputs.logits[:, 0] - targets).square().mean())


@pytest.mark.parametrize("kind", [DacbertForMaskedLM, DacbertForChunkMaskedLM])
def test_accumulated_and_full_batch_gradients_agree(kind):
    model, batch = small_model(kind).train(), random_batch(rows=5)
    count = (batch["labels"] != -100).sum()
    parts = [{name: values[rows] for name, values in batch.items()} for rows in (slice(0, 1), slice(1, 5))]
    accumulated = gradients(model, sum(model(**part, num_items_in_batch=count).loss for part in parts))
    assert_close(accumulated, gradients(model, model(**batch).loss), **CLOSE)


@pytest.mark.parametrize("kind", [DacbertForMaskedLM, DacbertForChunkMaskedLM])
def test_gradient_checkpointing_recomputes_and_changes_nothing(kind):
    model, batch = small_model(kind, position_embedding_type="rotary").train(), random_batch()
    expected = gradients(model, model(**batch).loss)
    calls = []
    model.base_model.submodels["SV"].stack.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    model.gradient_checkpointing_enable()
    assert_close(gradients(model, model(**batch).loss), expected)
    assert len(calls) == 2


def test_training_decodes_only_labelled_tokens():
    model, batch = small_model(), random_batch()
    dense, sparse = model(**batch), model.train()(**batch)
    assert_close(sparse.logits, dense.logits[batch["labels"] != -100], **CLOSE)
    assert_close(sparse.loss, dense.loss)


@pytest.mark.parametrize("kind", [DacbertForMaskedLM, DacbertForChunkMaskedLM])
def test_every_weight_gets_a_finite_gradient_without_any_chunk(kind):
    model, batch = small_model(kind).train(), random_batch()
    model(**batch | {"chunk_lengths": torch.zeros_like(batch["chunk_lengths"])}).loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_hidden_states_and_attentions_are_the_encoders():
    model = small_model(DacbertModel, num_hidden_layers=3, attn_implementation="eager")
    outputs = model(**random_batch(tokens=300), output_hidden_states=True, output_attentions=True)
    assert [states.shape for states in outputs.hidden_states] == [(3, 300, 16)] * 4
    assert [weights.shape for weights in outputs.attentions] == [(3, 2, 300, 300)] * 3
    assert outputs.hidden_states[-1] is outputs.last_hidden_state


@POSITIONS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_close(positions, dtype, tmp_path):
    model, batch = small_model(position_embedding_type=positions, initializer_range=0.1), random_batch()
    model.save_pretrained(tmp_path)
    expected = model(**batch).logits
    assert_close(
        AutoModelForMaskedLM.from_pretrained(tmp_path, dtype=dtype)(**batch).logits.float(), expected, atol=0.1, rtol=0
    )
    with torch.autocast("cpu", dtype):
        assert_close(model(**batch).logits.float(), expected, atol=0.1, rtol=0)


def test_the_default_config_is_the_papers_model():
    with torch.device("meta"):
        model = DacbertModel(DacbertConfig())
    layer = 4 * 768**2 + 3 * 768 * 1536 + 4 * 768
    around_layers = 32768 * 768 + 4 * 768 + 1
    assert model.num_parameters() == (14 + 4 * 2) * layer + 5 * around_layers + 4 * 768 + 2 * 768
    assert small_model().model.encoder.positions.scale.item() == 16**-0.5


@given(rows=st.integers(1, 6), tokens=st.integers(1, 60), seed=st.integers(0, 10**6))
def test_the_layout_holds_each_chunk_once(rows, tokens, seed):
    lengths = random_batch(rows, tokens, seed)["chunk_lengths"]
    layouts = lay_out_chunks(DacbertConfig(), lengths[..., 0], lengths)
    for layout, cut in zip(layouts.values(), cut_chunks(lengths.numpy()).reshape(-1, 4).T, strict=True):
        expected = sorted((start + place, place) for start, length in enumerate(cut) for place in range(length))
        slots = torch.stack([layout.token_index, layout.position_ids], dim=-1)[layout.is_token]
        assert sorted(map(tuple, slots.tolist())) == expected
        assert not layout.position_ids[:, 0].any()


def test_real_chunks_are_laid_out_with_little_padding(data):
    (batch,) = validation_batches(data.train, data.tokenizer, 512, 512)
    layouts = lay_out_chunks(DacbertConfig(), batch["input_ids"], batch["chunk_lengths"]).values()
    assert sum(layout.is_token.numel() for layout in layouts) < 1.05 * batch["chunk_lengths"].sum()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"chunk_lengths": None}, "tokenizer returns both"),
        ({"chunk_lengths": torch.zeros(3, 39, 4)}, r"\(3, 39, 4\).*\(3, 40, 4\)"),
        ({"chunk_lengths": torch.full((3, 40, 4), -100)}, "holds -100"),
        ({"attention_mask": torch.ones(3, 1, 40, 40)}, "attention_mask"),
        ({"position_ids": torch.arange(40)[None] % 20}, "packed"),
        ({"input_ids": None, "inputs_embeds": torch.zeros(3, 40, 16)}, "own embedding tables"),
        ({"output_attentions": True}, "eager"),
    ],
)
def test_wrong_inputs_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        small_model()(**random_batch() | change)


@pytest.mark.parametrize(
    "settings", [{"agreement_types": ["sv"]}, {"agreement_types": ["SV", "SV"]}, {"hidden_size": 100}], ids=str
)
def test_wrong_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DacbertConfig(**settings)


def test_a_checkpoint_from_a_later_release_is_refused(tmp_path):
    small_model().save_pretrained(tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    assert stored["format_version"] == 1
    (tmp_path / "config.json").write_text(json.dumps(stored | {"format_version": 2}))
    with pytest.raises(ValueError, match="Upgrade"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("stage", "kind"), [(SubmodelStage, DacbertForChunkMaskedLM), (EncoderStage, DacbertForMaskedLM)]
)
def test_planned_batches_compile_once_as_one_graph_and_equal_the_plain_path(stage, kind):
    def keep(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    model, graphs = small_model(kind, num_hidden_layers=1, num_submodel_layers=1), []
    compiled, sizes = torch.compile(model, backend=keep, fullgraph=True), set()
    for seed in range(5):
        batch = random_batch(6, seed=seed)
        batch["chunk_lengths"][..., 0] *= seed != 3
        inputs = to_device(stage.inputs(batch, model.config), torch.device("cpu"))
        sizes.add(tuple(len(layout.is_token) for layout in inputs["chunk_layouts"].values()))
        loss, expected = compiled(**inputs).loss, model(**batch).loss
        assert_close(loss, expected, **CLOSE)
        assert_close(gradients(model, loss), gradients(model, expected), **CLOSE)
    assert len(graphs) == (2 if stage is SubmodelStage else 1)  # no prediction at all is a case of its own
    assert len(sizes) > 2


def test_the_operations_of_a_step_are_those_that_torch_counts():
    model = small_model(agreement_types=[], attn_implementation="eager")
    inputs = EncoderStage.inputs(random_batch(), model.config)
    with FlopCounterMode(display=False) as counter:
        model(**inputs).loss.backward()
    assert operations(model.config, inputs) == counter.get_total_flops()


def test_products_by_convolution_equal_the_plain_ones(monkeypatch):
    monkeypatch.setattr(cpu_products, "SMALLEST", 1)
    plain, fast, batch = small_model().train(), small_model().train(), random_batch()
    cpu_products.use_convolutions(fast)
    assert_close(gradients(fast, fast(**batch).loss), gradients(plain, plain(**batch).loss), **CLOSE)
