"""A user's own objective, from outside the package."""

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import dacbert
from base_dacbert.checkpoints.run_record import TreeSample
from tests.support import read_record, small_model, stopped_copy, weights
from training_dacbert.pretraining.objectives import WIDTH, Setup, TreeHead


class SpotMasks(dacbert.Objective):
    def build(self, setup):
        self.head = torch.nn.Linear(setup.encoder.config.hidden_size, 1)

    def forward(self, batch):
        logits = self.head(batch.states).squeeze(-1)
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, (batch.labels != -100).float())


@pytest.fixture
def flags(tree_data):
    run = {"prepared_dir": tree_data.folder, "syntax_loss": 1, "max_steps": 4, "save_steps": 2, "eval_strategy": "no"}
    return run | {"total_batch_size": 8, "batch_ramp_share": 0, "use_cpu": True, "quiet": True}


@pytest.mark.parametrize("encoder", ["modernbert", "crammed", "bert"])
def test_it_trains_beside_the_syntax_loss_and_resumes(flags, bert, tmp_path, encoder):
    shape = {"architecture": encoder, "hidden_size": 32, "num_hidden_layers": 1}
    flags |= {"model_name_or_path": bert} if encoder == "bert" else shape
    plain = dacbert.pretrain(output_dir=tmp_path / "plain", **flags)
    own = SpotMasks()
    both = dacbert.pretrain(output_dir=tmp_path / "both", objectives=[own], **flags)
    assert both.validation.keys() == {*plain.validation, "spot_masks"} and "uas" in both.validation
    assert both.validation["loss"] != plain.validation["loss"]
    assert weights(both.folder).keys() == weights(plain.folder).keys()
    assert torch.equal(load_file(both.folder / "training/heads.safetensors")["spot_masks.head.weight"], own.head.weight)
    assert read_record(both.folder)["flags"]["objectives"] == ["spot_masks"]

    stopped_copy(both.folder, "checkpoint-2", resumed := tmp_path / "resumed")
    with pytest.raises(dacbert.InputError, match="objectives"):
        dacbert.pretrain(output_dir=resumed, **flags)
    dacbert.pretrain(output_dir=resumed, objectives=[SpotMasks()], **flags)
    assert_close(weights(resumed), weights(both.folder), rtol=0, atol=0)


def test_its_term_counts_the_same_whatever_the_micro_batch(flags, tmp_path):
    flags |= {"architecture": "modernbert", "hidden_size": 32, "num_hidden_layers": 1, "max_steps": 1}
    runs = (
        dacbert.pretrain(output_dir=tmp_path / str(n), objectives=[SpotMasks()], per_device_train_batch_size=n, **flags)
        for n in (2, 8)
    )
    split, whole = (run.history.grad_norm.dropna().item() for run in runs)
    assert split == pytest.approx(whole, rel=0.01)


def test_a_class_in_place_of_an_instance_is_refused(flags, tmp_path):
    with pytest.raises(dacbert.InputError, match="an instance of"):
        dacbert.pretrain(output_dir=tmp_path, objectives=[SpotMasks], **flags)


def test_a_tree_head_takes_over_its_labels_by_name(tree_data):
    def head_for(relations, classes):
        head = TreeHead(1.0)
        trees = TreeSample(**tree_data.record.trees.model_dump() | {"relations": relations, "classes": classes})
        head.build(Setup(small_model().base_model, tree_data.tokenizer, trees))
        return head

    old, new = head_for(["det", "obj"], ["NOUN", "VERB"]), head_for(["amod", "case", "obj"], ["VERB"])
    new.take_over(old.state_dict(), old.trees)
    assert torch.equal(new.relation.weight[2], old.relation.weight[1])
    assert torch.equal(new.projection.weight, old.projection.weight[[*range(4 * WIDTH), -1]])
