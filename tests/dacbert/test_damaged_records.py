"""Each stored record is damaged at random, and a command reads it. It works, or gives one line."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from base_dacbert.files.saved_files import checksums_below, write_list
from dacbert.cli import main
from tests.released import uses
from tests.released.samples import unpack

DAMAGES = int(os.environ.get("DACBERT_DAMAGES", 2))  # of each record
ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, float("nan"), "", "x", "../mine.txt", "\0", [], [[]], {}, {"x": None}]
PUSH = "push {} --hub_model_id a/b --dry_run"
RESUME = f"pretrain {uses.STOPPED_RUNS['in_stage_2']} --output_dir stopped/in_stage_2"
PLAN = f"pretrain {uses.NEW_RUNS['crammed']} --max_steps 1 --output_dir out"
SWEEP = f"{uses.FINE_TUNE} --model_name_or_path models/crammed --seed 1 --output_dir sweep"
RANK = (
    "rank --ranker reports/rank --model_name_or_path models/crammed --input_file inputs/trees.conllu --output_dir out"
)
READERS = {  # for each record, a command that reads it, and the folders that this needs beside the record's own
    "stopped/in_stage_2/run.json": (RESUME, "prepared/whole"),
    "stopped/in_stage_2/checkpoint-2/run.json": (RESUME, "prepared/whole"),
    "stopped/in_stage_2/checkpoint-2/trainer_state.json": (RESUME, "prepared/whole"),
    "models/crammed/saved_files.json": (f"{PLAN} --output_dir models/crammed --overwrite_output_dir", "prepared/whole"),
    "models/learned/run.json": (PUSH.format("models/learned"),),
    "models/learned/config.json": (PUSH.format("models/learned"),),
    "models/learned/tokenizer_config.json": (PUSH.format("models/learned"),),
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
    write_list(folder / "models/crammed", checksums_below(folder / "models/crammed"))
    shutil.rmtree(folder / "comparison/runs")
    return folder


def damaged(content, chance):
    """With its bytes spoilt or, more often, as valid JSON with a field that is missing or odd."""
    if chance.random() < 0.25:
        place = chance.randrange(len(content))
        return chance.choice([content[:place], content[:place] + bytes(16) + content[place + 16 :], b"[" * 100_000])
    record = part = json.loads(content)
    while True:
        key = chance.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not (isinstance(part[key], dict | list) and part[key] and chance.random() < 0.75):
            break
        part = part[key]
    kind = chance.random()
    if kind < 0.3:
        value = part.pop(key)
        if kind < 0.1 and isinstance(part, dict):
            part[chance.choice(["x", "7", "../mine.txt", "\0"])] = value
    else:
        part[key] = chance.choice(ODD_VALUES)
    return json.dumps(record).encode()


@pytest.mark.parametrize("seed", range(DAMAGES + 1))  # 0 damages nothing, and shows that the command works
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_record_gives_no_traceback_and_changes_no_users_file(
    name, seed, samples, tmp_path, monkeypatch, capsys
):
    command, *needed = READERS[name]
    home = Path(name).parts[: 1 if name.startswith(("sweep", "comparison")) else 2]
    for folder in ("inputs", Path(*home), *needed):
        shutil.copytree(samples / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: isinstance(to, Path) and to.touch())
    mine = [folder / "mine.txt" for folder in Path(name).parents if not folder.match("checkpoint-*")]
    for path in mine:
        path.write_text("mine")
    if seed:
        Path(name).write_bytes(damaged(Path(name).read_bytes(), random.Random(f"{name} {seed}")))
    try:
        main(command.split())
    except SystemExit as stop:
        assert seed and stop.code == 2 and capsys.readouterr().err.count(": error: ") == 1
    assert all(path.read_text() == "mine" for path in mine)
