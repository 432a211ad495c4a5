import json
import re
import shutil
from itertools import count, pairwise
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer, Trainer

from modeling_dacbert import DacbertConfig
from tests.support import SHORT_RUN, SMALL, SMALL_BATCHES, pretrain, read_record, weights, zero_a_run_of_bytes
from tests.training_dacbert.settings import parse
from training_dacbert.pretraining import schedule
from training_dacbert.pretraining.arguments import parse_duration
from training_dacbert.pretraining.batches import validation_batches
from training_dacbert.pretraining.chunker import ChunkSource
from training_dacbert.pretraining.stages import Job, SubmodelStage
from training_dacbert.pretraining.trainer import PretrainingTrainer

EXACTLY = {"atol": 0, "rtol": 0}


@pytest.fixture
def rows(data):
    return f"--prepared_dir={data.folder}"


@pytest.fixture
def interrupt(monkeypatch):
    """Press Ctrl-C once, as the given step of the given stage begins."""

    def arm(stage, step):
        original = PretrainingTrainer.training_step

        def training_step(self, *args):
            if (self.stage.number, self.clock.steps + 1) == (stage, step):
                monkeypatch.setattr(PretrainingTrainer, "training_step", original)
                raise KeyboardInterrupt
            return original(self, *args)

        monkeypatch.setattr(PretrainingTrainer, "training_step", training_step)

    return arm


def logged(record, stage, key):
    return [entry[key] for entry in record["stages"][str(stage)]["history"] if "learning_rate" in entry]


def refusal(capsys, folder, *flags):
    with pytest.raises(SystemExit):
        pretrain(folder, *flags)
    return capsys.readouterr().err


def test_a_run_ends_as_a_checkpoint_with_its_record(finished_run, data):
    tokenizer, model = AutoTokenizer.from_pretrained(finished_run), AutoModel.from_pretrained(finished_run)
    inputs = tokenizer("The dog saw a cat.", return_tensors="pt")
    assert model(**inputs).last_hidden_state.shape == (*inputs["input_ids"].shape, 32)

    record = read_record(finished_run)
    assert record["finished"]
    assert record["flags"]["max_steps"] == 8
    assert record["versions"]["torch"] == torch.__version__
    assert record["data"]["fingerprint"] == data.record.fingerprint
    assert [stage["steps"] for stage in record["stages"].values()] == [4, 8]
    assert {"accuracy_SV", "accuracy_DOBJ", "accuracy_POBJ", "accuracy_COMP"} < set(record["stages"]["1"]["validation"])
    assert (finished_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_recorded_validation_is_that_of_the_saved_model(finished_run, data):
    (batch,) = validation_batches(data.validation, data.tokenizer, 2048, 2048)
    logits = AutoModelForMaskedLM.from_pretrained(finished_run)(**batch).logits
    right = (logits.argmax(dim=-1) == batch["labels"]).sum() / (batch["labels"] != -100).sum()
    expected = {"loss": cross_entropy(logits.flatten(0, 1), batch["labels"].flatten()).item(), "accuracy": right.item()}
    assert read_record(finished_run)["stages"]["2"]["validation"] == pytest.approx(expected, rel=1e-4)


def test_the_rate_is_a_triangle_and_the_batch_a_ramp(finished_run):
    record = read_record(finished_run)
    peak_shares = [0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1, 0.5]
    assert logged(record, 2, "learning_rate") == pytest.approx([1e-3 * share for share in peak_shares])
    assert [(b - a) // 32 for a, b in pairwise([0, *logged(record, 2, "tokens")])] == [2, 2, 4, 6, 8, 8, 8, 8]


@pytest.mark.slow
def test_the_budget_covers_both_stages(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=count().__next__))  # a second a step
    record = pretrain(tmp_path, rows, *SMALL, "--budget=20s", "--eval_steps=0.5", "--save_strategy=no")
    assert [stage["seconds"] for stage in record["stages"].values()] == [2, 18]
    assert logged(record, 2, "learning_rate")[9] == pytest.approx(0.75e-3)
    assert logged(record, 2, "seconds_left")[5] == pytest.approx(12)
    assert [entry["step"] for entry in record["stages"]["2"]["history"] if "eval_loss" in entry] == [9, 18]


def test_training_lowers_the_loss_and_says_when_the_corpus_runs_out(rows, tmp_path, capsys):
    flags = [
        "--total_batch_size=64",
        "--per_device_train_batch_size=64",
        "--batch_ramp_share=0",
        "--learning_rate=1e-2",
    ]
    record = pretrain(tmp_path, rows, *SMALL, *flags, "--max_steps=40", "--eval_steps=20", "--eval_on_start")
    losses = [entry["eval_loss"] for entry in record["stages"]["2"]["history"] if "eval_loss" in entry]
    assert losses[0] > losses[1] > losses[2]
    assert losses[2] < losses[0] - 0.5
    assert capsys.readouterr().out.count("the first epoch is over") == 1


def test_accumulation_gives_the_weights_of_the_full_batch(rows, tmp_path):
    flags = [rows, *SHORT_RUN, "--batch_ramp_share=0", "--adam_epsilon=1e-6"]
    split = pretrain(tmp_path / "split", *flags, "--per_device_train_batch_size=1")
    whole = pretrain(tmp_path / "whole", *flags, "--per_device_train_batch_size=8")
    for stage in (1, 2):
        assert logged(split, stage, "grad_norm") == pytest.approx(logged(whole, stage, "grad_norm"), rel=1e-4)
    assert_close(weights(tmp_path / "split"), weights(tmp_path / "whole"), atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("stage, step", [(1, 1), (1, 4), (2, 1), (2, 6)])
def test_the_same_command_goes_on_to_the_same_weights(finished_run, rows, tmp_path, interrupt, stage, step):
    interrupt(stage, step)
    with pytest.raises(SystemExit):
        pretrain(tmp_path, rows, *SHORT_RUN)
    (tmp_path / "checkpoint-7").mkdir()  # as a kill in the middle of saving leaves it
    record = pretrain(tmp_path, rows, *SHORT_RUN, "--dataloader_num_workers=1")
    assert_close(weights(tmp_path), weights(finished_run), **EXACTLY)
    assert logged(record, 2, "tokens") == logged(read_record(finished_run), 2, "tokens")


def test_resuming_with_other_flags_or_data_is_refused(rows, corpus, cache_dir, tmp_path, interrupt, capsys):
    interrupt(2, 6)
    assert "interrupted" in refusal(capsys, tmp_path, rows, *SHORT_RUN)
    assert "--learning_rate 0.001, not 0.5" in refusal(capsys, tmp_path, rows, *SHORT_RUN, "--learning_rate=0.5")
    other_data = [f"--train_file={corpus}", f"--cache_dir={cache_dir}", "--vocab_size=600"]
    assert "other text" in refusal(capsys, tmp_path, *other_data, *SHORT_RUN)
    assert "not a whole checkpoint" in refusal(capsys, tmp_path, rows, *SHORT_RUN, "--resume_from_checkpoint=nowhere")
    pretrain(tmp_path, rows, *SHORT_RUN, f"--resume_from_checkpoint={tmp_path / 'checkpoint-2'}")
    assert "checkpoint-2." in capsys.readouterr().out


def test_a_requeued_job_keeps_its_work_and_passes_over_a_damaged_checkpoint(
    finished_run, rows, tmp_path, interrupt, capsys
):
    flags = [rows, *SHORT_RUN, "--overwrite_output_dir", "--save_steps=0.25"]
    interrupt(2, 6)
    refusal(capsys, tmp_path, *flags)
    (tmp_path / "checkpoint-4" / "optimizer.pt").write_bytes(b"cut short")
    pretrain(tmp_path, *flags, "--save_steps=7")
    assert "checkpoint-2." in capsys.readouterr().out
    assert (tmp_path / "checkpoint-7").exists()
    assert_close(weights(tmp_path), weights(finished_run), **EXACTLY)


@pytest.mark.slow
@pytest.mark.parametrize("has_list", [True, False], ids=["listed", "as the first release saved it"])
def test_zeroed_bytes_are_found_and_the_last_whole_checkpoint_resumes(
    finished_run, rows, tmp_path, interrupt, capsys, has_list
):
    interrupt(2, 7)
    refusal(capsys, tmp_path, rows, *SHORT_RUN)
    for path in [] if has_list else list(tmp_path.rglob("saved_files.json")):
        path.unlink()
    for name in ("checkpoint-6/model.safetensors", "checkpoint-4/optimizer.pt", "stage1/model.safetensors"):
        zero_a_run_of_bytes(tmp_path / name)
    pretrain(tmp_path, rows, *SHORT_RUN)
    shown = capsys.readouterr().out
    assert (
        f"checkpoint-4 is damaged: optimizer.pt is not as it was saved. The run resumes from {tmp_path}/checkpoint-2"
        in shown
    )
    assert "checkpoint-6 is damaged: model.safetensors" in shown and "Stage 1 is finished again" in shown
    for name in ("", "stage1"):
        assert_close(weights(tmp_path / name), weights(finished_run / name), **EXACTLY)


def test_the_stages_run_alone_give_the_same_model(finished_run, rows, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert list(pretrain(first, rows, *SHORT_RUN, "--stage=1")["stages"]) == ["1"]
    assert_close(weights(first), weights(finished_run / "stage1"), **EXACTLY)
    assert list(pretrain(second, rows, *SHORT_RUN, f"--model_name_or_path={first}")["stages"]) == ["2"]
    assert_close(weights(second), weights(finished_run), **EXACTLY)


@pytest.mark.parametrize("one_table", ["false", "true"])
def test_stage_2_starts_from_stage_1(rows, tmp_path, one_table):
    pretrain(tmp_path, rows, *SHORT_RUN, "--max_steps=1", f"--share_embeddings={one_table}")
    first, second = weights(tmp_path / "stage1"), weights(tmp_path)
    assert ("tok_embeddings.weight" in first) == (one_table == "true")
    moves = [(second[f"model.{name}"] - weight).abs().max() for name, weight in first.items()]
    assert 2e-4 < max(moves) < 2.6e-4  # one step of AdamW moves a weight by about the rate


def test_a_checkpoint_is_continued_on_new_text_in_its_own_vocabulary(finished_run, corpus, cache_dir, tmp_path):
    flags = ["--recipe=small", f"--train_file={corpus}", f"--cache_dir={cache_dir}", *SMALL_BATCHES, "--max_steps=1"]
    pretrain(tmp_path, f"--model_name_or_path={finished_run}", *flags, "--learning_rate=1e-9")
    assert_close(weights(tmp_path), weights(finished_run), atol=1e-8, rtol=0)
    assert AutoTokenizer.from_pretrained(tmp_path).vocab == AutoTokenizer.from_pretrained(finished_run).vocab


def test_the_baseline_has_the_submodels_depth_and_needs_no_chunks(rows, tmp_path):
    record = pretrain(tmp_path, rows, *SHORT_RUN, "--architecture=crammed", "--gradient_checkpointing")
    model, inputs = (
        AutoModel.from_pretrained(tmp_path),
        AutoTokenizer.from_pretrained(tmp_path)("A", return_tensors="pt"),
    )
    assert (list(record["stages"]), record["chunk_source"]) == (["2"], None)
    assert "chunk_lengths" not in inputs
    assert len(model(**inputs, output_hidden_states=True).hidden_states) == 1 + 2


def test_stage_1_reads_one_epoch_and_thins_to_the_cap(data, tmp_path):
    def stage_with(*flags):
        settings = parse([f"--output_dir={tmp_path}", "--budget=1h", "--use_cpu", *flags])
        stage = SubmodelStage(Job(settings, ChunkSource("spacy"), DacbertConfig(), data, {1: tmp_path, 2: tmp_path}))
        return stage.limits(0), stage.training_batches(4).chunk_shares

    limits, shares = stage_with()
    assert (limits.seconds, limits.rows, shares) == (360, len(data.train), None)
    limits, shares = stage_with("--stage1_max_chunks=200")
    for share, of_type in zip(shares, data.record.chunks.values(), strict=True):
        assert 195 < share * of_type.count * limits.rows / (len(data.train) + len(data.validation)) <= 200


def test_a_finished_run_is_overwritten_only_when_asked(finished_run, rows, tmp_path, capsys):
    folder = shutil.copytree(finished_run, tmp_path / "out")
    mine = ["notes.txt", "notes_dacbert.py", "stage1/notes.txt", "checkpoint-best/config.json", "checkpoint-2/a.txt"]
    for name in mine:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    assert "finished run" in refusal(capsys, folder, rows, *SHORT_RUN)
    again = [*SMALL, "--max_steps=1", "--overwrite_output_dir"]
    assert "no such file" in refusal(capsys, folder, "--train_file=missing.txt", *again)
    assert "would delete" in refusal(capsys, folder, rows, *again, f"--model_name_or_path={folder}")
    assert "would delete" in refusal(capsys, folder, rows, *again, f"--model_name_or_path={folder / 'stage1'}")
    assert "would delete" in refusal(capsys, folder, f"--train_file={folder / 'stage1'}", *again)
    with FileLock(folder / ".lock"):
        assert "another run" in refusal(capsys, folder, rows, *again)
    assert_close(weights(folder), weights(finished_run), **EXACTLY)

    assert pretrain(folder, rows, *again)["stages"]["2"]["steps"] == 1
    assert [path.name for path in folder.glob("checkpoint-*")] == ["checkpoint-best"]
    assert [path.name for path in folder.glob("kept-*/*")] == ["a.txt"]
    assert all((folder / name).read_text() == "mine" for name in mine[:-1])


def test_damaged_starting_weights_are_refused_before_the_text_is_read(finished_run, tmp_path, capsys):
    damaged = shutil.copytree(finished_run, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    flags = [f"--model_name_or_path={damaged}", "--train_file=missing.txt", "--max_steps=1"]
    assert "cannot use the model" in refusal(capsys, tmp_path / "out", *flags)


def test_another_model_in_the_folder_is_not_overwritten(rows, tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    assert "already holds config.json" in refusal(capsys, tmp_path, rows, *SHORT_RUN)
    (tmp_path / "checkpoint-best").mkdir()
    flags = ["--stage=2", "--max_steps=3", "--save_steps=1", "--save_total_limit=1", "--overwrite_output_dir"]
    pretrain(tmp_path, rows, *SMALL, *flags)
    assert "bert" in (tmp_path / "kept-1-config.json").read_text()
    assert sorted(path.name for path in tmp_path.glob("checkpoint-*")) == ["checkpoint-2", "checkpoint-best"]


def test_a_diverged_run_stops_and_saves_no_bad_weights(rows, tmp_path, capsys):
    assert "diverged" in refusal(capsys, tmp_path, rows, *SHORT_RUN, "--learning_rate=1e30", "--logging_strategy=no")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_logging_can_be_turned_off_and_the_record_keeps_its_curves(rows, tmp_path, capsys):
    record = pretrain(tmp_path, rows, *SHORT_RUN, "--stage=2", "--logging_strategy=no")
    assert "tokens/s" not in capsys.readouterr().out
    assert len(logged(record, 2, "loss")) == 4


def test_gradient_checkpointing_passes_over_the_chunker(rows, tmp_path):
    flags = ["--recipe=best", "--chunker_batch_size=4", "--max_steps=1", "--gradient_checkpointing"]
    assert list(pretrain(tmp_path, rows, *SMALL, *flags)["stages"]) == ["0", "2"]


@pytest.mark.parametrize("text, seconds", [("24h", 86400), ("1h30m", 5400), ("1.5 min", 90), ("1:00:05", 3605)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_flags_that_a_run_has_no_use_for_are_named(rows, tmp_path, capsys):
    pretrain(tmp_path, rows, *SHORT_RUN, "--max_steps=1", "--architecture=crammed", "--chunker_share=0.2")
    warned = re.findall(r"--(\w+) has no effect", capsys.readouterr().out)
    assert sorted(warned) == ["chunker_share", "stage1_batch_size", "stage1_max_steps"]


def test_a_run_spares_another_run_that_is_called_chunker(rows, tmp_path, interrupt, capsys):
    (tmp_path / "chunker").mkdir()
    (tmp_path / "chunker/model.safetensors").write_text("distilled for hours")
    interrupt(1, 1)
    refusal(capsys, tmp_path, rows, *SMALL, "--max_steps=1")
    for again in ([], ["--overwrite_output_dir"]):
        pretrain(tmp_path, rows, *SMALL, "--max_steps=1", *again)
    assert (tmp_path / "chunker/model.safetensors").exists()


def test_the_private_hooks_that_we_override_are_still_trainers():
    ours = {name for name in vars(PretrainingTrainer) if re.match("_[a-z]", name)}
    assert ours - set(dir(Trainer)) == set() != ours
