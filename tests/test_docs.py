"""The manual's commands and scripts, run as they are printed but at a small size."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from transformers import BertForMaskedLM

from dacbert.cli import main
from preprocessing.treebanks.conllu import read_conllu
from tests.support import saved

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LOOK_UP_PAGES = ["data", "pretraining", "syntax", "finetuning", "inference", "sharing", "evaluating", "norms"]
HUB_MODEL = re.compile(r"(sentence-transformers|google-bert|distilbert|FacebookAI)/[\w.-]+")
ONE_SHORT_RUN = ["--seed=1", "--num_train_epochs=1"]
SMALLER = {"pretrain": ["--max_eval_samples=4"], "glue": ONE_SHORT_RUN, "finetune": ONE_SHORT_RUN}
TESTED_ELSEWHERE = {"demo", "doctor", "compare"}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(block):
    """Each one's arguments, and its comment."""
    lines = block.replace("\\\n", "").splitlines()
    return [(shlex.split(line, comments=True)[1:], line.partition("#")[2]) for line in lines if line[:8] == "dacbert "]


def made_small(argv, model):
    """Two steps in place of a budget, the tiny size in place of the full one, and a local model for the Hub's."""
    line = re.sub(r"--budget \S+", "--max_steps 2", HUB_MODEL.sub(str(model), shlex.join(argv)))
    if "--recipe syntax " in line:
        line = line.replace("--recipe syntax ", "--recipe syntax-tiny ")
        if argv[0] == "pretrain":
            line += " --max_steps 2"
        if not re.search("--train_file|--prepared_dir", line):
            line += " --train_file my_text"
    if argv[0] in ("prepare", "pretrain") and "--train_file" in line:
        line += " --max_seq_length 32"
    if "--stage 0" in line or "--chunker learned" in line:
        line += " --chunker_batch_size 4"
    if argv[0] == "rank" and not re.search("--ranker|--model_name_or_path", line):
        line += f" --model_name_or_path {model}"
    return [*shlex.split(line), *SMALLER.get(argv[0], [])]


def follow(page, model, **names):
    for language, block in blocks(page):
        if language == "python":
            exec(HUB_MODEL.sub(str(model), block).replace('budget="10m"', "max_steps=2"), names)
        for argv, comment in commands(block):
            is_upload = argv[0] == "push" and "--dry_run" not in argv
            if not (argv[0] in TESTED_ELSEWHERE or is_upload or "GitHub" in comment or "tensorboard" in argv):
                main(made_small(argv, model))
    return names


@pytest.fixture
def inputs(corpus, treebank, minimal_pairs, tmp_path, monkeypatch):
    """Those that the walk-throughs list, in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("analysis.probes.head_finder.STEPS", 5)
    sentences = list(read_conllu(treebank))[:16]
    texts = [sentence.text for sentence in sentences]
    saved(tmp_path, "my_text/reference.txt", corpus.read_text(encoding="utf-8")[:40_000])
    saved(tmp_path, "new_text.txt", "\n".join(texts))
    for name in ("pud/en_pud-ud-test", "pud/fi_pud-ud-test", "ewt/en_ewt-ud-train", "ewt/en_ewt-ud-test"):
        saved(tmp_path, f"{name}.conllu", treebank.read_bytes())
    (tmp_path / "blimp").symlink_to(minimal_pairs)

    rows = pd.DataFrame({"review": texts, "verdict": ["good", "bad"] * 8})
    pairs = pd.DataFrame({"sentence1": texts, "sentence2": texts[::-1]})
    tasks = {
        "RTE": pairs.assign(label=["entailment", "not_entailment"] * 8),
        "MRPC": pairs.set_axis(["#1 String", "#2 String"], axis=1).assign(Quality=[0, 1] * 8),
    }
    for part in ("train", "dev"):
        rows.to_csv(f"{part}.csv", index=False)
        for task, table in tasks.items():
            saved(tmp_path, f"glue/{task}/{part}.tsv", table.to_csv(sep="\t", index=False, quoting=csv.QUOTE_NONE))
    for name in ("wnut17train", "emerging.dev"):
        saved(tmp_path, f"wnut/{name}.conll", "Ann\tB-person\nran\tO\n\nIt\tO\nrained\tO\n\n" * 4)
    roles = "1\tAnn\t_\t_\t_\t_\t2\tnsubj\t_\t_\t_\tARG0\n2\tran\t_\t_\t_\t_\t0\troot\t_\t_\trun.02\tV\n\n"
    for part in ("dev", "test"):
        saved(tmp_path, f"srl/en_ewt-up-{part}.conllu", roles * 4)
    return tmp_path


def test_the_walk_throughs_run_to_their_ends(inputs, bert):
    follow(ROOT / "docs/walkthroughs.md", bert)
    assert (inputs / "out/day_glue/results.md").exists()
    assert set(pd.read_csv("out/labelled.csv").predicted_label) <= {"good", "bad"}
    assert len(list(inputs.glob("out/handed_out/*-?.conllu"))) == 4


def test_the_readme_and_the_look_up_pages_run_in_order(inputs, bert):
    with_head = shutil.copytree(bert, inputs / "hub/bert")
    BertForMaskedLM.from_pretrained(bert).save_pretrained(with_head)
    for page in [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in LOOK_UP_PAGES)]:
        follow(page, with_head)
    assert (inputs / "out/reviews_onnx/model.onnx").exists() and (inputs / "out/ranker.json").exists()


def test_a_short_script_goes_from_texts_to_an_exported_classifier(inputs, bert):
    page = ROOT / "docs/python.md"
    assert len(blocks(page)[0][1].splitlines()) < 20
    texts = (inputs / "my_text/reference.txt").read_text(encoding="utf-8").splitlines()
    reviews = pd.read_csv("train.csv").set_axis(["text", "label"], axis=1)
    names = follow(page, bert, texts=texts, reviews=reviews)
    assert (inputs / "out/onnx/model.onnx").exists()
    assert len(names["predictions"].labels) == 2 and set(names["predictions"].labels) <= {"good", "bad"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_and_link_exists(page, capsys):
    for argv, _ in (command for _, block in blocks(page) for command in commands(block)):
        with pytest.raises(SystemExit, match="0"):
            main([argv[0], "--help_all"])
        known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        assert {word for word in argv if word.startswith("--")} <= known, argv

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, anchor
