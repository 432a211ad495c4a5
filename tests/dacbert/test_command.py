import os
import subprocess
import sys
from operator import attrgetter

import pytest

from base_dacbert.errors import InputError
from dacbert import get_parser
from dacbert.cli import main
from modeling_dacbert import DacbertConfig
from modeling_dacbert.parsing_dacbert import Parser
from tests.support import SMALL
from tests.training_dacbert import settings as pretrain
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.models import build_config


@pytest.fixture
def parse():
    return lambda *flags: attrgetter("model", "data", "training")(pretrain.parse(["--output_dir=out", *flags]))


def test_the_paper_recipe_is_the_papers(parse):
    model, data, args = parse("--recipe=paper")
    assert build_config(model) == DacbertConfig()
    assert (data.vocab_size, data.max_seq_length, len(data.dataset_name)) == (32768, 128, 2)
    assert (args.budget, args.total_batch_size, args.per_device_train_batch_size) == ("24h", 4096, 256)
    assert (args.learning_rate, args.adam_beta2, args.adam_epsilon, args.max_grad_norm) == (1e-3, 0.98, 1e-12, 0.5)
    assert build_config(parse("--recipe=paper", "--architecture=crammed")[0]).num_hidden_layers == 16


@pytest.mark.parametrize(("best", "base"), [("best", "paper"), ("best-small", "small"), ("best-tiny", "tiny")])
def test_best_is_the_same_changes_at_each_size(best, base):
    changes = ["--chunker=learned", "--stage=2", "--share_embeddings", "--mlm_probability=0.3", "--muon"]
    changes += ["--position_embedding_type=rotary"]
    changes += ["--learning_rate=1.6e-2"] * (base == "tiny")
    ours, expected = (
        pretrain.parse(["--output_dir=out", *f]) for f in ([f"--recipe={best}"], [f"--recipe={base}", *changes])
    )
    assert ours.as_json() == expected.as_json() | {"recipe": best}


@pytest.mark.parametrize(
    ("flags", "chunker"),
    [("--architecture crammed", None), ("--chunk-control=windows", None), ("--architecture=dacbert", "learned")],
)
def test_a_model_without_chunks_drops_a_recipes_chunker(parse, flags, chunker):
    model, _, args = parse("--recipe=best", *flags.split())
    assert model.chunker == chunker and args.muon


def test_flags_override_a_recipe(parse):
    model, data, args = parse("--train_file", "a", "b", "--recipe", "paper", "--max-steps", "5", "--train_file=c")
    assert (data.train_file, data.dataset_name) == (["a", "b", "c"], [])
    assert (args.budget, args.max_steps) == (None, 5)
    model, data, _ = parse("--hidden_size=64", "--recipe=tiny")
    assert (model.hidden_size, model.num_hidden_layers, data.vocab_size) == (64, 3, 8192)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_recipe(parse, tmp_path, encoding):
    lines = ["budget: 1:30:00", "learning-rate: 3e-4", "eval_strategy: no", "share_embeddings: yes", "max_steps:"]
    (tmp_path / "mine.yaml").write_text("\r\n".join([*lines, "train_file: [a b.txt, c]"]), encoding=encoding)
    model, data, args = parse(f"--recipe={tmp_path / 'mine.yaml'}")
    assert (args.budget, args.learning_rate, args.eval_strategy, args.max_steps) == ("1:30:00", 3e-4, "no", None)
    assert (model.share_embeddings, data.train_file) == (True, ["a b.txt", "c"])


@pytest.mark.parametrize(
    "text, message",
    [
        ("budgt: 1h", "mine.yaml: unknown flag --budgt. Did you mean --budget"),
        ("max_steps: many", "mine.yaml: --max_steps takes a whole number"),
        ("recipe: tiny", "a recipe cannot name another"),
        ("", "one `flag: value`"),
    ],
)
def test_a_bad_recipe(parse, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        parse(f"--recipe={tmp_path / 'mine.yaml'}")


def test_flags_that_would_be_ignored_are_refused_by_name(parse):
    refused = set(PretrainingArguments.refused_flags())
    assert {"warmup_steps", "label_smoothing_factor", "load_best_model_at_end", "deepspeed"} < refused
    for name in refused:
        with pytest.raises(InputError, match=f"--{name} is not supported"):
            parse("--recipe=tiny", f"--{name}=1")


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--train_file missing.txt", "missing.txt: no such file"),
        ("--train_file empty.txt", "the corpus is empty: no text in empty.txt"),
        ("--train_file nothing", "holds no plain text"),
        ("--train_file text.txt --architecture crammed", "too small"),
        ("", "give --train_file or --dataset_name"),
        ("--dataset_name owner/name", "cannot open the data set owner/name"),
        ("--train_file text.txt --parser en_not_installed", "spacy download en_not_installed"),
        ("--train_file text.txt --tokenizer_name nothing", "cannot use the model nothing"),
        ("--prepared_dir nothing", "not a prepared data set"),
        ("--prepared_dir nothing --vocab_size 100", "--vocab_size has no effect"),
        ("--model_name_or_path nothing", "no config.json"),
        ("--model_name_or_path ./missing", "no such folder"),
        ("--model_name_or_path {run} --hidden_size 64", "--hidden_size 64 does not fit"),
        ("--model_name_or_path {run} --architecture crammed", "--architecture crammed does not fit"),
        ("--model_name_or_path {run} --vocab_size 99", "--vocab_size has no effect"),
        ("--torch_compile_backend foo", "no such back end"),
        ("--recipe huge", "is not a file, nor one of best"),
        ("--budget 10", "with its unit"),
        ("--max_steps 0", "--max_steps must be at least 1"),
        ("--max_steps many", "--max_steps takes a whole number, not 'many'"),
        ("--learning_rate nan", "--learning_rate must be above 0"),
        ("--mlm_probability 15", "between 0 and 1"),
        ("--learning_rat 1", "Did you mean --learning_rate"),
        ("--model x", "Did you mean --model_name_or_path"),
        ("--budget 1h stray", "unexpected argument 'stray'"),
        ("--gradient_accumulation_steps 4", "--total_batch_size"),
        ("--num_attention_heads 5", "num_attention_heads (5)"),
        ("--architecture crammed --stage 1", "no stage 1"),
        ("--attn_implementation flash_attention_2 --use_cpu", "needs a GPU"),
        ("--report_to nowhere", "no such logging back end"),
        ("--report_to wanbd", "Did you mean wandb?"),
        ("--report_to swanlab", "pip install swanlab"),
        ("--output_dir text.txt", "is a file"),
    ],
)
def test_bad_input_fails_early_with_one_line(finished_run, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Parser, "spans", lambda *_: pytest.fail("began to parse"))
    (tmp_path / "empty.txt").write_text("\n \n")
    (tmp_path / "text.txt").write_text("A few words.")
    (tmp_path / "nothing").mkdir()
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(
            ["pretrain", "--recipe=tiny", "--output_dir=out", "--cache_dir=c", *flags.format(run=finished_run).split()]
        )
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_accelerate_launch_beside_a_users_own_modules(data, tmp_path):
    for name in ("preprocessing", "analysis"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=1", "-m", "dacbert", "pretrain"]
    flags = [f"--prepared_dir={data.folder}", "--output_dir=out", "--max_steps=1", *SMALL]
    subprocess.run([*launch, *flags], cwd=tmp_path, check=True, env=os.environ | {"HF_HOME": str(tmp_path)})
    assert (tmp_path / "out" / "model.safetensors").exists()


def test_getting_the_parser_tries_each_way_and_then_names_the_command(monkeypatch):
    tried = []
    monkeypatch.setattr(get_parser, "PARSER", "en_not_installed")
    monkeypatch.setattr(get_parser, "_succeeds", lambda command: tried.append(command[0]))
    monkeypatch.setattr(get_parser.shutil, "which", lambda tool: tool != "mamba")
    with pytest.raises(OSError, match="-m spacy download en_not_installed"):
        get_parser.ensure_parser()
    assert tried == [sys.executable, "micromamba", "conda"]
