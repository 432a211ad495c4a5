"""What a user does with each sample, in a working directory that holds it. The release's results are recorded."""

from dataclasses import asdict
from pathlib import Path

import datasets
import pandas as pd
from safetensors.torch import load_file

import dacbert
import modeling_dacbert

from .model_outputs import TEXTS, outputs_of
from .samples import read_json, run

TEXT = "--train_file inputs/text.txt --vocab_size 128 --max_seq_length 32 --validation_split_percentage 15"
ONE_WORKER = "--preprocessing_num_workers 1"
PREPARED = {"whole": "", "sampled": "--chunker learned --chunker_sample_words 200"}

SMALL = (
    "--hidden_size 8 --num_attention_heads 2 --num_hidden_layers 1 --num_submodel_layers 1 --use_cpu --seed 7 "
    "--total_batch_size 8 --per_device_train_batch_size 4 --learning_rate 1e-2 --eval_strategy no"
)
SHORT = f"{SMALL} --max_steps 4 --logging_steps 1 --save_strategy no"
STAGE_0 = "--prepared_dir prepared/sampled --chunker learned --chunker_batch_size 4"
STAGE_1 = "--stage1_max_steps 4 --stage1_batch_size 4"
LIKE_BEST = "--share_embeddings --position_embedding_type rotary --muon --mlm_probability 0.3"
NEW_RUNS = {
    "three_stages": f"{SHORT} {STAGE_0} --chunker_max_steps 4 --chunker_learning_rate 1e-4 {STAGE_1}",
    "spacy": f"{SHORT} --prepared_dir prepared/whole {STAGE_1}",
    "crammed": f"{SHORT} --prepared_dir prepared/whole --architecture crammed",
    "muon": f"{SHORT} --prepared_dir prepared/sampled --chunker_name_or_path models/learned --stage 2 {LIKE_BEST}",
    "from_stage_1": f"{SHORT} --prepared_dir prepared/whole --model_name_or_path models/spacy/stage1",
}
STOPPED_RUNS = {
    "in_stage_0": f"{SHORT} {STAGE_0} --chunker_max_steps 4 --stage 2",
    "in_stage_1": f"{SHORT} {TEXT} {ONE_WORKER} {STAGE_1}",
    "in_stage_2": f"{SHORT} --prepared_dir prepared/whole {STAGE_1}",
    "in_stage_2_with_muon": f"{SHORT} {STAGE_0} --chunker_max_steps 300 --chunker_epochs 100 "
    f"--chunker_learning_rate 3e-2 {STAGE_1} {LIKE_BEST}",
}
FINE_TUNE = (
    "glue --train_file inputs/task.csv --validation_file inputs/task.csv --max_steps 12 --learning_rate 3e-2 "
    f"--dropout 0 --use_cpu {ONE_WORKER}"  # dropout's random numbers depend on the platform
)
SWEEP = f"{FINE_TUNE} --model_name_or_path models/spacy models/crammed --variants pretrained syntax --output_dir sweep"
COMPARE = "compare inputs/plan.yaml --output_dir comparison"
REPORTS = {
    "norms": "--treebank inputs/trees.conllu --model_name_or_path models/crammed --no_control",
    "blimp": "--data_dir inputs/pairs --model_name_or_path models/learned",
    "rank": "--fit_on inputs/trees.conllu --input_file inputs/trees.conllu --model_name_or_path models/crammed",
}


def prepare(kind, folder):
    run("prepare", TEXT, ONE_WORKER, PREPARED[kind], f"--output_dir {folder}")


def rows_in(folder):
    parts = [Path(folder), *Path(folder).glob("sample")]
    splits = [{name: split.to_dict() for name, split in datasets.load_from_disk(part).items()} for part in parts]
    return {"rows": splits, "vocabulary": read_json(Path(folder, "tokenizer.json"))["model"]["vocab"]}


def pretrain(flags, folder):
    """The course of each stage, and the size of each matrix at the end."""
    run("pretrain", flags, f"--output_dir {folder}")
    record = read_json(Path(folder, "run.json"))
    stages = {
        number: {
            "steps": stage["steps"],
            "tokens": stage["tokens"],
            "losses": [entry["loss"] for entry in stage["history"] if "loss" in entry][-4:],
            "validation_loss": stage["validation"]["loss"],
        }
        for number, stage in record["stages"].items()
    }
    weights = load_file(Path(folder, "model.safetensors"))
    sizes = {name: weight.square().mean().sqrt().item() for name, weight in weights.items() if weight.ndim > 1}
    return {"finished": record["finished"], "stages": stages, "root_mean_squares": sizes}


def fine_tune():
    run(FINE_TUNE, "--model_name_or_path models/learned --seed 1 --output_dir tuned")
    return outputs_of("tuned/models/learned/custom", "AutoModelForSequenceClassification", modeling_dacbert)["logits"]


def extend_sweep():
    run(SWEEP, "--seed 1 2")
    runs = read_json("sweep/results.json")["runs"]
    return {f"{one['model']}-{one['seed']}": one["scores"] for one in runs}


def compare(flags=""):
    run(COMPARE, flags)
    return pd.read_csv("comparison/differences.csv")


def report(command):
    run(command, REPORTS[command], f"--use_cpu --output_dir reports/{command}")


def rank():
    ranking = dacbert.Ranker.load("reports/rank").rank("inputs/trees.conllu", model_name_or_path="models/crammed")
    return ranking.table[["sent_id", "predicted_mdd", "predicted_mhd"]].to_dict("list")


def explain(folder):
    explanation = dacbert.explain(folder, *TEXTS)
    chunks = {name: [asdict(chunk) for chunk in chunks] for name, chunks in explanation.chunks.items()}
    return {"tokens": explanation.tokens, "chunks": chunks}
