import json
import re
import resource
import shutil
from itertools import product

import pytest
import torch
from huggingface_hub import ModelCard
from torch.testing import assert_close
from transformers import AutoModel, BertConfig, BertForMaskedLM, BertTokenizer, pipeline

from dacbert.cli import main
from inference_dacbert.runner import Collator
from modeling_dacbert import DacbertModel
from modeling_dacbert.parsing_dacbert import Parser
from tests.hub_stand_in import WRITE_TOKEN
from tests.support import cut_short, small_model, weights
from training_dacbert.finetuning import sweep

QUICK = ["--use_cpu", "--seed=1", "--max_steps=2", "--per_device_train_batch_size=8"]
SENTENCES = [
    (f"The {noun} {verb} a {word} value in the {place}.", word)
    for noun, verb, place, word in product(
        ("class", "name", "type"), ("has", "returns"), ("list", "module"), ("true", "false")
    )
]


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


@pytest.fixture(scope="module")
def glue_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glue")
    pairs = [(index, text, "It is true.", word == "true") for index, (text, word) in enumerate(SENTENCES)]
    for task, endings, label, values in [
        ("RTE", [""], "label", ("not_entailment", "entailment")),
        ("STS-B", [""], "score", (0.5, 4.5)),
        ("MNLI", ["_matched", "_mismatched"], "gold_label", ("neutral", "entailment")),
    ]:
        rows = [("index", "sentence1", "sentence2", label), *((*row[:3], values[row[3]]) for row in pairs)]
        for name in ["train", *(f"dev{ending}" for ending in endings)]:
            write(folder / task / f"{name}.tsv", *rows)
        for ending in endings:
            write(folder / task / f"test{ending}.tsv", *(row[:3] for row in rows))
    for name in ("train", "dev"):
        write(folder / "CoLA" / f"{name}.tsv", *(("x", int(word == "true"), "", text) for text, word in SENTENCES))
    write(folder / "CoLA" / "test.tsv", ("index", "sentence"), *enumerate(text for text, _ in SENTENCES))
    write(folder / "own.tsv", ("review", "verdict"), *((text, f"={word}") for text, word in SENTENCES))
    return folder


@pytest.fixture
def glue(glue_dir, tmp_path):
    def run(models, *flags, folder=tmp_path / "scores"):
        places = [f"--data_dir={glue_dir}", f"--output_dir={folder}", f"--cache_dir={tmp_path / 'cache'}"]
        main(["glue", "--model_name_or_path", *map(str, models), *places, *QUICK, *flags])
        return json.loads((folder / "results.json").read_text())

    return run


@pytest.fixture
def calls(monkeypatch):
    """The seed, rate and removed submodel of each run that is trained."""
    seen, fine_tune = [], sweep.fine_tune

    def noting(subject, args, settings, key):
        seen.append((key.seed, key.learning_rate, key.removed))
        return fine_tune(subject, args, settings, key)

    monkeypatch.setattr(sweep, "fine_tune", noting)
    return seen


def refusal(capsys, action, *args):
    with pytest.raises(SystemExit):
        action(*args)
    return capsys.readouterr().err


@pytest.mark.slow
def test_every_kind_of_encoder_stands_in_one_table(glue, finished_run, crammed_run, tokenizer, tmp_path, capsys):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertForMaskedLM(BertConfig(vocab_size=600, **shape)).save_pretrained(tmp_path / "bert")
    BertTokenizer(vocab=tokenizer.get_vocab()).save_pretrained(tmp_path / "bert")
    flags = ["--variants", "pretrained", "syntax", "--task_name", "mnli", "stsb", "cola", "--do_predict"]
    results = glue([finished_run, crammed_run, tmp_path / "bert"], *flags)
    labels = ["out", "crammed", "crammed-syntax", "bert"]
    assert {(run["model"], run["task"]) for run in results["runs"]} == set(product(labels, ["mnli", "stsb", "cola"]))
    assert results["tasks"]["mnli"]["splits"]["MNLI-mm"] == {"rows": 24, "rows_read": 24, "is_subset": True}
    assert re.search(r"MNLI-m\* +MNLI-mm\* +STS-B\* +CoLA\* +mean of 4\nmajority class +50.00", capsys.readouterr().out)

    folder = tmp_path / "scores"
    for label in labels:
        assert f"| {label} " in (folder / "results.md").read_text()
        best = pipeline("text-classification", model=str(folder / "models" / label / "mnli"), device="cpu")
        answers = [answer["label"] for answer in best([{"text": t, "text_pair": "It is true."} for t, _ in SENTENCES])]
        submitted = (folder / "predictions" / label / "MNLI-mm.tsv").read_text().splitlines()
        assert submitted == ["index\tprediction", *(f"{index}\t{answer}" for index, answer in enumerate(answers))]
        assert re.fullmatch(
            r"index\tprediction\n(\d+\t[01]\n){24}", (folder / "predictions" / label / "CoLA.tsv").read_text()
        )
        assert re.fullmatch(
            r".*\n(\d+\t[0-5]\.\d{3}\n){24}", (folder / "predictions" / label / "STS-B.tsv").read_text()
        )
        card = ModelCard.load(folder / "models" / label / "mnli" / "README.md")
        (run,) = (run for run in results["runs"] if (run["model"], run["task"]) == (label, "mnli"))
        assert [result.metric_value for result in card.data.eval_results] == [
            round(s, 4) for s in run["scores"].values()
        ]
        assert f'Its base model is "{label.removesuffix("-syntax")}".' in card.text
    assert AutoModel.from_pretrained(folder / "models" / "crammed-syntax" / "mnli").config.num_masks == 1


def test_grouping_by_length_leaves_the_dev_rows_in_order(finished_run, tmp_path, capsys):
    rows = [(text + " It is." * (number % 5), word) for number, (text, word) in enumerate(SENTENCES)]
    write(tmp_path / "own.tsv", ("text", "label"), *rows)
    files = [f"--{name}_file={tmp_path / 'own.tsv'}" for name in ("train", "validation")]
    flags = ["--train_sampling_strategy=group_by_length", "--learning_rate=5e-3", "--max_steps=80"]
    command = ["glue", f"--model_name_or_path={finished_run}", f"--output_dir={tmp_path}", *files, *QUICK, *flags]
    main([*command, "--license=mit"])
    assert re.search(r"\nout +100.00 ", capsys.readouterr().out)
    main(command)
    assert ModelCard.load(tmp_path / "models/out/custom/README.md").data.license == "mit"


@pytest.mark.slow
def test_a_users_task_is_learned_and_the_dev_set_picks_the_rate(finished_run, glue_dir, tmp_path, capsys):
    files = [f"--{name}_file={glue_dir / 'own.tsv'}" for name in ("train", "validation", "test")]
    columns = ["--text_column_names=review", "--label_column_name=verdict", "--do_predict"]
    grid = ["--learning_rate", "1e-9", "5e-3", "1e30", "--max_steps=80"]
    main(["glue", f"--model_name_or_path={finished_run}", f"--output_dir={tmp_path}", *files, *columns, *QUICK, *grid])
    shown = capsys.readouterr().out
    assert re.search(r"\nout +100.00 ", shown)
    assert "on the dev set, which flatters it: 0.005" in shown
    assert not re.search(r"(?<!/)custom", shown)
    assert json.loads((tmp_path / "results.json").read_text())["runs"][2]["scores"] == {"custom": None}
    predicted = (tmp_path / "predictions" / "out" / "custom.tsv").read_text().splitlines()[1:]
    assert predicted == [f"{index}\t'={word}\t{text}\t'={word}" for index, (text, word) in enumerate(SENTENCES)]
    assert "best of 3 runs" in (tmp_path / "models" / "out" / "custom" / "README.md").read_text()


def test_only_the_untrained_variant_starts_from_random_weights(glue, finished_run, tmp_path):
    glue([finished_run], "--variants", "pretrained", "untrained", "--task_name=rte", "--learning_rate=1e-9")
    name = "model.submodels.SV.stack.layers.0.mlp.up_proj.weight"
    pretrained, untrained = (
        weights(tmp_path / "scores" / "models" / m / "rte")[name] for m in ("out", "out-untrained")
    )
    assert_close(pretrained, weights(finished_run)[name])
    assert (untrained - pretrained).abs().mean() > 0.01


def test_an_interrupted_sweep_goes_on_and_parses_nothing_twice(glue, finished_run, tmp_path, monkeypatch, calls):
    flags = ["--task_name=stsb", "--seed", "1", "2", "--learning_rate", "1e-4", "1e-3"]
    whole = glue([finished_run], *flags, folder=tmp_path / "whole")
    monkeypatch.setattr(Parser, "spans", lambda *_: pytest.fail("parsed again"))
    counting = sweep.fine_tune

    def interrupted(*args):
        if len(calls) == 4 + 2:
            raise KeyboardInterrupt
        return counting(*args)

    monkeypatch.setattr(sweep, "fine_tune", interrupted)
    with pytest.raises(SystemExit):
        glue([finished_run], *flags)
    monkeypatch.setattr(sweep, "fine_tune", counting)
    resumed = glue([finished_run], *flags)
    assert calls[4:] == calls[:4]
    assert [run["scores"] for run in resumed["runs"]] == [run["scores"] for run in whole["runs"]]
    assert_close(
        *(weights(tmp_path / name / "models" / "out" / "stsb") for name in ("whole", "scores")), atol=0, rtol=0
    )


def test_runs_under_other_conditions_are_not_mixed(glue, finished_run, tmp_path, capsys):
    glue([finished_run], "--task_name=rte")
    assert "max_steps 2, not 3" in refusal(capsys, glue, [finished_run], "--task_name=rte", "--max_steps=3")
    assert "other rows for rte" in refusal(capsys, glue, [finished_run], "--task_name=rte", "--max_train_samples=9")
    other = shutil.copytree(finished_run / "checkpoint-2", tmp_path / "out")
    assert "other weights for out" in refusal(capsys, glue, [other], "--task_name=rte")
    assert [run["task"] for run in glue([other], "--task_name=cola", "--overwrite_output_dir")["runs"]] == ["cola"]
    assert not (tmp_path / "scores" / "models" / "out" / "rte").exists()


def test_a_better_run_replaces_only_what_described_the_old_one(glue, finished_run, tmp_path, calls):
    folder = tmp_path / "scores" / "models" / "out" / "stsb"
    flags = ["--task_name=stsb", "--max_steps=40", "--learning_rate", "1e-9"]
    glue([finished_run], *flags, "--do_predict")
    (folder / "notes.txt").write_text("mine")
    (folder / "README.md").write_text((folder / "README.md").read_text() + "My words.")
    best = glue([finished_run], *flags, "5e-3")["runs"][1]
    assert not list(tmp_path.glob("scores/predictions/*/*"))
    assert (folder / "notes.txt").exists()
    assert next(folder.glob("README-*.md")).read_text().endswith("My words.")
    assert ModelCard.load(folder / "README.md").data.eval_results[0].metric_value == round(best["scores"]["STS-B"], 4)

    saved = weights(folder)
    shutil.rmtree(folder)
    glue([finished_run], *flags)
    assert [rate for _, rate, _ in calls] == [1e-9, 5e-3, 5e-3]
    assert_close(weights(folder), saved, atol=0, rtol=0)


def test_a_second_model_of_the_same_name_does_not_redo_the_first(glue, finished_run, crammed_run, tmp_path, calls):
    glue([finished_run], "--task_name=rte")
    other = shutil.copytree(crammed_run, tmp_path / "other" / "out")
    assert [run["model"] for run in glue([finished_run, other], "--task_name=rte")["runs"]] == ["out", "other-out"]
    assert len(calls) == 2


def test_overwriting_waits_for_the_new_weights_and_spares_other_files(glue, finished_run, tmp_path, capsys):
    glue([finished_run], "--task_name=rte")
    (tmp_path / "scores" / "models" / "mine").mkdir()
    damaged = shutil.copytree(finished_run, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    assert "cannot use" in refusal(capsys, glue, [damaged], "--task_name=rte", "--overwrite_output_dir")
    assert (tmp_path / "scores" / "models" / "out" / "rte").exists()
    (tmp_path / "scores/models/out/rte/notes_dacbert.py").write_text("mine")
    glue([finished_run], "--task_name=cola", "--overwrite_output_dir")
    assert (tmp_path / "scores" / "models" / "mine").exists()
    assert [path.name for path in tmp_path.glob("scores/models/out/rte/*")] == ["notes_dacbert.py"]


def test_a_sweep_in_a_checkpoints_folder_leaves_the_checkpoint_alone(glue, finished_run, tmp_path):
    model = shutil.copytree(finished_run, tmp_path / "model")
    before = {path: path.read_bytes() for path in model.glob("*") if path.is_file()}
    for flags in ([], ["--overwrite_output_dir"]):
        glue([model], "--task_name=rte", "--do_predict", *flags, folder=model)
    assert {path: path.read_bytes() for path in before} == before


def test_overwriting_does_not_delete_the_training_file(glue, glue_dir, finished_run, tmp_path, capsys):
    glue([finished_run], "--task_name=rte", "--do_predict")
    corrected = shutil.copy(glue_dir / "own.tsv", tmp_path / "scores/predictions/out/RTE.tsv")
    files = [f"--{split}_file={corrected}" for split in ("train", "validation")]
    flags = ["--text_column_names=review", "--label_column_name=verdict", f"--output_dir={tmp_path / 'scores'}"]
    argv = ["finetune", f"--model_name_or_path={finished_run}", *files, *flags, "--overwrite_output_dir"]
    assert "would delete" in refusal(capsys, main, argv)
    assert corrected.exists()


def test_edited_reports_and_predictions_are_set_aside(glue, finished_run, tmp_path, capsys):
    folder, flags = tmp_path / "scores", ["--task_name=rte", "--do_predict"]
    glue([finished_run], *flags)
    for name in ("results.md", "predictions/out/RTE.tsv"):
        (folder / name).write_text("My words")
    glue([finished_run], *flags)
    assert "results.md was changed" in capsys.readouterr().out and "RTE" in (folder / "results.md").read_text()
    glue([finished_run], *flags)
    assert [path.read_text() for path in folder.rglob("kept-*")] == ["My words"] * 2


def test_scores_of_minus_100_accumulate_like_any_other(crammed_run, tmp_path):
    write(
        task := tmp_path / "task.tsv",
        ("text", "label"),
        *zip([text for text, _ in SENTENCES], [-100, -100, -100, 0.5], strict=False),
    )
    flags = [f"--model_name_or_path={crammed_run}", f"--train_file={task}", f"--validation_file={task}", *QUICK]
    for size in (1, 4):
        batch = [f"--per_device_train_batch_size={size}", f"--gradient_accumulation_steps={4 // size}"]
        linear = [
            "--dropout=0",
            "--max_grad_norm=0",
            "--adam_epsilon=1000",
            "--learning_rate=0.1",
        ]  # so that scale shows
        main(["glue", *flags, *batch, *linear, f"--output_dir={tmp_path / str(size)}"])
    assert_close(*(weights(tmp_path / size / "models/crammed/custom") for size in "14"), atol=1e-5, rtol=0)


def test_a_damaged_parse_in_the_cache_is_made_anew(glue, finished_run, tmp_path):
    flags = ["--task_name=stsb", f"--cache_dir={tmp_path / 'own'}", "--overwrite_output_dir"]
    scores = glue([finished_run], *flags)["runs"][0]["scores"]
    parses = {path: path.read_bytes() for path in tmp_path.glob("own/finetuning/*/*.arrow")}
    for path in parses:
        cut_short(path)
    assert glue([finished_run], *flags)["runs"][0]["scores"] == scores
    assert parses and all(path.read_bytes() == content for path, content in parses.items())


def test_a_full_disk_is_one_line(glue, finished_run, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        message = refusal(capsys, glue, [finished_run], "--task_name=rte")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "there is no room to write" in message
    assert len(glue([finished_run], "--task_name=rte")["runs"]) == 1


def test_ablation(glue, finished_run, tmp_path, calls):
    results = glue([finished_run], "--task_name=stsb", "--ablate", "evaluation", "finetuning")
    full, *without = results["runs"]
    assert [removed for *_, removed in calls] == [None, "SV", "DOBJ", "POBJ", "COMP"]
    scores = [full["scores"], *full["scores_without"].values(), *(run["scores"] for run in without)]
    assert len({score["STS-B"] for score in scores}) == 9
    assert (tmp_path / "scores" / "ablation.md").read_text().count("| without POBJ") == 2
    assert (tmp_path / "scores" / "ablation.png").read_bytes().startswith(b"\x89PNG")


def test_withholding_a_types_chunks_equals_removing_its_submodel(tokenizer):
    whole, smaller = small_model(DacbertModel), small_model(DacbertModel, agreement_types=["SV", "DOBJ", "COMP"])
    smaller.load_state_dict(whole.state_dict(), strict=False)
    rows = [tokenizer(text) for text in (SENTENCES[0][0], "It is true.")]
    batch = Collator(tokenizer, None)(rows)
    assert batch["input_ids"].shape[1] == len(rows[0]["input_ids"])
    assert_close(whole(**Collator(tokenizer, "POBJ")(rows))[0], smaller(**batch)[0])
    assert not torch.allclose(whole(**batch)[0], smaller(**batch)[0])


def test_the_best_model_is_pushed(glue, finished_run, hub):
    flags = ["--push_to_hub", "--hub_model_id=tester/rte", f"--hub_token={WRITE_TOKEN}", "--base_model=tester/base"]
    glue([finished_run], "--task_name=rte", *flags)
    assert ModelCard(hub.files("tester/rte")["README.md"].decode()).data.base_model == "tester/base"
    assert pipeline("text-classification", model="tester/rte", device="cpu")("Yes.")[0]["label"].endswith("entailment")


@pytest.mark.parametrize(
    "flags, message",
    [
        ("", "either --task_name"),
        ("--task_name=squad", "not one of cola"),
        ("--task_name rte qqp", "has no folder QQP"),
        ("--task_name=cola --max_eval_samples=1", "matthews is undefined"),
        ("--task_name=rte --metric_name=f1", "has no effect"),
        ("--task_name=rte --variants=syntax", "needs a Crammed BERT"),
        ("--task_name=rte --learning_rate 1e-4 0 1e-5", "must be above 0"),
        ("--task_name=rte --model_name_or_path={run}/stage1", "only the submodels"),
        ("--task_name=rte --model_name_or_path=owner/nothing", "cannot use the model owner/nothing"),
        ("--task_name=rte --load_best_model_at_end", "give --keep_best_epoch"),
        ("--task_name rte cola --push_to_hub", "one model and one task"),
    ],
)
def test_bad_input_fails_before_any_training(glue, finished_run, calls, capsys, flags, message):
    (line,) = refusal(capsys, glue, [finished_run], *flags.format(run=finished_run).split()).splitlines()
    assert message in line
    assert calls == []
