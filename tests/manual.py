"""Run a page's commands and scripts as they are printed, but at a small size."""

import csv
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pandas as pd

from dacbert.cli import main
from preprocessing.treebanks.conllu import read_conllu
from tests.support import saved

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
    if argv[0] == "rank" and not re.search("--ranker|--parser|--model_name_or_path", line):
        line += f" --model_name_or_path {model}"
    if "--review" in line:
        line += " --num_train_epochs 1"
    return [*shlex.split(line), *SMALLER.get(argv[0], [])]


def follow(page, model, **names):
    """Each command must leave the output that it names, and a dry run none."""
    for language, block in blocks(page):
        if language == "python":
            exec(HUB_MODEL.sub(str(model), block).replace('budget="10m"', "max_steps=2"), names)
        for argv, comment in commands(block):
            is_upload = argv[0] == "push" and "--dry_run" not in argv
            if argv[0] in TESTED_ELSEWHERE or is_upload or "GitHub" in comment or "tensorboard" in argv:
                continue
            outputs = [Path(name) for flag, name in pairwise(argv) if flag in ("--output_dir", "--output_file")]
            before = list(map(has_content, outputs))
            main(made_small(argv, model))
            assert list(map(has_content, outputs)) == (before if "--dry_run" in argv else [True] * len(outputs)), argv
    return names


def has_content(path):
    return any(file.is_file() and file.stat().st_size > 0 for file in (path, *path.rglob("[!.]*")))


def follow_the_walk_throughs(page, model):
    names = follow(page, model)
    assert "RTE" in Path("out/day_glue/results.md").read_text()
    labelled = pd.read_csv("out/labelled.csv")
    assert len(labelled) == 16 and set(labelled.predicted_label) <= {"good", "bad"}
    assert names["logits"].shape == (2, 2) and set(names["labels"].values()) == {"good", "bad"}
    assert len(list(Path("out/handed_out").glob("*-?.conllu"))) == 4


def follow_the_python_script(page, model):
    texts = Path("my_text/reference.txt").read_text(encoding="utf-8").splitlines()
    reviews = pd.read_csv("train.csv").set_axis(["text", "label"], axis=1)
    labels = follow(page, model, texts=texts, reviews=reviews)["predictions"].labels
    assert Path("out/onnx/model.onnx").exists() and len(labels) == 2 and set(labels) <= {"good", "bad"}


def write_inputs(folder, corpus, treebank, minimal_pairs):
    """Those that the walk-throughs list."""
    sentences = list(read_conllu(treebank))[:16]
    texts = [sentence.text for sentence in sentences]
    saved(folder, "my_text/reference.txt", corpus.read_text(encoding="utf-8")[:40_000])
    saved(folder, "new_text.txt", "\n".join(texts))
    of_ewt = (f"ewt/en_ewt-ud-{part}" for part in ("train", "dev", "test"))
    for name in ("pud/en_pud-ud-test", "pud/fi_pud-ud-test", *of_ewt):
        saved(folder, f"{name}.conllu", treebank.read_bytes())
    (folder / "blimp").symlink_to(minimal_pairs)

    rows = pd.DataFrame({"review": texts, "verdict": ["good", "bad"] * 8})
    pairs = pd.DataFrame({"sentence1": texts, "sentence2": texts[::-1]})
    tasks = {
        "RTE": pairs.assign(label=["entailment", "not_entailment"] * 8),
        "MRPC": pairs.set_axis(["#1 String", "#2 String"], axis=1).assign(Quality=[0, 1] * 8),
    }
    for part in ("train", "dev"):
        rows.to_csv(folder / f"{part}.csv", index=False)
        for task, table in tasks.items():
            saved(folder, f"glue/{task}/{part}.tsv", table.to_csv(sep="\t", index=False, quoting=csv.QUOTE_NONE))
    for name in ("wnut17train", "emerging.dev"):
        saved(folder, f"wnut/{name}.conll", "Ann\tB-person\nran\tO\n\nIt\tO\nrained\tO\n\n" * 4)
    roles = "1\tAnn\t_\t_\t_\t_\t2\tnsubj\t_\t_\t_\tARG0\n2\tran\t_\t_\t_\t_\t0\troot\t_\t_\trun.02\tV\n\n"
    for part in ("dev", "test"):
        saved(folder, f"srl/en_ewt-up-{part}.conllu", roles * 4)
