import copy

import pytest
import torch

from benchmarks.candidates import change_inputs, change_model
from benchmarks.rival import checked_difference, reference_gradients
from benchmarks.rows import Rows
from benchmarks.steps import FixedShapeStep, Step, config_of
from dacbert.commands.pretrain import parse
from modeling_dacbert import DacbertConfig, DacbertForMaskedLM
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from training_dacbert.pretraining.data.model_inputs import masked_lm_inputs
from training_dacbert.pretraining.models import build_config

SHAPE = {"vocab_size": 64, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "num_hidden_layers": 1}


def shipped_model(**settings):
    torch.manual_seed(0)
    model = DacbertForMaskedLM(DacbertConfig(**SHAPE, **settings))
    for weight in model.parameters():  # so that no two submodels have the same norms or positions
        weight.data += 0.05 * torch.randn_like(weight)
    return model


def two_batches(size=2):
    """They differ in their numbers of chunks and of labels."""
    rows = Rows(None)
    first, second = (rows.batch(size, SHAPE["vocab_size"]) for _ in range(2))
    second["labels"][0, :64] = IGNORE_INDEX
    return [first, second]


def inputs_of(model, batches, switches=()):
    return change_inputs([masked_lm_inputs(batch, model.config) for batch in batches], switches)


@pytest.mark.parametrize("settings", [{}, {"position_embedding_type": "rotary", "share_embeddings": True}])
@pytest.mark.parametrize("name", ["joined", "batched", "cuda_graphs", "joined+batched+cuda_graphs"])
def test_an_exact_candidate_gives_the_shipped_scores_and_gradients_under_the_same_names(name, settings):
    shipped, batches, switches = shipped_model(**settings), two_batches(), name.split("+")
    changed = copy.deepcopy(shipped)
    change_model(changed, switches)
    for plain, padded in zip(inputs_of(shipped, batches), inputs_of(changed, batches, switches), strict=True):
        expected, found = shipped(**plain), changed(**padded)
        torch.testing.assert_close(dict(found), dict(expected))
        (expected.loss + found.loss).backward()
    assert list(changed.state_dict()) == list(shipped.state_dict())
    torch.testing.assert_close(
        *({name: weight.grad for name, weight in model.named_parameters()} for model in (changed, shipped))
    )


@pytest.mark.parametrize("name", ["bf16_residual", "bf16_residual+joined+batched+cuda_graphs"])
def test_a_bf16_stream_stays_bf16_and_close_to_the_shipped_model(name):
    model, batches, switches = shipped_model(), two_batches(), name.split("+")
    names, loss = list(model.state_dict()), model(**batches[0]).loss
    expected = reference_gradients(model, batches)
    change_model(model, switches)
    streams = []
    model.model.encoder.final_norm.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0].dtype))
    step = FixedShapeStep(model, inputs_of(model, batches, switches), torch.bfloat16)
    assert checked_difference(step, expected) < 0.03
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(**step.batches[0]).loss, loss, rtol=0.01, atol=0)
    assert set(streams) == {torch.bfloat16}
    assert list(model.state_dict()) == names


def test_a_larger_micro_batch_gives_the_gradients_of_its_parts():
    model, batches = shipped_model(), two_batches(32)
    expected = reference_gradients(model, batches)
    assert checked_difference(Step(model, inputs_of(model, batches)), expected) < 1e-5


def test_cuda_graphs_get_the_same_shapes_from_every_batch():
    def shapes(inputs):
        return [inputs["target_places"].shape, *(p.shape for parts in inputs["chunk_layouts"].values() for p in parts)]

    model, batches = shipped_model(), two_batches()
    plain, padded = (list(map(shapes, inputs_of(model, batches, switches))) for switches in ([], ["cuda_graphs"]))
    assert plain[0] != plain[1]
    assert padded[0] == padded[1]


@pytest.mark.parametrize("factor", [0.0, torch.nan])
def test_the_check_names_a_part_with_wrong_gradients(factor):
    model, batches = shipped_model(), two_batches()
    expected = reference_gradients(model, batches)
    model.model.submodels["SV"].tok_embeddings.weight.register_hook(lambda gradient: factor * gradient)
    with pytest.raises(RuntimeError, match="gradients of submodels differ"):
        checked_difference(Step(model, inputs_of(model, batches)), expected)


@pytest.mark.parametrize("recipe", ["tiny", "small", "paper"])
def test_a_benchmarks_shape_is_the_one_that_its_recipe_trains(recipe, tmp_path):
    settings = parse([f"--recipe={recipe}", f"--output_dir={tmp_path}", "--train_file=text.txt"])
    trained = build_config(settings.model)
    trained.vocab_size = settings.data.vocab_size or trained.vocab_size
    assert config_of(recipe).to_dict() == trained.to_dict()
