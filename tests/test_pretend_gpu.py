"""The real commands on the pretend GPU, and the faults that it must catch."""

import copy
import gc
import json
import math
import os
import signal
import traceback
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from accelerate import PartialState
from huggingface_hub import model_info
from huggingface_hub.errors import RepositoryNotFoundError
from transformers import BertConfig, BertModel, BertTokenizer, PreTrainedModel
from transformers.trainer_callback import CallbackHandler
from transformers.utils import is_torch_bf16_gpu_available

from dacbert.cli import main
from tests.pretend_gpu import SCALER_WAIT, Fault, pretend_gpu
from tests.support import conllu, read_record

WORDS = ["the", "a", "cat", "dog", "bird", "sees", "hears", "old", "small", "near"]
CAPABILITY = {torch.bfloat16: (9, 0), torch.float16: (7, 5), torch.float32: (9, 0)}  # a T4 has fp16 and no bf16
BOTH_PRECISIONS = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
SHAPE = ["--hidden_size=16", "--num_attention_heads=2", "--num_hidden_layers=1", "--vocab_size=100"]
BATCHES = ["--total_batch_size=4", "--per_device_train_batch_size=2", "--max_seq_length=16", "--max_eval_samples=4"]
LONG_ROWS = ["--long_seq_length=32", "--long_share=0.5"]
NO_WORKERS = "--dataloader_num_workers=0"


def run(*argv):
    main(list(map(str, argv)))


@contextmanager
def on_gpu(dtype):
    """Nearly all products of matrices must be the device's, and some of them in that precision."""
    with pretend_gpu(CAPABILITY[dtype]) as gpu:
        yield gpu
    on_host = sum(count for (device, _), count in gpu.products.items() if device == "cpu")
    assert gpu.products["cuda", dtype] and on_host < 0.1 * gpu.products.total(), gpu.products


def assert_trained(gpu, folder, dtype, steps):
    record = read_record(folder)
    assert record["finished"] and math.isfinite(record["stages"]["2"]["validation"]["loss"])
    assert gpu.steps == steps and gpu.operations["_fused_adamw_"]
    assert gpu.operations["_amp_update_scale_"] == (steps if dtype == torch.float16 else 0)
    assert gpu.allowed_waits <= ({SCALER_WAIT} if dtype == torch.float16 else set())


def before_each_update(monkeypatch, action):
    """Calls `action(model, steps so far)` inside every training step."""
    real = CallbackHandler.on_pre_optimizer_step

    def hook(handler, args, state, control, **kwargs):
        action(handler.model, state.global_step)
        return real(handler, args, state, control, **kwargs)

    monkeypatch.setattr(CallbackHandler, "on_pre_optimizer_step", hook)


@pytest.fixture(autouse=True)
def quick_collections():
    """A run on a GPU collects garbage often, which would go through all the imported libraries each time."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def short_fits(monkeypatch):
    for name in ("HEAD_STEPS", "CLASS_STEPS"):
        monkeypatch.setattr(f"analysis.probing.{name}", 5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pretend")


@pytest.fixture(scope="module")
def sentences():
    draw = np.random.default_rng(0)
    return [list(draw.choice(WORDS, length)) for length in draw.integers(4, 10, 200)]


@pytest.fixture(scope="module")
def trees(folder, sentences):
    """Each word's head is the one before it, and each sentence is a document."""
    path = folder / "chains.conllu"
    blocks = (conllu(range(len(words)), words).replace("\tdep\t", "\tnsubj\t", 2) for words in sentences)
    path.write_text("".join(f"# newdoc\n{block}" for block in blocks))
    return path


@pytest.fixture(scope="module")
def local_bert(folder):
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(vocabulary), **shape)).save_pretrained(folder / "bert")
    BertTokenizer(vocab=vocabulary).save_pretrained(folder / "bert")
    return folder / "bert"


@pytest.fixture
def pretraining(trees, folder, tmp_path):
    data = [f"--train_file={trees}", f"--cache_dir={folder / 'cache'}", "--validation_split_percentage=20"]
    return ["pretrain", *data, *BATCHES, f"--output_dir={tmp_path / 'out'}"]


@pytest.fixture
def teaching(pretraining, local_bert):
    return [*pretraining, f"--model_name_or_path={local_bert}", "--syntax_loss=1", "--max_steps=2", NO_WORKERS]


@BOTH_PRECISIONS
def test_pretraining_stops_and_resumes(dtype, pretraining, tmp_path, monkeypatch):
    command = [*pretraining, "--recipe=syntax-tiny", *SHAPE, "--max_steps=6", *LONG_ROWS]
    before_each_update(monkeypatch, lambda _, steps: steps == 1 and signal.raise_signal(signal.SIGINT))
    with on_gpu(dtype) as gpu, pytest.raises(SystemExit, match="130"):
        run(*command, NO_WORKERS)
    assert gpu.steps == 2
    with on_gpu(dtype) as gpu:
        run(*command, "--dataloader_num_workers=1")
    assert_trained(gpu, tmp_path / "out", dtype, steps=4)
    assert math.isfinite(read_record(tmp_path / "out")["stages"]["2"]["validation"]["long_loss"])


@BOTH_PRECISIONS
def test_a_local_bert_is_taught(dtype, teaching, tmp_path):
    with on_gpu(dtype) as gpu:
        run(*teaching)
    assert_trained(gpu, tmp_path / "out", dtype, steps=2)


@pytest.mark.slow
@BOTH_PRECISIONS
def test_a_dacbert_learns_its_chunker(dtype, pretraining, tmp_path):
    stages = ["--chunker_max_steps=2", "--chunker_batch_size=4", "--stage1_max_steps=2", "--stage1_batch_size=4"]
    with on_gpu(dtype) as gpu:
        run(*pretraining, "--recipe=tiny", "--chunker=learned", *SHAPE, *stages, "--max_steps=2", NO_WORKERS)
    assert_trained(gpu, tmp_path / "out", dtype, steps=6)


def test_a_model_is_fine_tuned_and_predicts(local_bert, sentences, tmp_path):
    rows, tuned, labels = tmp_path / "rows.jsonl", tmp_path / "tuned", tmp_path / "labels.jsonl"
    records = [{"text": " ".join(words), "label": "yes" if "cat" in words else "no"} for words in sentences[:32]]
    rows.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    flags = [f"--train_file={rows}", f"--validation_file={rows}", "--seed=1", "--num_train_epochs=1"]
    with on_gpu(torch.bfloat16) as gpu:
        run("finetune", f"--model_name_or_path={local_bert}", *flags, f"--output_dir={tuned}")
    assert gpu.steps == 2
    with on_gpu(torch.bfloat16):
        run("predict", f"--model_name_or_path={tuned}", f"--input_file={rows}", f"--output_file={labels}", "--bf16")
    assert len(labels.read_text().splitlines()) == len(records)


def test_vectors_are_those_of_the_cpu(local_bert, trees, tmp_path):
    command = ["embed", f"--model_name_or_path={local_bert}", f"--input_file={trees}"]
    with on_gpu(torch.float32):
        run(*command, f"--output_file={tmp_path / 'gpu.npy'}")
    run(*command, f"--output_file={tmp_path / 'cpu.npy'}", "--use_cpu")
    np.testing.assert_allclose(np.load(tmp_path / "gpu.npy"), np.load(tmp_path / "cpu.npy"), atol=1e-5)


def test_probes_are_fitted(short_fits, local_bert, trees, tmp_path):
    with on_gpu(torch.float32) as gpu:
        run("probe", f"--model_name_or_path={local_bert}", f"--treebank={trees}", f"--output_dir={tmp_path}")
    assert gpu.operations["_fused_adam_"] and (tmp_path / "probes.csv").exists()


@pytest.mark.slow
def test_a_treebank_is_reviewed(local_bert, trees, tmp_path):
    flags = [f"--model_name_or_path={local_bert}", f"--input_file={trees}", f"--output_dir={tmp_path}"]
    with on_gpu(torch.bfloat16) as gpu:
        run("rank", "--review", "--num_train_epochs=0.1", *flags)
    assert gpu.operations["_fused_adamw_"] and (tmp_path / "doubts.tsv").exists()


PLANTED = {
    "wrong device": lambda weight: weight * torch.ones(weight.shape),
    "wait inside a step": lambda weight: weight.sum().item(),
    "network": lambda _: model_info("tester/model"),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_fault_is_caught(kind, teaching, hub, monkeypatch):
    before_each_update(monkeypatch, lambda model, _: PLANTED[kind](next(model.parameters())))
    with pytest.raises(Fault) as caught, pretend_gpu():
        run(*teaching)
    (fault,) = str(caught.value).splitlines()
    assert f" x {kind}" in fault and "test_pretend_gpu.py" in fault and not hub.requests


def test_fetching_kernels_from_the_hub_is_caught(teaching, hub, monkeypatch):
    """transformers does so for a model on a GPU, unless it is loaded with `use_kernels=False`."""
    real = PreTrainedModel.from_pretrained.__func__

    def with_the_default(*args, use_kernels=None, **kwargs):
        return real(*args, **kwargs)

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(with_the_default))
    with pytest.raises(Fault, match="network") as caught, pretend_gpu():
        run(*teaching)
    assert "get_kernel" in "".join(traceback.format_exception(caught.value)) and not hub.requests


def faults_in_a_step(work):
    """Of `work(values on the GPU)`, as their kinds."""
    with suppress(Fault), pretend_gpu() as gpu:
        values = copy.deepcopy(torch.arange(3.0, device="cuda"))
        gpu.is_in_step = True
        work(values)
    return {fault.partition(":")[0] for fault in gpu.faults}


@pytest.mark.parametrize(
    "work",
    [
        lambda values: bool(values[0]),
        lambda values: values.cpu(),
        lambda values: values.tolist(),
        lambda values: values.nonzero(),
        lambda values: values.unique(),
        lambda values: values[values > 0],
        lambda values: values[[0, 1]],
        lambda values: values.index_put((values > 0,), values[1:]),
        lambda values: torch.empty(3).copy_(values),
        lambda _: torch.ones(3).to("cuda"),
        lambda _: torch.tensor([1, 2], device="cuda"),
        lambda _: torch.cuda.synchronize(),
    ],
)
def test_each_way_to_wait_is_seen(work):
    assert faults_in_a_step(work) == {"wait inside a step"}


@pytest.mark.parametrize(
    "work",
    [
        lambda values: torch.nn.Linear(3, 3)(values),
        lambda values: torch.stack([values[0], torch.ones(())]),
        lambda values: torch.zeros(()).add_(values[0]),
        lambda values: torch.ones(3)[values.long()],
        lambda values: values + torch.ones_like(values, device="cpu"),
        lambda _: torch.rand(3, device="cuda", generator=torch.Generator()),
    ],
)
def test_each_wrong_device_is_seen(work):
    assert faults_in_a_step(work) == {"wrong device"}


def test_what_cuda_allows_is_no_fault():
    def work(values):
        values[values > 1] = 0
        weight = torch.ones(3).to("cuda", non_blocking=True).requires_grad_()
        (weight * values * torch.tensor(2.0))[1:].sum().backward()
        assert weight.grad.is_cuda and weight.grad.device == values.device == torch.device("cuda:0")

    assert not faults_in_a_step(work)


def test_nothing_is_left_changed_even_after_a_fault(teaching, hub):
    def state():
        switches = torch.backends.cuda.matmul.fp32_precision, torch.get_float32_matmul_precision()
        answers = torch.cuda.is_available(), is_torch_bf16_gpu_available(), torch.backends.cudnn.allow_tf32
        return switches, answers, torch.Generator, dict(os.environ), dict(PartialState._shared_state)

    before = state()
    with pytest.raises(Fault, match="NumPy"), pretend_gpu():
        run(*teaching)
        torch.ones(3, device="cuda").numpy()
    assert state() == before
    with pytest.raises(RepositoryNotFoundError):
        model_info("tester/model")
    assert hub.requests
