"""The forward pass in evaluation mode, which is in torch alone."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from modeling_dacbert import DacbertModel
from tests.support import random_batch, small_model

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
CHUNKER = {"hidden_size": 8, "dilations": [1, 4], "boundary_token_ids": [2, 3, 0]}
SHAPES = [(1, 1), (1, 3), (2, 24), (5, 71)]


def shallow(**settings):
    return small_model(DacbertModel, num_hidden_layers=1, num_submodel_layers=1, **settings)


def inputs(rows, tokens, with_chunks=True):
    batch = random_batch(rows, tokens, seed=tokens)
    mask = torch.ones(rows, tokens, dtype=torch.long)
    mask[1:2, tokens // 2 :] = 0
    return (batch["input_ids"], mask, batch["chunk_lengths"])[: 3 if with_chunks else 2]


@pytest.mark.parametrize("rows, tokens", SHAPES)
@pytest.mark.parametrize("length", [None, 0, 30], ids=["random", "no chunk", "every chunk"])
def test_it_equals_the_pass_of_training(rows, tokens, length):
    model = small_model(DacbertModel)
    ids, mask, lengths = inputs(rows, tokens)
    lengths = lengths if length is None else torch.full_like(lengths, length)
    assert_close(model.eval()(ids, mask, lengths)[0], model.train()(ids, mask, lengths)[0], **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("chunker", [None, CHUNKER], ids=["given chunks", "learned chunker"])
def test_an_exported_program_takes_any_batch_and_length(chunker):
    model = shallow(chunker=chunker, agreement_types=["SV", "POBJ"])
    example = inputs(3, 17, not chunker)
    shapes = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}] * len(example)
    exported = torch.export.export(model, example, dynamic_shapes=shapes).module()
    for shape in SHAPES:
        batch = inputs(*shape, not chunker)
        assert_close(exported(*batch)[0], model(*batch)[0], **CLOSE)


@torch.no_grad()
def test_it_compiles_as_one_graph():
    model = shallow(chunker=CHUNKER, agreement_types=["SV"])
    compiled = torch.compile(model, backend="eager", fullgraph=True, dynamic=True)
    for shape in SHAPES[2:]:
        batch = inputs(*shape, with_chunks=False)
        assert_close(compiled(*batch)[0], model(*batch)[0], **CLOSE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("chunker", [None, CHUNKER], ids=["given chunks", "learned chunker"])
def test_a_trace_does_not_keep_its_examples_chunks(chunker):
    model = shallow(chunker=chunker)
    traced = torch.jit.trace(model, inputs(3, 17, not chunker), strict=False, check_trace=False)
    for shape in [(3, 17), *SHAPES]:
        batch = [values.flip(0) for values in inputs(*shape, not chunker)]
        assert_close(traced(*batch)["last_hidden_state"], model(*batch)[0], **CLOSE)


@pytest.mark.filterwarnings("ignore")
def test_what_is_laid_out_on_the_host_refuses_to_be_traced():
    for model in (shallow().train(), shallow(chunk_control="random")):
        with pytest.raises(ValueError, match="only in evaluation mode"):
            torch.jit.trace(model, inputs(3, 17), strict=False)


def test_the_chunkers_memory_is_linear():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            self.size = max([self.size, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
            return result

    def largest_tensor(tokens):
        with Largest() as largest:
            shallow(chunker=CHUNKER).chunker.predict(torch.full((1, tokens), 7))
        return largest.size

    assert largest_tensor(12_800) <= 10 * largest_tensor(1_280)
