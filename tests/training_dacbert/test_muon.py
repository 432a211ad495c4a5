import copy

import torch
from torch.optim import AdamW, Muon
from torch.testing import assert_close

from tests.support import SHORT_RUN, pretrain, random_batch, small_model, weights
from training_dacbert.pretraining.muon import MuonAndAdamW


def test_it_is_muon_on_the_layers_matrices_and_adamw_on_the_rest():
    ours = small_model()
    theirs = copy.deepcopy(ours)
    named = dict(theirs.named_parameters())
    matrices = [named.pop(name) for name in list(named) if name.endswith("_proj.weight")]
    joined = MuonAndAdamW(ours, AdamW(ours.parameters(), 1e-2), 1e-2, 0.1, bf16=True)
    apart = [Muon(matrices, 1e-2, 0.1, adjust_lr_fn="match_rms_adamw"), AdamW(named.values(), 1e-2)]
    for seed in range(3):
        for model, optimisers in ((ours, [joined]), (theirs, apart)):
            model(**random_batch(seed=seed)).loss.backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    assert not torch.equal(ours.decoder.weight, small_model().decoder.weight)


def test_without_bf16_no_product_is_in_bf16():
    moves = []
    for bf16 in (True, False):
        model = small_model()
        weight = model.model.encoder.layers[0].mlp.up_proj.weight
        before = weight.detach().clone()
        model(**random_batch()).loss.backward()
        with torch.profiler.profile(record_shapes=True) as profile:
            MuonAndAdamW(model, AdamW(model.parameters()), 1e-2, 0, bf16).step()
        products = [event.input_dtypes[0] for event in profile.events() if event.name == "aten::addmm"]
        assert set(products) == {"c10::BFloat16" if bf16 else "float"}
        moves.append(weight.detach() - before)
    assert (moves[0] - moves[1]).norm() < 0.1 * moves[0].norm()


def test_a_run_with_muon_resumes_to_the_same_weights(data, finished_run, tmp_path):
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--muon"]
    pretrain(tmp_path, *flags)
    expected = weights(tmp_path)
    (tmp_path / "run.json").write_text((tmp_path / "stage1/run.json").read_text())  # as before stage 2 ended
    pretrain(tmp_path, *flags, f"--resume_from_checkpoint={tmp_path / 'checkpoint-4'}")
    assert_close(weights(tmp_path), expected, atol=0, rtol=0)
    name = "model.encoder.layers.0.mlp.up_proj.weight"
    assert not torch.allclose(expected[name], weights(finished_run)[name], atol=1e-4)
    assert "Muon and AdamW" in (tmp_path / "README.md").read_text()
