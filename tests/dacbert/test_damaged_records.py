"""A command that reads a damaged record names it in one line, or does without it. No user's file is touched."""

import json
import shutil
from pathlib import Path

import pytest

from base_dacbert.files.output_folder import OutputFolder
from dacbert.cli import main
from tests.released import uses
from tests.released.samples import read_json, unpack
from tests.support import error_of

DAMAGES = [lambda whole: whole[: len(whole) // 2], lambda _: b"[]", lambda whole: bytes(16) + whole[16:]]
PUSH = "push {} --hub_model_id a/b --dry_run"
RESUME = f"pretrain {uses.STOPPED_RUNS['in_stage_2']} --output_dir stopped/in_stage_2"
PLAN = f"pretrain {uses.NEW_RUNS['crammed']} --max_steps 1 --output_dir out"
SWEEP = f"{uses.FINE_TUNE} --model_name_or_path models/crammed --seed 1 --output_dir sweep"
RANK = (
    "rank --ranker reports/rank --model_name_or_path models/crammed --input_file inputs/trees.conllu --output_dir out"
)
READERS = {  # for each record, a command that reads it, and the folders that this needs beside the record's own
    "stopped/in_stage_2/run.json": (RESUME, "prepared/whole"),
    "models/learned/run.json": (PUSH.format("models/learned"),),
    "models/learned/config.json": (PUSH.format("models/learned"),),
    "models/learned/tokenizer_config.json": ("explain It --model_name_or_path models/learned",),
    "prepared/whole/prepared.json": (PLAN,),
    "sweep/results.json": (SWEEP, "models/crammed"),
    "sweep/models/crammed/custom/finetuning.json": (PUSH.format("sweep/models/crammed/custom"),),
    "comparison/results/learned-1.json": (f"{uses.COMPARE} --report_only",),
    "reports/rank/ranker.json": (RANK, "models/crammed"),
    "reports/blimp/blimp.json": (f"blimp {uses.REPORTS['blimp']} --output_dir reports/blimp", "models/learned"),
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    unpack(folder := tmp_path_factory.mktemp("samples"))
    shutil.rmtree(folder / "comparison/runs")
    return folder


@pytest.fixture
def beside_a_users_files(samples, tmp_path, monkeypatch):
    """Copies a record's folder and some others into the working directory, with a user's file above the record."""
    mine = []

    def copy(name, *needed):
        home = Path(name).parts[: 1 if name.startswith(("sweep", "comparison")) else 2]
        for folder in ("inputs", Path(*home), *needed):
            shutil.copytree(samples / folder, tmp_path / folder)
        mine.extend(tmp_path / folder / "mine.txt" for folder in Path(name).parents if not folder.match("checkpoint-*"))
        for path in mine:
            path.write_text("mine")
        return Path(name)

    monkeypatch.chdir(tmp_path)
    yield copy
    assert all(path.read_text() == "mine" for path in mine)


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_record_is_named_and_left_as_it_is(name, beside_a_users_files, capsys):
    command, *needed = READERS[name]
    path = beside_a_users_files(name, *needed)
    whole = path.read_bytes()
    for damage in DAMAGES:
        path.write_bytes(damage(whole))
        (line,) = error_of(capsys, *command.split()).splitlines()
        assert path.name in line or str(path.parent) in line
        assert path.read_bytes() == damage(whole)


@pytest.mark.parametrize("name", ["run.json", "trainer_state.json"])
def test_a_run_does_without_a_checkpoint_whose_record_is_damaged(name, beside_a_users_files):
    path = beside_a_users_files(f"stopped/in_stage_2/checkpoint-2/{name}", "prepared/whole")
    path.write_bytes(damaged := DAMAGES[0](path.read_bytes()))
    main(RESUME.split())
    assert read_json("stopped/in_stage_2/run.json")["finished"]
    assert Path("stopped/in_stage_2/kept-1-checkpoint-2", name).read_bytes() == damaged


def test_a_list_cannot_make_a_file_outside_its_folder_ours(beside_a_users_files):
    saved = OutputFolder(beside_a_users_files("models/crammed/saved_files.json").parent)
    saved.list_path.write_text(json.dumps({"format_version": 1, "files": {"../mine.txt": "", "config.json": ""}}))
    saved.clear()
    assert Path("models/mine.txt").exists() and not Path("models/crammed/config.json").exists()
