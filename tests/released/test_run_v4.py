import tarfile

import pytest

from .samples import V1, assert_as_recorded, read_json, run

FORMATS = V1.resolve().parent
RUN = (
    "--prepared_dir rows --recipe syntax-tiny --hidden_size 8 --num_hidden_layers 1 --total_batch_size 4 --max_steps 6 "
    "--long_seq_length 64 --long_share 0.5 --milestones 2 --save_steps 100 --use_cpu"
)


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    for name in ("v3/syntax", "v4/modernbert"):
        with tarfile.open(FORMATS / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_a_stopped_run_of_version_4_resumes():
    before = read_json("stopped/checkpoint-2/run.json")
    run("pretrain", RUN, "--output_dir stopped")
    stage, history = read_json("stopped/run.json")["stages"]["2"], before["stages"]["2"]["history"]
    assert before["format_version"] == 4 and stage["history"][: len(history)] == history
    assert_as_recorded(stage["validation"], read_json("result/run.json")["stages"]["2"]["validation"])


@pytest.mark.parametrize("start", ["result", "run/checkpoint-2"], ids=["version 4", "version 3"])
def test_a_stored_model_passes_on_its_tree_head(start, capsys):
    run(f"pretrain --model_name_or_path {start} --prepared_dir rows --max_steps 1 --use_cpu --output_dir further")
    assert f"The tree head starts from that of {start}" in capsys.readouterr().out
    assert (
        read_json("further/run.json")["flags"]["syntax_loss"] == read_json(f"{start}/run.json")["flags"]["syntax_loss"]
    )
