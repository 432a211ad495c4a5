import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoModel, AutoTokenizer

import dacbert
from analysis.norms.statistics import correlate
from dacbert.cli import main
from preprocessing.treebanks.conllu import read_conllu
from tests.support import conllu, error_of

CONTRACTION = conllu([0, 4, 4, 1], ["values", "of", "the", "expression"]).replace(
    "\n2\t", "\n2-3\tofthe" + "\t_" * 8 + "\n2\t"
)


@pytest.fixture(scope="module")
def study(bert, treebank, cache_dir):
    return dacbert.study_norms(treebank, bert, mean_padded=True, cache_dir=cache_dir)


def test_the_norms_equal_those_of_one_sentence_at_a_time(study, bert, treebank):
    model, tokenizer = AutoModel.from_pretrained(bert), AutoTokenizer.from_pretrained(bert)
    sentences, norms = list(read_conllu(treebank))[16:32], study.norms.query("model == 'bert'")
    words = [[word.form for word in sentence.words] for sentence in sentences]
    with torch.no_grad():
        batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        padded = torch.stack(model(**batch, output_hidden_states=True).hidden_states, dim=1)
        for sentence, forms, with_padding in zip(sentences, words, padded, strict=True):
            encoded = tokenizer(forms, is_split_into_words=True, return_tensors="pt")
            states = torch.cat(model(**encoded, output_hidden_states=True).hidden_states)
            root = slice(*encoded.word_to_tokens([word.head for word in sentence.words].index(0)))
            expected = {
                "cls": states[:, 0].norm(dim=-1),
                "root": states[:, root].mean(dim=1).norm(dim=-1),
                "mean": states.norm(dim=-1).mean(dim=1),
                "norm_of_mean": states.mean(dim=1).norm(dim=-1),
                "mean_padded": with_padding.norm(dim=-1).mean(dim=1),
            }
            for name, values in expected.items():
                np.testing.assert_allclose(norms[norms.sent_id == sentence.sent_id][name], values, rtol=1e-4)


def test_a_constant_norm_is_undefined(study):
    rows = study.correlations.set_index(["model", "norm", "layer"]).sort_index()["r"]
    assert rows["bert", "cls", 0].isna().all()
    assert rows["bert", "cls", 1].notna().all()
    assert rows["bert (untrained)", "mean"].isna().all()  # LayerNorm starts as a projection onto a sphere
    assert rows["bert (untrained)", "norm_of_mean"].notna().all()


def test_the_statistics_against_scipy_and_the_textbook():
    random = np.random.default_rng(0)
    length = random.integers(3, 50, 200)
    norm, metric = (np.log(length) + random.normal(size=200) for _ in range(2))
    row = correlate(norm[:, None], metric, length).iloc[0]
    expected = stats.pearsonr(norm, metric)
    assert list(row[["r", "p", "ci_low", "ci_high"]]) == pytest.approx([*expected, *expected.confidence_interval()])
    assert row["spearman"] == pytest.approx(stats.spearmanr(norm, metric).statistic)
    (_, xy, xz), (_, _, yz), _ = np.corrcoef([norm, metric, length])
    partial = (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))
    t = partial * np.sqrt(197 / (1 - partial**2))
    assert list(row[["partial_r", "partial_p", "length_r"]]) == pytest.approx(
        [partial, 2 * stats.t.sf(abs(t), 197), yz]
    )
    assert np.isnan(correlate(2.0 * length[:, None], metric, length)["partial_r"][0])
    assert np.isnan(correlate(norm[:3, None], metric[:3], length[:3])["r"][0])


def test_a_second_study_runs_no_model(study, bert, treebank, cache_dir):
    with register_module_forward_pre_hook(lambda *_: pytest.fail("a model ran")):
        again = dacbert.study_norms(treebank, bert, convention="liu", cache_dir=cache_dir)
    assert again.norms["cls"].mean() == pytest.approx(study.norms["cls"].mean(), rel=1e-3)
    assert "mean_padded" not in again.norms


def test_a_multiword_token_stands_for_its_words_on_request(bert, tmp_path):
    (tmp_path / "a.conllu").write_text(CONTRACTION)
    (tmp_path / "b.conllu").write_text(conllu([0, 3, 1], ["values", "ofthe", "expression"]))
    for as_written in (True, False):
        norms = dacbert.study_norms(tmp_path, bert, control=False, as_written=as_written).norms
        first, second = (rows[["root", "mean"]].to_numpy() for _, rows in norms.groupby("treebank"))
        assert np.allclose(first, second) == as_written


def test_the_command_lists_what_it_leaves_out_and_keeps_text_as_text(bert, finished_run, treebank, tmp_path, capsys):
    odd = conllu([0], sent_id="=1+1") + conllu([0, *[1] * 60], sent_id="<b>long</b>") + conllu([0, 0], sent_id="two")
    path = tmp_path / "<i>$\\x_&.conllu"
    path.write_text(treebank.read_text() + odd)
    out = tmp_path / "out"
    flags = ["norms", f"--treebank={path}", f"--output_dir={out}", "--skip_broken"]
    main([*flags, "--model_name_or_path", str(bert), str(finished_run)])
    assert "1 broken, 1 one word, 1 too long" in capsys.readouterr().out
    assert list(pd.read_csv(out / "excluded.csv")["sent_id"]) == ["two", "'=1+1", "<b>long</b>"]
    correlations = pd.read_csv(out / "correlations.csv")
    assert " ".join(correlations.columns[:11]) == "model treebank layer norm metric r p ci_low ci_high partial_r n"
    assert correlations.groupby("model")["n"].max()[["bert", "out"]].tolist() == [150, 151]
    page = (out / "report.html").read_text()
    assert "<b>" not in page and "<i>" not in page and "http:" not in page and "https:" not in page
    assert "out reads dependency chunks" in page and "bert reads" not in page
    assert r"\textless{}i\textgreater{}\$\textbackslash{}x\_\&" in (out / "tables/trees.tex").read_text()
    assert all(set(pd.read_csv(file)["convention"]) == {"paper"} for file in out.rglob("*.csv"))

    (out / "notes.txt").write_text("mine")
    main(flags)
    assert not (out / "correlations.csv").exists() and (out / "notes.txt").exists()
    (out / "sentences.csv").write_text("edited")
    assert "sentences.csv was changed" in error_of(capsys, *flags)


def test_trees_alone_import_no_torch(treebank, tmp_path):
    code = "import sys, dacbert.cli; dacbert.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, "norms", f"--treebank={treebank}", f"--output_dir={tmp_path}"], check=True
    )
    assert list(pd.read_csv(tmp_path / "sentences.csv").columns[:5]) == ["treebank", "sent_id", "n_words", "mdd", "mhd"]


def test_two_processes_give_the_norms_of_one(study, bert, treebank, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    flags = [f"--model_name_or_path={bert}", f"--treebank={treebank}", f"--output_dir={tmp_path / 'out'}", "--use_cpu"]
    command = [*launch, "-m", "dacbert", "norms", *flags, "--no_control", f"--cache_dir={tmp_path}"]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    norms, expected = pd.read_parquet(tmp_path / "out/norms.parquet"), study.norms.query("model == 'bert'")
    np.testing.assert_allclose(norms[["cls", "root", "mean"]], expected[["cls", "root", "mean"]], rtol=1e-4)
