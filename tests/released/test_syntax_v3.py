import tarfile

from .samples import V1, assert_as_recorded, read_json, run

RUN = (
    "--prepared_dir rows --architecture crammed --syntax_loss 1 --hidden_size 8 --num_hidden_layers 1 "
    "--num_submodel_layers 1 --total_batch_size 4 --max_steps 6 --learning_rate 1e-2 --save_steps 100 --use_cpu"
)


def test_a_stopped_run_with_the_syntax_loss_resumes_on_its_rows(tmp_path, monkeypatch):
    with tarfile.open(V1.resolve().parent / "v3" / "syntax.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    assert [read_json(name)["format_version"] for name in ("rows/prepared.json", "run/run.json")] == [2, 3]
    before = read_json("run/checkpoint-2/run.json")["stages"]["2"]["history"]
    run("pretrain", RUN, "--output_dir run")
    stage = read_json("run/run.json")["stages"]["2"]
    assert stage["history"][: len(before)] == before
    assert_as_recorded(stage["validation"], read_json("ended.json"))
