import logging
import os
import random
import signal
import subprocess
import sys

import datasets
import pandas as pd
import pytest
import torch
import transformers
from transformers import AutoModel

import dacbert
from preprocessing.treebanks.conllu import read_conllu

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "architecture": "crammed"}
SHORT = {**SMALL, "max_steps": 2, "total_batch_size": 4, "save_strategy": "no", "eval_strategy": "no", "use_cpu": True}
REVIEWS = pd.DataFrame({"text": ["a true value", "an error is raised"] * 8, "label": ["good", "bad"] * 8})


def state_of_the_process():
    loggers = [logging.getLogger(name) for name in ("", "dacbert", "preprocessing", "training_dacbert", "transformers")]
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers],
        "bars": (datasets.are_progress_bars_disabled(), transformers.logging.is_progress_bar_enabled()),
        "environment": dict(os.environ),
        "random": (random.getstate(), torch.get_rng_state().tolist()),
    }


def test_texts_become_rows_and_two_models_and_the_process_stays_as_it_was(corpus, tmp_path):
    texts, before = corpus.read_text().splitlines()[:60], state_of_the_process()
    settings = {"vocab_size": 200, "max_seq_length": 32, "cache_dir": tmp_path / "cache"}
    rows = dacbert.prepare(pd.DataFrame({"text": texts}), architecture="crammed", **settings)
    first = dacbert.pretrain(prepared_dir=rows, output_dir=tmp_path / "first", **SHORT)
    second = dacbert.pretrain(texts, output_dir=tmp_path / "second", **settings, **SHORT)
    assert state_of_the_process() == before

    assert (rows.vocab_size, rows.row_length, rows.rows_with_trees) == (200, 32, 0)
    assert first.validation == second.validation
    assert first.stages.loc[2, "steps"] == first.history["step"].max() == 2
    assert AutoModel.from_pretrained(first).config.hidden_size == 32
    for result in (rows, first):
        assert str(result.folder) in repr(result) and "<table" in result._repr_html_()
    with pytest.raises(dacbert.InputError, match="holds a finished run"):
        dacbert.pretrain(prepared_dir=rows, output_dir=first, **SHORT)


def test_texts_in_memory_are_held_out_as_they_are_named(corpus, tmp_path):
    texts = [line for line in corpus.read_text().splitlines() if len(line) > 100][:40]
    settings = {"vocab_size": 200, "max_seq_length": 32, "cache_dir": tmp_path, "architecture": "crammed"}
    rows = dacbert.prepare(texts[:10], validation_file=texts[10:], **settings)
    assert rows.validation_rows > rows.train_rows


def test_a_dry_run_returns_nothing_and_quiet_shows_nothing(corpus, cache_dir, tmp_path, caplog):
    flags = {"architecture": "crammed", "cache_dir": cache_dir, "output_dir": tmp_path / "rows", "dry_run": True}
    with caplog.at_level(logging.INFO):
        assert dacbert.prepare([corpus], quiet=True, **flags) is None and not caplog.text
        assert dacbert.prepare(corpus, **flags) is None and "Plan" in caplog.text
    assert not (tmp_path / "rows").exists()


def test_finetune_takes_each_kind_of_table_and_names_the_best_model(crammed_run, cache_dir, tmp_path):
    flags = {"output_dir": tmp_path, "cache_dir": cache_dir, "max_steps": 3, "seed": [1, 2], "use_cpu": True}
    result = dacbert.finetune(crammed_run, REVIEWS, REVIEWS.to_dict("records"), test_file=["a value"], **flags)
    assert (result.metric, result.labels, result.majority) == ("accuracy", ["bad", "good"], 0.5)
    assert list(result.runs["seed"]) == [1, 2] and result.score == result.runs["score"].mean()
    assert os.fspath(result) == str(tmp_path / "models" / "crammed" / "custom")
    assert "crammed" in result._repr_html_() and list(tmp_path.glob("predictions/crammed/*"))

    saved = (result.folder / "model.safetensors").stat().st_mtime_ns
    with_classes = datasets.Dataset.from_pandas(REVIEWS).class_encode_column("label")
    assert dacbert.finetune(crammed_run, with_classes, REVIEWS.to_dict("list"), **flags).runs.equals(result.runs)
    assert (result.folder / "model.safetensors").stat().st_mtime_ns == saved


def test_probe_reads_trees_in_memory_as_it_reads_their_file(crammed_run, treebank, cache_dir, monkeypatch):
    monkeypatch.setattr("analysis.probing.HEAD_STEPS", 5)
    monkeypatch.setattr("analysis.probing.CLASS_STEPS", 5)
    columns = {"tokens": "form", "head": "head", "deprel": "label"}
    rows = [
        {column: [getattr(word, field) for word in sentence.words] for column, field in columns.items()}
        for sentence in read_conllu(treebank)
    ]
    rows[0] = {column: ["None", *values] for column, values in rows[0].items()}  # a multiword token
    flags = {"no_control": True, "use_cpu": True}
    of_rows = dacbert.probe(crammed_run, rows, cache_dir=cache_dir / "rows", **flags)
    of_file = dacbert.probe(crammed_run, treebank, cache_dir=cache_dir / "file", **flags)
    assert of_rows.scores["score"].equals(of_file.scores["score"])
    assert set(of_rows.best["probe"]) == {"uas", "las"} and "%" in of_rows._repr_html_()


def test_blimp_takes_bare_pairs(crammed_run):
    pairs = [{"sentence_good": "It is.", "sentence_bad": "It is is is is in the the list list."}]
    result = dacbert.blimp(crammed_run, pairs, use_cpu=True)
    assert result.accuracy.loc["overall", "crammed"] == 1 and "100.0%" in repr(result)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dacbert.prepare([]), "train_file has no rows"),
        (lambda: dacbert.prepare(["a text", 3]), "train_file, row 2: expected a text"),
        (lambda: dacbert.prepare(["missing.txt"]), "missing.txt: no such file"),
        (lambda: dacbert.prepare(pd.DataFrame({"body": ["a text"]})), "has no column 'text'"),
        (lambda: dacbert.prepare(["a text"], vocab_sise=100), "Did you mean --vocab_size"),
        (lambda: dacbert.prepare(["a text"], vocab_size="many"), "--vocab_size takes a whole number"),
        (lambda: dacbert.prepare(["a text"], help=True), "unknown flag --help"),
        (lambda: dacbert.prepare(datasets.DatasetDict(train=datasets.Dataset.from_dict({}))), "has the splits"),
        (lambda: dacbert.blimp(torch.nn.GELU()), "not an object of type GELU"),
        (lambda: dacbert.probe("model", [{"tokens": ["a"]}]), "treebank, row 1: a tree needs"),
        (lambda: dacbert.probe("model", [{"tokens": ["a"], "head": [0, 1]}]), "one item for each of the tokens"),
    ],
)
def test_bad_input_is_an_input_error(call, message):
    before = state_of_the_process()
    with pytest.raises(dacbert.InputError, match=message):
        call()
    assert state_of_the_process() == before


def test_every_public_name_is_what_it_says():
    assert all(getattr(dacbert, name).__name__ == name for name in set(dacbert.__all__) - {"__version__"})


def test_importing_the_package_imports_nothing_heavy():
    code = "import dacbert, sys; dacbert.InputError; print(*dir(dacbert), *sys.modules)"
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pretrain" in names and not {"torch", "transformers", "numpy"} & set(names)
