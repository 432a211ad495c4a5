"""The real client against a stand-in for the Hub."""

import shlex
import shutil

import pytest
import torch
from huggingface_hub import DatasetCard, ModelCard, snapshot_download
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer

from base_dacbert.files.output_folder import OutputFolder
from dacbert.cli import main
from preprocessing.rows.prepared import PreparedData
from tests.hub_stand_in import READ_TOKEN, WRITE_TOKEN
from tests.support import SHORT_RUN, SMALL, pretrain, read_record, saved, small_model, weights
from training_dacbert.pretraining.trainer import PretrainingTrainer


@pytest.fixture(autouse=True)
def logged_in(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)


def push(folder, *flags):
    main(["push", str(folder), "--hub_model_id=tester/run", *flags])


def error_of(capsys, action, *args):
    with pytest.raises(SystemExit):
        action(*args)
    return capsys.readouterr().err.splitlines()[-1]


def assert_loads_as(name, folder, **options):
    inputs = AutoTokenizer.from_pretrained(name, **options)("The dog saw a cat.", return_tensors="pt")
    pushed, local = AutoModelForMaskedLM.from_pretrained(name, **options), AutoModelForMaskedLM.from_pretrained(folder)
    assert torch.equal(pushed(**inputs).logits, local(**inputs).logits)


def test_a_pushed_run_loads_by_name_with_a_revision_per_step(hub, finished_run):
    push(finished_run, "--hub_model_id=run", "--hub_strategy=all_checkpoints", "--license=mit")
    steps = {"step-2", "step-4", "step-6", "stage1", "stage1-step-2"}
    assert set(hub.repos["model", "tester/run"].branches) == {"main", *steps}
    assert_loads_as("tester/run", finished_run)
    assert_loads_as("tester/run", finished_run / "checkpoint-4", revision="step-4")
    card = ModelCard(hub.files("tester/run", "step-4")["README.md"].decode())
    assert card.data.license == "mit"
    assert 'revision="step-4"' in card.text
    assert hub.files("tester/run", "step-4")["curves.png"] != hub.files("tester/run")["curves.png"]


def test_optimiser_state_tokens_and_paths_stay_at_home(hub, data, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    (tmp_path / ".env").write_text("a secret")
    flags = [
        "--push_to_hub",
        "--hub_model_id=tester/run",
        "--hub_strategy=all_checkpoints",
        f"--hub_token={WRITE_TOKEN}",
    ]
    pretrain(tmp_path, f"--prepared_dir={data.folder}", *SHORT_RUN, *flags)
    expected = {
        "README.md",
        "config.json",
        "curves.png",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    for files in hub.repos["model", "tester/run"].branches.values():
        assert {name for name in files if not name.endswith("_dacbert.py")} == expected
        assert not any(str(tmp_path.parent).encode() in content for content in files.values())
    assert not any(WRITE_TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_shared_stage_1_and_shared_data_start_another_stage_2(hub, finished_run, data, tmp_path):
    push(finished_run / "stage1", "--hub_model_id=tester/submodels")
    push(data.folder, "--hub_model_id=tester/rows")
    assert PreparedData.find("tester/rows").train.to_dict() == data.train.to_dict()
    assert "model-labelled" in DatasetCard(hub.files("tester/rows", kind="dataset")["README.md"].decode()).text
    shared = ["--prepared_dir=tester/rows", "--model_name_or_path=tester/submodels"]
    pretrain(tmp_path, *shared, *SHORT_RUN, "--learning_rate=1e-3")
    assert_close(weights(tmp_path), weights(finished_run), atol=0, rtol=0)
    assert ModelCard.load(tmp_path / "README.md").data.base_model == "tester/submodels"


def test_a_private_repository(hub, finished_run, monkeypatch, capsys):
    push(finished_run, "--hub_model_id=tester/open")
    refusal = error_of(capsys, push, finished_run, "--hub_model_id=tester/open", "--hub_private_repo")
    assert "exists and is public" in refusal
    push(finished_run, "--hub_model_id=tester/closed", "--hub_private_repo")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(OSError, match="private"):
        AutoModelForMaskedLM.from_pretrained("tester/closed")
    assert_loads_as("tester/closed", finished_run, token=READ_TOKEN)


def test_a_dry_run_sends_nothing(hub, finished_run, capsys):
    push(finished_run, "--hub_model_id=tester/run", "--dry_run")
    shown = capsys.readouterr().out
    assert "model.safetensors" in shown
    assert 'checkpoint = "tester/run"' in shown
    assert hub.requests == []


@pytest.mark.parametrize(
    "token, flags, message",
    [
        (None, [], "hf auth login"),
        ("hf_expired", [], "did not accept the token (HTTP 401"),
        (READ_TOKEN, [], "cannot write to tester/out (HTTP 403"),
        (WRITE_TOKEN, ["--hub_model_id=others/run"], "cannot write to others/run"),
        (WRITE_TOKEN, ["--hub_model_id=a/b/c"], "--hub_model_id a/b/c"),
        (WRITE_TOKEN, ["--license=apache-3.0"], "did not accept --license apache-3.0"),
        (WRITE_TOKEN, ["--license=Apache 2"], "lower-case"),
        (WRITE_TOKEN, ["--hub_strategy=every_save"], "all_checkpoints"),
    ],
)
def test_the_token_and_names_are_checked_before_training(
    hub, data, tmp_path, monkeypatch, capsys, token, flags, message
):
    monkeypatch.setenv("HF_TOKEN", token or "")
    monkeypatch.setattr(PretrainingTrainer, "train", lambda *_, **__: pytest.fail("began to train"))
    flags = [f"--prepared_dir={data.folder}", *SHORT_RUN, "--push_to_hub", *flags]
    assert message in error_of(capsys, pretrain, tmp_path / "out", *flags)
    assert not hub.repos


def test_a_read_token_is_refused_for_a_repository_that_exists(hub, finished_run, capsys):
    push(finished_run, "--hub_model_id=tester/run")
    assert "cannot write" in error_of(
        capsys, push, finished_run, "--hub_model_id=tester/run", f"--hub_token={READ_TOKEN}"
    )


def test_a_broken_upload_leaves_the_run_whole_and_says_how_to_retry(hub, data, tmp_path, capsys):
    hub.breaks_uploads, folder = True, tmp_path / "my run"
    flags = [
        "--max_steps=1",
        "--push_to_hub",
        "--hub_model_id=retried",
        "--hub_private_repo",
        f"--hub_token={WRITE_TOKEN}",
    ]
    message = error_of(capsys, pretrain, folder, f"--prepared_dir={data.folder}", *SMALL, *flags)
    assert "storage failed" in message
    assert WRITE_TOKEN not in message
    assert read_record(folder)["finished"]
    assert hub.files("tester/retried") == {}

    hub.breaks_uploads = False
    main(shlex.split(message.partition("To try again: ")[2])[1:])
    assert_loads_as("tester/retried", folder)


def test_a_new_push_replaces_our_files_and_keeps_an_edited_card(hub, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    push(folder)
    hub.files("tester/run").update({"model-00001-of-00002.safetensors": b"stale", "notes.txt": b"theirs"})
    hub.files("tester/run")["theirs_dacbert.py"] = b"theirs"
    (folder / "notes_dacbert.py").write_text("private")
    (folder / "README.md").write_text((folder / "README.md").read_text().replace("## Limits", "My words.\n\n## Limits"))
    push(folder, "--license=mit")
    files = hub.files("tester/run")
    card = ModelCard(files["README.md"].decode())
    assert ("My words." in card.text, card.data.license, len(card.data.eval_results)) == (True, "mit", 2)
    assert 'checkpoint = "tester/run"\n' in card.text
    assert ("notes.txt" in files, "model-00001-of-00002.safetensors" in files) == (True, False)
    assert ("theirs_dacbert.py" in files, "notes_dacbert.py" in files) == (True, False)


def test_what_a_run_listed_is_uploaded_whatever_its_name(hub, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    with OutputFolder(folder).adding() as scratch:
        (scratch / "1_Pooling").mkdir()
        for name in ("modules.json", "1_Pooling/config.json"):
            (scratch / name).write_text("{}")
    (folder / "1_Pooling/mine.json").write_text("{}")
    push(folder)
    assert {name for name in hub.files("tester/run") if "ool" in name or "modules" in name} == {
        "modules.json",
        "1_Pooling/config.json",
    }


def test_the_head_for_trees_is_uploaded_but_no_milestone_or_earlier_run(hub, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    names = ["training/heads.safetensors", "milestones/step-2/model.safetensors", "earlier-1/config.json"]
    with OutputFolder(folder).adding() as scratch:
        for name in names:
            saved(scratch, name, "-")
    push(folder)
    assert [name for name in hub.files("tester/run") if "/" in name] == names[:1]


def test_our_own_bug_in_a_card_is_not_called_a_damaged_record(finished_run, monkeypatch):
    monkeypatch.setattr("model_cards.cards._hub_names", lambda data: data.no_such_field)
    with pytest.raises(AttributeError, match="no_such_field"):
        push(finished_run, "--dry_run")


@pytest.mark.parametrize(
    "missing, message",
    [
        ("config.json", "name a step such as"),
        ("model.safetensors", "no weights"),
        ("tokenizer.json", "no tokenizer"),
        ("layers_dacbert.py", "lacks its code"),
    ],
)
def test_an_incomplete_folder_is_refused(hub, finished_run, tmp_path, capsys, missing, message):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    (folder / missing).unlink()
    assert message in error_of(capsys, push, folder)
    assert hub.requests == []


@pytest.mark.parametrize(
    "name, message",
    [
        ("model.safetensors", "damaged weights"),
        ("tokenizer.json", "is damaged"),
        ("tokenizer_config.json", "is damaged"),
        ("modules.json", "sentence-transformers"),
    ],
)
def test_a_folder_that_would_not_load_as_it_was_saved_is_refused(hub, finished_run, tmp_path, capsys, name, message):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    (folder / name).write_bytes(b"cut short")
    assert message in error_of(capsys, push, folder)
    assert hub.requests == []


def test_a_second_push_keeps_the_licence_and_edits_made_on_the_hub(hub, finished_run):
    push(finished_run, "--license=mit")
    push(finished_run)
    files = hub.files("tester/run")
    assert ModelCard(files["README.md"].decode()).data.license == "mit"
    files["README.md"] = edited = files["README.md"].replace(b"## Limits", b"Added there.\n\n## Limits")
    push(finished_run)
    assert files["README.md"] == edited


def test_weights_saved_over_a_run_do_not_inherit_its_results(hub, finished_run, tmp_path, capsys):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    small_model().save_pretrained(folder)
    push(folder)
    assert ModelCard(hub.files("tester/run")["README.md"].decode()).data.eval_results is None
    assert "curves.png" not in hub.files("tester/run")
    (folder / "README.md").write_text((folder / "README.md").read_text() + "My words.")
    assert "edited for other weights" in error_of(capsys, push, folder)


def test_a_downloaded_checkpoint_keeps_its_results_and_is_named_as_a_base(hub, finished_run, tmp_path):
    push(finished_run)
    downloaded = snapshot_download("tester/run")
    push(downloaded, "--hub_model_id=tester/copy")
    assert hub.files("tester/copy") == hub.files("tester/run")
    AutoModelForMaskedLM.from_pretrained(downloaded).train().save_pretrained(tmp_path)
    assert AutoModelForMaskedLM.from_pretrained(tmp_path).config.started_from == "tester/run"


def test_a_parser_in_a_local_folder_goes_by_its_name(hub, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    AutoTokenizer.from_pretrained(folder, parser=str(tmp_path / "en_core_web_sm-3.8.0")).save_pretrained(folder)
    push(folder)
    assert AutoTokenizer.from_pretrained("tester/run").parser == "en_core_web_sm"
