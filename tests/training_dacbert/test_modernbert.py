"""The `syntax` recipes: a stock result, long rows, milestones, and carrying a run on."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer, TrainerCallback

from tests.support import error_of, pretrain, read_record, stopped_copy, weights
from tests.training_dacbert.settings import parse
from training_dacbert.pretraining import run
from training_dacbert.pretraining.batches import validation_batches
from training_dacbert.pretraining.models import build_config

RECIPE = ["--recipe=syntax-tiny", "--hidden_size=32", "--num_hidden_layers=2", "--long_seq_length=128", "--use_cpu"]
SHORT = ["--total_batch_size=8", "--per_device_train_batch_size=4", "--eval_strategy=no", "--long_share=0.25"]
EXACTLY = {"atol": 0, "rtol": 0}


@pytest.fixture(scope="module")
def flags(tree_data):
    return [f"--prepared_dir={tree_data.folder}", *RECIPE, *SHORT, "--max_steps=16", "--save_steps=7"]


@pytest.fixture(scope="module")
def result(flags, built_once):
    return built_once("modernbert", lambda folder: pretrain(folder, *flags))


@pytest.mark.parametrize(
    "words, depth, longest", [("syntax", 16, 1024), ("syntax-small", 8, 512), ("syntax-tiny", 4, 512)]
)
def test_the_recipes_depth_is_the_flags(words, depth, longest):
    settings = parse([f"--recipe={words}", "--output_dir=out"])
    assert (build_config(settings.model).num_hidden_layers, settings.training.long_seq_length) == (depth, longest)
    for more in ([], ["--architecture=crammed"]):
        asked = parse([f"--recipe={words}", "--output_dir=out", "--num_hidden_layers=12", *more])
        assert build_config(asked.model).num_hidden_layers == 12


def test_the_result_is_stock_and_has_what_other_runtimes_read(result):
    config = json.loads((result / "config.json").read_text())
    assert config["architectures"] == ["ModernBertForMaskedLM"] and "auto_map" not in config
    assert config["global_rope_theta"] == config["rope_parameters"]["full_attention"]["rope_theta"]
    assert (config["global_attn_every_n_layers"], config["layer_norm_eps"]) == (1, config["norm_eps"])
    assert config["local_rope_theta"] > 0 and not config["norm_bias"]
    tokenizer = AutoTokenizer.from_pretrained(result)
    ids = [tokenizer.convert_tokens_to_ids(f"[{name}]") for name in ("PAD", "CLS", "CLS", "SEP", "SEP")]
    assert [config[f"{role}_token_id"] for role in ("pad", "cls", "bos", "sep", "eos")] == ids
    assert config["max_position_embeddings"] == tokenizer.model_max_length == 128
    assert list(tokenizer("A list", "of two")) == ["input_ids", "attention_mask"]
    assert not list(result.rglob("*.py")) and [path.name for path in result.glob("*.safetensors")] == [
        "model.safetensors"
    ]


@pytest.mark.parametrize("factor, name", [(1, "loss"), (4, "long_loss")])
def test_transformers_own_model_gives_the_recorded_losses(result, tree_data, factor, name):
    (batch,) = validation_batches(tree_data.validation, tree_data.tokenizer, 2048, 2048, factor)
    logits = AutoModelForMaskedLM.from_pretrained(result)(batch["input_ids"]).logits
    loss = cross_entropy(logits.flatten(0, 1), batch["labels"].flatten()).item()
    assert read_record(result)["stages"]["2"]["validation"][name] == pytest.approx(loss, abs=1e-5)


@pytest.mark.slow
def test_it_fills_a_mask_and_embeds_without_this_package(result):
    script = (
        "import sys; sys.modules['modeling_dacbert'] = None; import transformers, sentence_transformers;"
        "assert len(transformers.pipeline('fill-mask', '.')('a [MASK] list')) == 5;"
        "assert sentence_transformers.SentenceTransformer('.').encode('a list').shape == (32,)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=result, check=True, capture_output=True)


@pytest.mark.parametrize("micro_batch, last", [(8, (2, 128)), (2, (1, 128))])
def test_the_last_steps_have_long_rows_and_as_many_tokens(flags, tmp_path, micro_batch, last):
    shapes = []

    class Noting(TrainerCallback):
        def on_train_begin(self, *_, model, **__):
            model.register_forward_pre_hook(note, with_kwargs=True)

    def note(model, _, inputs):
        shapes.extend([inputs["input_ids"].shape] * model.training)

    more = [f"--per_device_train_batch_size={micro_batch}", "--batch_ramp_share=0", "--max_steps=4", "--milestones=0"]
    record = run.pretrain(parse([*flags, *more, f"--output_dir={tmp_path}"]), [Noting()])
    assert shapes == [(micro_batch, 32)] * (24 // micro_batch) + [last] * (2 // last[0])
    assert record.last_stage.tokens == 4 * 8 * 32


@pytest.mark.parametrize("step", [7, 14], ids=["before the long rows", "among them"])
def test_it_resumes_to_the_same_weights(result, flags, tmp_path, step):
    stopped_copy(result, f"checkpoint-{step}", tmp_path)
    pretrain(tmp_path, *flags, "--dataloader_num_workers=1")
    assert_close(weights(tmp_path), weights(result), **EXACTLY)


def test_milestones_are_weights_at_growing_intervals_and_go_with_their_run(result, flags, tmp_path):
    milestones = {path.name: {file.name for file in path.iterdir()} for path in (result / "milestones").iterdir()}
    files = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "saved_files.json"}
    assert milestones == {f"step-{step}": files | {"training"} for step in (1, 2, 4, 8)}
    folder = shutil.copytree(result, tmp_path / "out")
    pretrain(folder, *flags, "--max_steps=1", "--milestones=0", "--overwrite_output_dir")
    assert not (folder / "milestones").exists()


@pytest.mark.parametrize("left_out", ["nothing", "run.json"], ids=["a run's folder", "as the Hub has it"])
def test_a_later_run_keeps_the_objective_and_its_head(result, tree_data, tmp_path, left_out):
    start = shutil.copytree(result, tmp_path / "start", ignore=shutil.ignore_patterns(left_out, "checkpoint-*"))
    flags = [f"--model_name_or_path={start}", f"--prepared_dir={tree_data.folder}", "--max_steps=1", "--eval_on_start"]
    record, before = pretrain(tmp_path / "out", *flags, "--use_cpu", "--long_seq_length=256"), read_record(result)
    for flag in ("syntax_loss", "muon", "learning_rate", "mlm_probability"):
        assert record["flags"][flag] == before["flags"][flag]
    first, last = record["stages"]["2"]["history"][0], before["stages"]["2"]["validation"]
    assert [first[f"eval_{name}"] for name in ("uas", "las")] == [last["uas"], last["las"]]
    assert AutoTokenizer.from_pretrained(tmp_path / "out").model_max_length == 256
    assert json.loads((tmp_path / "out/config.json").read_text())["global_rope_theta"] > 0


def test_with_a_recipe_it_keeps_the_objective_and_with_a_weight_of_0_it_drops_it(result):
    def weight(*flags):
        return parse([f"--model_name_or_path={result}", "--output_dir=out", *flags]).training.syntax_loss

    assert (weight("--recipe=small"), weight("--recipe=syntax-small"), weight("--syntax_loss=0")) == (0.25, 0.25, 0)


def test_a_milestone_passes_on_the_objective(result):
    milestone = next(result.glob("milestones/step-*"))
    assert parse([f"--model_name_or_path={milestone}", "--output_dir=out"]).training.syntax_loss == 0.25


def test_a_finished_run_takes_a_larger_budget_and_keeps_its_earlier_result(result, flags, tmp_path, capsys):
    folder = shutil.copytree(result, tmp_path / "out")
    for other in (["--max_steps=15"], ["--max_steps=20", "--learning_rate=0.1"], []):
        assert "holds a finished run" in error_of(capsys, "pretrain", *flags, *other, f"--output_dir={folder}")
    (folder / "earlier-16").mkdir()
    (folder / "earlier-16/config.json").write_text("of a run that was replaced")
    record = pretrain(folder, *flags, "--max_steps=20")
    assert next(folder.glob("kept-*earlier-16/config.json")).read_text() == "of a run that was replaced"
    assert "from " + str(folder / "checkpoint-14") in capsys.readouterr().out
    assert record["finished"] and (record["flags"]["max_steps"], record["stages"]["2"]["steps"]) == (20, 20)
    assert_close(weights(folder / "earlier-16"), weights(result), **EXACTLY)
    assert not torch.equal(
        *(load_file(one / "training/heads.safetensors")["tree_head.relation.bias"] for one in (folder, result))
    )

    for checkpoint in folder.glob("checkpoint-*"):
        shutil.rmtree(checkpoint)
    assert "--model_name_or_path" in error_of(capsys, "pretrain", *flags, "--max_steps=24", f"--output_dir={folder}")


def test_a_stopped_run_outlives_a_change_to_its_recipe(tree_data, tmp_path, monkeypatch, capsys):
    """In the last release, the recipe was a Crammed BERT without long rows."""
    earlier = tmp_path / "earlier.yaml"
    earlier.write_text("architecture: crammed\nnum_hidden_layers: 1\nnum_submodel_layers: 1\nsyntax_loss: 1\n")
    flags = [f"--prepared_dir={tree_data.folder}", "--recipe=syntax-tiny", "--hidden_size=32", "--use_cpu"]
    flags += ["--total_batch_size=4", "--max_steps=4", "--save_steps=2", "--eval_strategy=no"]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules["training_dacbert.pretraining.settings"].RECIPES, "syntax-tiny", earlier)
        pretrain(tmp_path / "whole", *flags, "--seed=3")
    stopped_copy(tmp_path / "whole", "checkpoint-2", out := tmp_path / "resumed")
    assert "--seed 3, not 42" in error_of(capsys, "pretrain", *flags, f"--output_dir={out}")
    pretrain(out, *flags, "--seed=3")
    assert_close(weights(out), weights(tmp_path / "whole"), **EXACTLY)
