"""The plan, and a budget in time. The machine's pace and the clock are made up, so that nothing here is timed."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest

from base_dacbert.checkpoints.run_record import ParsedSample, RowCounts
from base_dacbert.errors import Stopped
from dacbert.cli import main
from dacbert.doctor.rehearsal import StopEachStage
from preprocessing.rows.estimate import Estimate
from tests.support import SHORT_RUN, SMALL, SMALL_MODEL, error_of, pretrain, read_record
from tests.training_dacbert.settings import parse
from training_dacbert.pretraining import plan, schedule
from training_dacbert.pretraining.budget import Pace
from training_dacbert.pretraining.chunker import ChunkSource
from training_dacbert.pretraining.folder import RunFolder
from training_dacbert.pretraining.models import build_config
from training_dacbert.pretraining.run import pretrain as run_pretraining
from training_dacbert.pretraining.settings import RECIPES
from training_dacbert.pretraining.stages import stages_of
from training_dacbert.pretraining.trainer import PretrainingTrainer


@pytest.fixture
def slow_machine(monkeypatch):
    """A row takes a tenth of a second, an update half a second, and a validation a third of its rows' time."""
    now = SimpleNamespace(seconds=0.0)
    step, evaluate = PretrainingTrainer.training_step, PretrainingTrainer.evaluate

    def timed_step(self, model, inputs, *args):
        now.seconds += 0.5 + 0.1 * sum(len(batch["input_ids"]) for batch in inputs["micro_batches"])
        return step(self, model, inputs, *args)

    def timed_validation(self, *args, **kwargs):
        now.seconds += 0.1 / 3 * self.stage.counts.validation
        return evaluate(self, *args, **kwargs)

    def pace(stage):
        return Pace(min(stage.args.per_device_train_batch_size, stage.batch_size), 0.1, 0.5, 1000, 50_000)

    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(PretrainingTrainer, "training_step", timed_step)
    monkeypatch.setattr(PretrainingTrainer, "evaluate", timed_validation)
    monkeypatch.setattr(plan, "measure_pace", pace)


def planned(shown, stage):
    steps, tokens = re.search(rf"stage {stage} .*: ([\d,]+) step.* ([\d.]+)k tokens", shown).groups()
    return int(steps.replace(",", "")), 1000 * float(tokens)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["tiny", "small", "paper", "best-tiny", "best-small", "best"])
def test_every_recipe_keeps_its_budget(slow_machine, data, tmp_path, capsys, recipe):
    flags = [f"--recipe={recipe}", f"--prepared_dir={data.folder}", *SMALL_MODEL, "--use_cpu", "--save_strategy=no"]
    stages = pretrain(tmp_path, *flags, "--budget=30s")["stages"].values()
    *_, last = stages
    assert 30 <= sum(stage["seconds"] for stage in stages) <= 30 + 0.5 + 0.1 * last["micro_batch"]
    assert 2 / 3 < planned(capsys.readouterr().out, 2)[1] / last["tokens"] < 3 / 2


def test_the_chunkers_batch_and_rate_follow_its_time_unless_they_are_given(slow_machine, data, tmp_path, capsys):
    flags = [f"--prepared_dir={data.folder}", "--stage=0", "--budget=5s", "--use_cpu", "--save_strategy=no"]
    fitted = pretrain(tmp_path / "fitted", *flags)["stages"]["0"]
    assert (fitted["batch_size"], fitted["learning_rate"]) == (4, pytest.approx(3e-3))
    assert "A usable chunker takes" in capsys.readouterr().out
    assert "peak rate 0.003" in (tmp_path / "fitted/README.md").read_text()
    given = pretrain(tmp_path / "given", *flags, "--chunker_batch_size=32")["stages"]["0"]
    assert (given["batch_size"], given["learning_rate"]) == (32, 6e-3)


def test_a_resumed_chunker_keeps_its_fit_on_a_quicker_machine(slow_machine, data, tmp_path, monkeypatch):
    flags = [f"--prepared_dir={data.folder}", "--stage=0", "--budget=5s", "--use_cpu", "--save_strategy=no"]
    with pytest.raises(Stopped):
        run_pretraining(parse([*flags, f"--output_dir={tmp_path}"]), [StopEachStage()])
    monkeypatch.setattr(plan, "measure_pace", lambda _: Pace(128, 1e-6, 1e-6, 1000, 50_000))
    resumed = pretrain(tmp_path, *flags)["stages"]["0"]
    assert (resumed["batch_size"], resumed["learning_rate"]) == (4, pytest.approx(3e-3))


def test_a_run_ends_with_a_model_even_if_its_first_stage_spends_the_budget(slow_machine, data, tmp_path, capsys):
    record = pretrain(tmp_path, f"--prepared_dir={data.folder}", *SMALL, "--budget=0.5s")
    assert [stage["steps"] for stage in record["stages"].values()] == [1, 1]
    assert "will learn little" in capsys.readouterr().out


def test_the_plan_foresees_a_run_in_steps(finished_run, data, tmp_path, capsys):
    main(["pretrain", f"--output_dir={tmp_path / 'out'}", f"--prepared_dir={data.folder}", *SHORT_RUN, "--dry_run"])
    shown, stage = capsys.readouterr().out, read_record(finished_run)["stages"]["2"]
    assert planned(shown, 2) == (8, pytest.approx(stage["tokens"], rel=0.15))
    written = sum(path.stat().st_size for path in finished_run.rglob("*"))
    assert 2 / 3 < 1e6 * float(re.search(r"disk .*?([\d.]+) ?MB", shown)[1]) / written < 3 / 2


def test_a_dry_run_writes_nothing_and_warns_of_a_gpus_model_on_a_cpu(corpus, tmp_path, capsys):
    places = [f"--output_dir={tmp_path / 'out'}", f"--cache_dir={tmp_path / 'cache'}", f"--train_file={corpus}"]
    model = ["--hidden_size=512", "--num_hidden_layers=1", "--architecture=crammed", "--vocab_size=300"]
    main(["pretrain", "--recipe=paper", *places, *model, "--per_device_train_batch_size=1", "--use_cpu", "--dry_run"])
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("words", "epochs", "memory", "disk", "fp32", "sized for a GPU"))
    assert not list(tmp_path.iterdir())


def test_too_little_disk_stops_a_run_before_it_starts(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    flags = [f"--output_dir={tmp_path / 'out'}", f"--prepared_dir={data.folder}", *SHORT_RUN]
    assert "free" in error_of(capsys, "pretrain", *flags)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_passes_on_its_settings_or_gets_those_of_its_size(finished_run, tmp_path):
    def settings(checkpoint, *flags):
        args = parse([f"--model_name_or_path={checkpoint}", f"--output_dir={tmp_path / 'out'}", *flags]).training
        return args.total_batch_size, args.per_device_train_batch_size, args.learning_rate

    assert settings(finished_run) == (8, 2, 1e-3)
    assert settings(finished_run, "--total_batch_size=6") == (6, 2, 1e-3)
    assert settings(finished_run, "--recipe=small") == (128, 32, 1.5e-3)
    downloaded = shutil.copytree(finished_run, tmp_path / "downloaded", ignore=shutil.ignore_patterns("run.json"))
    assert settings(downloaded) == (16, 16, 8e-3)


def test_a_stopped_run_keeps_the_settings_that_it_began_with(finished_run, tmp_path):
    """Release 0.1.0 gave every checkpoint the paper's batch."""
    record = read_record(finished_run) | {"finished": False, "given": []}
    record["flags"] |= {"model_name_or_path": str(finished_run), "total_batch_size": 4096}
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert parse([f"--model_name_or_path={finished_run}", f"--output_dir={tmp_path}"]).training.total_batch_size == 4096


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_recipe_gets_a_warning_at_a_gpus_speed(recipe, tmp_path, monkeypatch):
    """On a corpus of 4,000M words. The full size runs at the 561,000 tokens/s of an H100, and the others faster."""
    settings = parse([f"--recipe={recipe}", f"--output_dir={tmp_path}", "--use_cpu", "--hidden_size=64"])
    speed = 561_000 if recipe in ("paper", "best", "syntax") else 2_000_000
    pace = Pace(settings.training.per_device_train_batch_size, 128 / speed, 0.005, 1000, 50_000)
    monkeypatch.setattr(plan, "measure_pace", lambda _: pace)

    def rows(words):
        return RowCounts(train=words // 100, validation=2048)

    config, words = build_config(settings.model), 4_000_000_000
    source, data = ChunkSource.choose(settings.model, config, settings.training.stage), settings.data
    sample = ParsedSample(words=data.chunker_sample_words, rows=rows(data.chunker_sample_words))
    trees = rows(data.syntax_sample_words) if settings.needs_trees else None
    foreseen = Estimate(rows(words), sample if source.distils else None, 128, 300, words, tree_rows=trees)
    kinds = stages_of(settings, source)
    made = plan.make_plan(settings, source, config, kinds, RunFolder(settings, [k.number for k in kinds]), foreseen)
    assert made.warnings == []
    if recipe == "syntax":
        assert 14 < float(re.search(r"and ([\d.]+) over the rows with trees", made.lines["training"])[1]) < 16
