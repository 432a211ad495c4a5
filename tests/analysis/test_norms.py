import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from tokenizers import Tokenizer
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoModel, AutoTokenizer

import dacbert
from analysis.measuring import Step, find_runs, with_checkpoints
from analysis.norm_report import by_step
from analysis.norm_study import correlate
from analysis.norm_tables import findings, last_layer_table, step_table
from base_dacbert.checkpoints.finding import short_labels
from dacbert.cli import main
from preprocessing.treebanks.conllu import read_conllu
from tests.support import conllu, error_of

CONTRACTION = conllu([0, 4, 4, 1], ["values", "of", "the", "expression"]).replace(
    "\n2\t", "\n2-3\tofthe" + "\t_" * 8 + "\n2\t"
)


@pytest.fixture(scope="module")
def study(bert, treebank, cache_dir):
    return dacbert.study_norms(treebank, bert, mean_padded=True, cache_dir=cache_dir)


@pytest.fixture(scope="module")
def bert_run(bert, tmp_path_factory):
    """A plain `Trainer`'s folder, whose checkpoints' names do not sort by step."""
    folder, model = tmp_path_factory.mktemp("trainer") / "<script>", AutoModel.from_pretrained(bert)
    for step in (9, 10):
        checkpoint = shutil.copytree(bert, folder / f"checkpoint-{step}")
        torch.nn.init.normal_(model.embeddings.word_embeddings.weight)
        model.save_pretrained(checkpoint)
        (checkpoint / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return folder


@pytest.fixture(scope="module")
def run_study(bert_run, treebank):
    """With its own cache, which shows how many passes it took."""
    return dacbert.study_norms(treebank, sorted(bert_run.iterdir()), cache_dir=bert_run.parent / "cache")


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


@pytest.mark.slow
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


def runs_among(*sources):
    return find_runs(short_labels([str(source) for source in sources]))


def test_a_runs_models_are_recognised_together(finished_run, crammed_run, bert):
    early = {step: f"checkpoint-{step}" for step in (2, 4, 6)}
    assert runs_among(*finished_run.glob("checkpoint-*")) == {"out": early}
    assert runs_among(finished_run, crammed_run, bert, "org/hub-model") == {}
    models = [path for run in (finished_run, crammed_run, "org/hub-model") for path in with_checkpoints(str(run))]
    assert len(models) == 6 and runs_among(*models) == {"out": early | {8: "out"}}


def test_an_unfinished_run_with_a_torn_and_a_foreign_checkpoint(finished_run, crammed_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "out")
    (folder / "model.safetensors").unlink()
    (folder / "checkpoint-6/trainer_state.json").unlink()
    foreign = shutil.copytree(crammed_run, folder / "checkpoint-8")
    (foreign / "trainer_state.json").write_text(json.dumps({"global_step": 8}))
    models = with_checkpoints(str(folder))
    assert models == [str(folder / f"checkpoint-{step}") for step in (2, 4, 8)]
    assert runs_among(*models) == {"out": {2: "checkpoint-2", 4: "checkpoint-4"}}


def test_checkpoints_keep_their_labels_and_share_one_control(run_study, study, bert_run):
    assert run_study.controls == {f"checkpoint-{step}": f"checkpoint-{step} (untrained)" for step in (9, 10)}
    assert len(list((bert_run.parent / "cache").rglob("*.npz"))) == 3
    alone = study.norms.query("model == 'bert (untrained)'")["root"]
    for control in run_study.controls.values():
        np.testing.assert_allclose(run_study.norms[run_study.norms["model"] == control]["root"], alone, rtol=1e-4)


def test_a_run_is_shown_against_the_step_with_the_legend_beside_it(run_study):
    rows = run_study.correlations.query("layer == 3 and norm == 'root' and metric == 'mhd'").set_index("model")
    expected = rows.loc[["checkpoint-9", "checkpoint-10"], "partial_r"].tolist()
    assert step_table(run_study, "<script>", "steps").values.loc[["9", "10"], ("MHD", "root")].tolist() == expected
    figure = by_step(replace(run_study, runs={"a long name " * 12: run_study.runs["<script>"]}))
    curves = [line.get_xydata().T.tolist() for line in figure.axes[5].lines if line.get_linestyle() == "--"]
    assert curves == [[[9, 10], expected]]
    figure.draw_without_rendering()
    assert not any(figure.legends[0].get_window_extent().overlaps(axes.bbox) for axes in figure.axes)


def test_the_findings_follow_the_figures(run_study):
    rows = run_study.correlations.assign(r=0.1, partial_r_curved=0.05)
    rows.loc[rows["model"] == "checkpoint-9", ["r", "partial_r_curved"]] = 0.9, 0.07
    weak = replace(run_study, correlations=rows.copy(), baseline=run_study.baseline.assign(r=0.6))
    assert findings(weak).startswith("Sentence length follows the trees more closely than any norm")
    peak = rows.eval("model == 'checkpoint-10' and norm == 'root' and layer == 2 and metric == 'mhd'")
    rows.loc[peak, ["r", "partial_r_curved"]] = -0.8, -0.4
    text = findings(replace(weak, correlations=rows))
    assert text.startswith("A norm follows MHD more closely")
    strongest, left = text.split("With length and its logarithm held fixed")
    peak = "with MHD (<script> at step 10, root word's norm at layer 2)"
    assert "reach 0.10 with MDD (" in strongest and f"0.80 {peak}" in strongest and f"0.40 {peak}" in left
    assert re.search(r"against 0.07 with \w+ \(<script> at step 9, .* and 0.05 with \w+ \(<script> \(untrained", left)
    assert text.count(" at layer ") == 5
    assert "No norm has one" in findings(replace(weak, correlations=rows.assign(r=np.nan)))
    assert "undefined" in findings(replace(weak, baseline=weak.baseline.assign(r=np.nan)))


def test_what_is_not_significant_is_in_italics(study, tmp_path):
    rows = study.correlations.assign(r=0.5, p=0.001)
    rows.loc[rows.eval("norm == 'root' and metric == 'mdd'"), ["r", "p"]] = 0.02, 0.8
    last_layer_table(replace(study, correlations=rows), "bert", "bert").save(tmp_path, "paper")
    latex = (tmp_path / "bert.tex").read_text()
    assert r"python & 0.50 & \textit{0.02} & 0.50" in latex and latex.count("textit") == 1 and "star" not in latex
    assert list(pd.read_csv(tmp_path / "bert.csv").columns[:3]) == ["treebank", "MDD cls", "MDD root"]


def test_the_command_reports_on_all_of_a_runs_checkpoints(run_study, bert_run, treebank, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())  # most of the time
    flags = [f"--treebank={treebank}", f"--output_dir={tmp_path}", f"--cache_dir={bert_run.parent / 'cache'}"]
    main(["norms", *flags, f"--model_name_or_path={bert_run}", "--all_checkpoints"])
    assert findings(run_study) in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<summary>&lt;script&gt; at step 9</summary>" in page
    assert page.index("With length and its logarithm held fixed") < page.index("<h2>Over training")
    assert (tmp_path / "figures/by_step.png").exists()
    assert list(pd.read_csv(tmp_path / "tables/steps-1--script-.csv")["step"]) == ["untrained", "9", "10"]
    summary = pd.read_csv(tmp_path / "tables/summary.csv")
    assert "checkpoint-9: cls" in list(summary["predictor"]) and "MHD and its logarithm" in summary


def test_milestones_are_steps_of_their_run(finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "out")
    for step in (2, 4):
        milestone = folder / f"milestones/step-{step}"
        shutil.copytree(folder / f"checkpoint-{step}", milestone, ignore=shutil.ignore_patterns("run.json", "train*"))
        shutil.rmtree(folder / f"checkpoint-{step}")
    expected = {2: "step-2", 4: "step-4", 6: "checkpoint-6"}
    assert runs_among(*with_checkpoints(str(folder))) == {"out": expected | {8: "out"}}
    (folder / "model.safetensors").unlink()  # as while it still trains
    assert runs_among(*with_checkpoints(str(folder))) == {"out": expected}
    assert Step.of(str(milestone)).tokens == Step.of(str(finished_run / "checkpoint-4")).tokens > 0


def test_a_tokenizer_that_was_saved_to_truncate_cuts_nothing(study, bert, treebank, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "bert")
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.enable_truncation(8)
    backend.enable_padding(length=8)
    backend.save(str(folder / "tokenizer.json"))
    norms = dacbert.study_norms(treebank, folder, control=False).norms
    np.testing.assert_allclose(norms["mean"], study.norms.query("model == 'bert'")["mean"], rtol=1e-4)


@pytest.mark.parametrize("content", ['["first", "second"]', '{"files": 3}', "not JSON"])
def test_a_users_file_with_the_name_of_our_record_is_just_a_file(treebank, tmp_path, content):
    shutil.copy(treebank, tmp_path)
    for name in ("rank.json", "probe.json"):
        (tmp_path / name).write_text(content)
    assert len(dacbert.study_trees(tmp_path).sentences) == 150


@pytest.mark.slow
def test_trees_alone_import_no_torch(treebank, tmp_path):
    code = "import sys, dacbert.cli; dacbert.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, "norms", f"--treebank={treebank}", f"--output_dir={tmp_path}"], check=True
    )
    assert list(pd.read_csv(tmp_path / "sentences.csv").columns[:5]) == ["treebank", "sent_id", "n_words", "mdd", "mhd"]


@pytest.mark.slow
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
