import json
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from scipy import stats
from transformers import Trainer

from base_dacbert.errors import InputError
from dacbert.cli import main
from dacbert.comparison.plan import Plan
from dacbert.comparison.report import Result, check_comparable, differences, plot_curves
from dacbert.comparison.runs import Comparison
from tests.support import error_of, read_record, saved
from training_dacbert.pretraining.settings import pretraining_settings

ROOT = Path(__file__).parents[2]
PLAN = """
seeds: [1, 2]
pretrain:
  train_file: {corpus}
  cache_dir: {cache}
  vocab_size: 600
  max_seq_length: 32
  validation_split_percentage: 5
  hidden_size: 16
  num_hidden_layers: 1
  num_submodel_layers: 1
  max_steps: 2
  total_batch_size: 4
  stage1_batch_size: 4
  max_eval_samples: 8
  save_strategy: no
  use_cpu: true
chunker: {{chunker_max_steps: 2, chunker_batch_size: 4}}
arms:
  crammed: {{architecture: crammed}}
  parser: {{chunker: spacy, stage: 2}}
  random: {{chunk_control: random}}
  windows: {{chunk_control: windows}}
blimp: {{data_dir: {pairs}, use_cpu: true}}
glue: {{train_file: {task}, validation_file: {task}, max_steps: 1, use_cpu: true}}
"""


def result(**changes):
    return Result.read(ROOT / "comparisons/results/best/best-1.json").model_copy(update=changes)


@pytest.mark.slow
def test_a_comparison_in_pieces(corpus, cache_dir, minimal_pairs, tmp_path, capsys):
    (tmp_path / "task.csv").write_text("text,label\nIt is in the list.,yes\nNo.,no\n")
    plan = PLAN.format(corpus=corpus, cache=cache_dir, pairs=minimal_pairs, task=tmp_path / "task.csv")
    (file := tmp_path / "plan.yaml").write_text(plan)
    command, out = ["compare", str(file), f"--output_dir={tmp_path / 'out'}"], tmp_path / "out"
    with FileLock(out / ".locks/parser-1"):  # another machine has that one
        main([*command, "--seeds=1"])
    assert "Runs done: 3 of 8" in capsys.readouterr().out
    main([*command, "--arms=parser", "--seeds=1"])
    assert "Not yet run: crammed-2, parser-2" in (out / "report.html").read_text()

    table = pd.read_csv(out / "differences.csv").set_index(["arm", "metric"])["mean"]
    validation = read_record(out / "runs/parser-1/model")["stages"]["2"]["validation"]
    assert table["parser", "leak_free_loss"] == pytest.approx(validation["leak_free_loss"], abs=1e-5)
    assert len(table) == 4 * 3 and table.notna().all()
    assert json.loads((out / "runs/windows-1/model/config.json").read_text())["chunker"] is None

    shutil.copytree(out / "results", tmp_path / "elsewhere/results")
    main(["compare", str(file), f"--output_dir={tmp_path / 'elsewhere'}", "--report_only"])
    assert (tmp_path / "elsewhere/differences.csv").read_text() == (out / "differences.csv").read_text()
    for changed, message in [
        (plan.replace("max_steps: 2\n", "max_steps: 3\n"), "made with other flags"),
        (plan.replace("{chunk_control: random}", "{max_steps: 9}"), "all arms share"),
        (plan.replace("blimp:", "  new: {stage1_share: 0.3}\nblimp:"), "stage1_share adds to a budget in steps"),
        (
            plan.replace("blimp:", "  new: {architecture: crammed, chunk_control: random}\nblimp:"),
            "the arm new: --a",
        ),
        (plan.replace("blimp:", "  new: {architecture: crammed, chunker: learned}\nblimp:"), "the arm new: this model"),
        (plan.replace("glue: {", "glue: {ablate: evaluation, "), "no place for"),
        (plan.replace("blimp:", "  new: {lerning_rate: 1}\nblimp:"), "the arm new: unknown flag --lerning_rate"),
    ]:
        file.write_text(changed)
        assert message in error_of(capsys, *command)
    file.write_text(plan)
    (tmp_path / "task.csv").write_text("text,label\nIt is in the list.,no\nNo.,yes\n")
    assert "was made with other data for `glue`" in error_of(capsys, *command)
    (out / "report.html").write_text("My notes")
    assert "would be lost" in error_of(capsys, *command)


@pytest.mark.slow
def test_the_probe_and_own_tasks_are_scored(data, treebank, tmp_path, capsys):
    (tmp_path / "tags.conll").write_text("It\tO\nis\tO\nPython\tB-X\n\n" * 8)
    task = f"train_file: {tmp_path}/tags.conll, validation_file: {tmp_path}/tags.conll, num_train_epochs: 30"
    shared = f"prepared_dir: {data.folder}, hidden_size: 16, num_hidden_layers: 1, max_steps: 1, total_batch_size: 4"
    plan = (
        f"seeds: 1\npretrain: {{{shared}}}\narms: {{a: {{architecture: crammed}}}}\nprobe: {{treebank: {treebank}}}\n"
    )
    command, out = ["compare", tmp_path / "plan.yaml", f"--output_dir={tmp_path / 'out'}"], tmp_path / "out"
    (tmp_path / "plan.yaml").write_text(plan + f"finetune: {{{task.replace('tags.', 'missing.')}}}")
    assert "missing.conll" in error_of(capsys, *command) and not (out / "runs").exists()

    (tmp_path / "plan.yaml").write_text(plan + f"finetune:\n  entities: {{{task}}}")
    main(list(map(str, command)))
    scores = Result.read(out / "results/a-1.json").scores
    (run,) = json.loads((out / "runs/a-1/finetune/entities/results.json").read_text())["runs"]
    assert [scores["entities (entity_f1)"]] == list(run["scores"].values()) and 0 < scores["UAS on python"] < 1
    assert "UAS on python" in (page := (out / "report.html").read_text()) and "finetune, entities" in page


def test_a_syntax_recipe_is_compared_with_and_without_its_trees(corpus, treebank, cache_dir, tmp_path):
    text = f"train_file: [{corpus}, {treebank}], cache_dir: {cache_dir}, syntax_sample_words: 500, vocab_size: 600"
    small = "hidden_size: 16, num_hidden_layers: 1, max_seq_length: 32, long_seq_length: 64, max_steps: 4"
    plan = f"seeds: 1\npretrain: {{recipe: syntax-tiny, {text}, {small}}}\narms: {{plain: {{syntax_loss: 0}}, trees: }}"
    main(["compare", str(saved(tmp_path, "plan.yaml", plan)), f"--output_dir={tmp_path}"])
    plain, trees = (Result.read(tmp_path / f"results/{arm}-1.json") for arm in ("plain", "trees"))
    assert "uas" in trees.validation and "uas" not in plain.validation
    assert plain.parameters == trees.parameters and not (tmp_path / "chunker").exists()
    assert json.loads((tmp_path / "runs/trees-1/model/config.json").read_text())["model_type"] == "modernbert"


def test_runs_from_before_and_after_an_edit_are_not_averaged(tmp_path, corpus, cache_dir, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = (
        "hidden_size: 16\nnum_hidden_layers: 1\nmax_steps: 1\ntotal_batch_size: 4\nvocab_size: 300\nlearning_rate: 1e-3"
    )
    files = {
        "mine.yaml": recipe,
        "task.csv": "text,label\nIt is.,yes\nNo.,no\n",
        "text.txt": corpus.read_text()[:20_000],
    }
    files["plan.yaml"] = (
        f"pretrain: {{recipe: mine.yaml, train_file: text.txt, cache_dir: {cache_dir}, preprocessing_num_workers: 1}}\n"
        "arms: {a: {architecture: crammed}}\nfinetune: {train_file: task.csv, validation_file: task.csv, max_steps: 1}"
    )
    for name, text in files.items():
        Path(name).write_text(text)
    command = ["compare", "plan.yaml", "--output_dir=out"]
    main([*command, "--seeds=1"])
    edits = [("mine.yaml", "1e-3", "2e-3", "another recipe"), ("task.csv", "It is", "It was", "other data for `finet")]
    edits.append(("text.txt", " the ", " teh ", "other text"))
    for name, old, new, message in edits:
        Path(name).write_text(files[name].replace(old, new, 1))
        assert f"a-1.json was made with {message}" in error_of(capsys, *command)
        Path(name).write_text(files[name])
    assert not Path("out/runs/a-2").exists()

    Path("mine.yaml").write_text(f"# A comment changes nothing.\n{recipe}")
    main([*command, "--seeds=2"])
    assert "Not yet run: a-3." in Path("out/report.html").read_text()

    shutil.rmtree("out/results")  # as if each run had been stopped while it was scored
    Path("text.txt").write_text(files["text.txt"].replace(" the ", " teh ", 1))
    assert "a-1 was begun, and now gives other text" in error_of(capsys, *command)


def test_results_of_other_contents_are_refused_without_their_files(tmp_path):
    with pytest.raises(InputError, match="best-2 was made with another recipe than best-1"):
        check_comparable([result(contents={"recipe": "a"}), result(seed=2, contents={"recipe": "b"})], tmp_path)


def test_a_chunker_shared_with_a_crammed_arm_is_refused_before_any_run(data, tmp_path, capsys):
    shared = f"prepared_dir: {data.folder}, max_steps: 1, chunker: learned"
    (tmp_path / "plan.yaml").write_text(f"pretrain: {{{shared}}}\narms: {{a: , b: {{architecture: crammed}}}}")
    assert "the arm b: it reads no chunks" in error_of(
        capsys, "compare", tmp_path / "plan.yaml", "--output_dir", tmp_path
    )
    assert not (tmp_path / "chunker").exists()


def test_a_signal_during_a_runs_last_save_stops_the_comparison(data, tmp_path, monkeypatch):
    save = Trainer.save_model
    monkeypatch.setattr(Trainer, "save_model", lambda *args: signal.raise_signal(signal.SIGTERM) or save(*args))
    shared = f"prepared_dir: {data.folder}, hidden_size: 16, num_hidden_layers: 1, max_steps: 1, total_batch_size: 4"
    (tmp_path / "plan.yaml").write_text(f"pretrain: {{{shared}}}\narms: {{a: {{architecture: crammed}}}}")
    with pytest.raises(SystemExit, match="143"):
        main(["compare", str(tmp_path / "plan.yaml"), f"--output_dir={tmp_path / 'out'}"])
    assert [path.name for path in tmp_path.glob("out/runs/*")] == ["a-1"]
    assert read_record(tmp_path / "out/runs/a-1/model")["finished"]


def test_the_interval_is_welchs():
    values = {"base": [1.0, 2, 4], "new": [3.0, 3.5, 5]}
    results = [result(arm=arm, scores={"x": value, "y": None}) for arm in values for value in values[arm]]
    table = differences(results, "base").set_index(["arm", "metric"])
    expected = stats.ttest_ind(values["new"], values["base"], equal_var=False).confidence_interval()
    assert list(table.loc["new", "x"][["difference", "ci_low", "ci_high"]]) == pytest.approx([1.5, *expected])
    assert table.loc["new", "y"].drop("seeds").isna().all()


@pytest.mark.parametrize(("devices", "panels"), [("aa", 2), ("ab", 1)])
def test_times_are_drawn_only_for_one_kind_of_hardware(devices, panels):
    assert len(plot_curves([result(hardware={"device": device}) for device in devices]).axes) == panels


@pytest.mark.parametrize("file", sorted(ROOT.glob("comparisons/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_files_have_valid_flags(file, tmp_path):
    comparison = Comparison(Plan.read(file), tmp_path)
    folders = {
        pretraining_settings(comparison.pretraining_flags(arm, 1)).training.output_dir for arm in comparison.plan.arms
    }
    assert len(folders) == len(comparison.plan.arms) > 1


@pytest.mark.parametrize("folder", sorted(ROOT.glob("comparisons/results/*")), ids=lambda path: path.name)
def test_the_shipped_results_fit_their_file(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "results")
    main(["compare", str(folder.parent.with_name(f"{folder.name}.yaml")), f"--output_dir={tmp_path}", "--report_only"])
    stored = pd.json_normalize([json.loads(path.read_text()) for path in folder.iterdir()])
    losses = pd.read_csv(tmp_path / "differences.csv", index_col="arm").query("metric == 'leak_free_loss'")["mean"]
    expected = stored.groupby("arm")["scores.leak_free_loss"].mean()[losses.index]
    assert len(losses) > 1 and list(losses) == pytest.approx(list(expected), abs=1e-5)


def test_a_result_is_written_as_it_was_stored(tmp_path):
    for path in sorted(ROOT.glob("comparisons/results/*/*.json")):
        Result.read(path).write(tmp_path / "again.json")
        assert (tmp_path / "again.json").read_text() == path.read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": {"blimp": "high"}}, "best-1.json is damaged at the field scores.blimp"),
        ({"curve": [{"tokens": 1}]}, "best-1.json is damaged at the field curve.0.seconds"),
        ({"data_fingerprint": "other"}, "different text or vocabularies"),
        ({"chunker_weights": "other"}, "different chunkers"),
    ],
)
def test_a_damaged_or_foreign_result_is_refused(change, message, tmp_path, capsys):
    path = shutil.copytree(ROOT / "comparisons/results/best", tmp_path / "results") / "best-1.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    flags = [ROOT / "comparisons/best.yaml", f"--output_dir={tmp_path}", "--report_only"]
    assert message in error_of(capsys, "compare", *flags)


def test_a_launcher_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without a launcher" in error_of(
        capsys, "compare", ROOT / "comparisons/best.yaml", f"--output_dir={tmp_path}"
    )
    assert "without a launcher" in error_of(capsys, "blimp", f"--model_name_or_path={tmp_path}")
