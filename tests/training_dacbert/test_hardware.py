"""Defaults that depend on a GPU, with a stand-in for what PyTorch says of the card."""

import gc
import weakref

import pytest
import torch
from transformers import TrainingArguments
from transformers.utils.import_utils import enable_tf32

from tests.support import SHORT_RUN, error_of, pretrain
from tests.training_dacbert.settings import parse
from training_dacbert import hardware
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.stages import MaskedStage


@pytest.fixture
def on_card(monkeypatch):
    def training_flags(capability, *flags):
        monkeypatch.setattr(PretrainingArguments, "has_gpu", True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_: capability >= (8, 0))
        monkeypatch.setattr(hardware, "find_spec", lambda _: True)
        monkeypatch.setattr(TrainingArguments, "__post_init__", lambda args: setattr(args, "report_to", []))
        return parse(["--recipe=paper", "--output_dir=out", *flags]).training

    return training_flags


@pytest.mark.parametrize(
    "capability, flags, dtype",
    [
        ((6, 1), [], torch.float32),
        ((7, 5), [], torch.float16),
        ((7, 5), ["--fp16=false"], torch.float32),
        ((7, 5), ["--bf16=false"], torch.float32),
        ((9, 0), [], torch.bfloat16),
        ((9, 0), ["--fp16"], torch.float16),
    ],
)
def test_the_precision_suits_the_card(on_card, capability, flags, dtype):
    assert on_card(capability, *flags).compute_dtype == dtype


def test_compiling_needs_a_compiler(on_card, monkeypatch):
    monkeypatch.setenv("CC", "sh")
    assert on_card((9, 0)).torch_compile
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not on_card((9, 0)).torch_compile


def test_compiling_that_was_asked_for_is_refused_without_one(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    flags = ["--recipe=tiny", "--output_dir=out", "--torch_compile", "--use_cpu"]
    assert "no C++ compiler" in error_of(capsys, "pretrain", *flags)


@pytest.mark.parametrize("tf32", [False, True])
def test_autotuning_can_read_the_tf32_setting(tf32):
    try:
        enable_tf32.__wrapped__(tf32)  # as transformers does on a recent GPU
        parse(["--recipe=tiny", "--output_dir=out", "--use_cpu"])
        assert torch.get_float32_matmul_precision() == ("high" if tf32 else "highest")
        assert torch.backends.cudnn.allow_tf32 == tf32
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "none"
        torch.backends.cudnn.allow_tf32 = True


def test_no_earlier_model_holds_memory_when_a_stage_begins(data, tmp_path, monkeypatch):
    weights, alive, build = [], [], MaskedStage.build_dacbert

    def noting(stage, head):
        alive.append(sum(weight() is not None for weight in weights))
        model = build(stage, head)
        weights.append(weakref.ref(next(model.parameters())))
        return model

    monkeypatch.setattr(MaskedStage, "build_dacbert", noting)
    monkeypatch.setattr("training_dacbert.hardware.MANY_PARAMETERS", 0)
    gc.disable()
    try:
        pretrain(tmp_path, f"--prepared_dir={data.folder}", *SHORT_RUN, "--save_strategy=no")
    finally:
        gc.enable()
    assert alive == [0, 0, 0, 0]  # two trials and two stages
