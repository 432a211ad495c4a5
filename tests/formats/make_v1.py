"""Made `v1/` with the code of release 0.1.0 (commit 39bc320), whose internals it uses. Later code cannot run it.

PYTHONPATH=.:tests OMP_NUM_THREADS=1 python tests/formats/make_v1.py
"""

import argparse
import dataclasses
import inspect
import json
import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
from matplotlib.figure import Figure
from preprocessing.conllu import write_conllu
from preprocessing.raw_sentences import read_raw_text
from released import interface, uses
from released.model_outputs import CHECKPOINTS, outputs_of
from released.samples import V1, run, unpack
from training_dacbert.chunk_source import CHUNKER_SHAPE
from training_dacbert.trainer import PretrainingTrainer

import modeling_dacbert

WORK = Path("/tmp/dacbert-samples")  # a ranker stores its model's whole path, so that must say nothing of the machine
SMALL_CHUNKER = {"hidden_size": 12, "dilations": [1, 2]}
STOP_AT_STEP, LIVE_CHANNELS, FIGURE_DPI = 2, 2, 10
LIBRARIES = ("builtins", "torch", "transformers", "huggingface_hub")
PLAN = """\
seeds: [1, 2, 3]
pretrain:
  prepared_dir: prepared/sampled
  hidden_size: 8
  num_hidden_layers: 1
  num_submodel_layers: 1
  max_steps: 2
  total_batch_size: 4
  learning_rate: 1e-2
  eval_strategy: no
  save_strategy: no
  use_cpu: true
chunker: {chunker_max_steps: 300, chunker_epochs: 100, chunker_batch_size: 4, chunker_learning_rate: 3e-2}
arms:
  crammed: {architecture: crammed}
  learned: {stage: 2}
"""
PAIRS = [
    ("The street was very quiet.", "The street were very quiet."),
    ("They were never rich.", "They was never rich."),
    ("The gate is still there.", "The gate are still there."),
]


def write_inputs():
    Path("inputs/pairs").mkdir(parents=True)
    shutil.copyfile(V1 / "text.txt", "inputs/text.txt")
    sentences = list(read_raw_text(Path("inputs/text.txt"), "en_core_web_sm", sentence_per_line=False))
    write_conllu(Path("inputs/trees.conllu"), sentences)
    task = [{"text": one.text, "label": "long" if len(one.words) > 8 else "short"} for one in sentences[:32]]
    pd.DataFrame(task).to_csv("inputs/task.csv", index=False)
    pairs = [
        {"sentence_good": good, "sentence_bad": bad, "linguistics_term": "agreement", "UID": "number"}
        for good, bad in PAIRS
    ]
    Path("inputs/pairs/number.jsonl").write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs))
    Path("inputs/plan.yaml").write_text(PLAN)


@contextmanager
def stopping_in(stage):
    """By SIGTERM, as a cluster would."""
    step = PretrainingTrainer.training_step

    def step_and_signal(trainer, *args, **kwargs):
        if trainer.stage.number == stage and trainer.clock.steps + 1 == STOP_AT_STEP:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer, *args, **kwargs)

    with patch.object(PretrainingTrainer, "training_step", step_and_signal), suppress(SystemExit):
        yield


@contextmanager
def mostly_zero_chunker():
    """A run that resumes in stage 0 builds a chunker of full size, which takes 8 MB with its optimiser.

    A channel that is zero in a norm and in the weights that read it gets no gradient and stays zero, which compresses.
    """
    initialise = modeling_dacbert.DacbertForChunking.__init__

    def initialise_and_zero(model, config):
        initialise(model, config)
        chunker = model.chunker
        pairs = [(layer.norm, layer.conv) for layer in chunker.layers] + [(chunker.final_norm, chunker.readout)]
        with torch.no_grad():
            for norm, reader in pairs:
                norm.weight[LIVE_CHANNELS:] = norm.bias[LIVE_CHANNELS:] = reader.weight[:, LIVE_CHANNELS:] = 0

    with patch.object(modeling_dacbert.DacbertForChunking, "__init__", initialise_and_zero):
        yield


@contextmanager
def thumbnail_figures():
    save = Figure.savefig
    with patch.object(Figure, "savefig", lambda figure, path, **kw: save(figure, path, **kw | {"dpi": FIGURE_DPI})):
        yield


def make_samples():
    write_inputs()
    for kind in uses.PREPARED:
        uses.prepare(kind, f"prepared/{kind}")
    with mostly_zero_chunker(), stopping_in(0):
        run("pretrain", uses.STOPPED_RUNS["in_stage_0"], "--output_dir stopped/in_stage_0")

    with patch.dict(CHUNKER_SHAPE, SMALL_CHUNKER):
        for name, stage in {"in_stage_1": 1, "in_stage_2": 2, "in_stage_2_with_muon": 2}.items():
            with stopping_in(stage):
                run("pretrain", uses.STOPPED_RUNS[name], f"--output_dir stopped/{name}")
        # Long enough for the weights to grow, so that a wrong attention pattern shows in the outputs.
        longer = f"{uses.SMALL} --max_steps 60 --learning_rate 3e-2 --logging_steps 0.5 --save_strategy no"
        chunker = f"{uses.STAGE_0} --chunker_max_steps 300 --chunker_epochs 100 --chunker_learning_rate 3e-2"
        for name, flags in {
            "spacy": f"--prepared_dir prepared/whole {uses.STAGE_1}",
            "learned": f"{chunker} {uses.STAGE_1} {uses.LIKE_BEST}",
            "crammed": "--prepared_dir prepared/whole --architecture crammed",
        }.items():
            run("pretrain", longer, flags, f"--output_dir models/{name}")
        run(uses.COMPARE, "--seeds 1 2")
    run(uses.SWEEP, "--seed 1")
    for command in uses.REPORTS:
        uses.report(command)


def pack():
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    files = sorted((path for path in Path().rglob("*") if path.is_file()), key=lambda path: (path.name, path))
    with tarfile.open(V1 / "samples.tar.xz", "w:xz", preset=9) as archive:
        for path in files:
            archive.add(path, filter=anonymous)


def record_outputs():
    """From the archive, with nothing patched."""
    return {
        "checkpoints": {name: outputs_of(name, kind, modeling_dacbert) for name, kind in CHECKPOINTS.items()},
        "explanations": {name: uses.explain(name) for name in ("models/spacy", "models/learned")},
        "new_runs": {name: uses.pretrain(flags, f"new/{name}") for name, flags in uses.NEW_RUNS.items()},
        "resumed_runs": {name: uses.pretrain(flags, f"stopped/{name}") for name, flags in uses.STOPPED_RUNS.items()},
        "sweep": {"with_seed_2": uses.extend_sweep(), "logits_after_a_new_run": uses.fine_tune()},
        "comparison": {"with_seed_3": uses.compare().to_dict("list")},
        "ranker": uses.rank(),
    }


def record_flags():
    flags = {}
    for command in interface.COMMANDS:
        actions = interface.actions_of(command)
        refused = {action.dest for action in actions.values() if action.help == argparse.SUPPRESS}
        flags[command] = {
            flag: interface.describe_flag(action)
            for flag, action in actions.items()
            if action.dest not in {"help", *refused}
        }
    return flags


def record_recipes(flags):
    """The flags that each recipe moves from their defaults."""

    def changes(command, recipe):
        values = interface.values_with_recipe(command, recipe)
        unmoved = {flag: described["default"] for flag, described in flags[command].items()}
        return {flag: values[flag] for flag, default in unmoved.items() if values.get(flag, default) != default}

    return {
        command: {recipe: changes(command, recipe) for recipe in interface.RECIPES}
        for command in ("prepare", "pretrain")
    }


def record_signatures():
    """What the classes inherit from a library is the library's to keep."""
    bases, signatures, fields = {}, {}, {}
    for package in ("dacbert", "modeling_dacbert"):
        for name in (f"{package}.{name}" for name in import_module(package).__all__):
            found = interface.find(name)
            bases[name] = []
            if inspect.isfunction(found):
                signatures[name] = interface.describe_parameters(found)
            if not inspect.isclass(found):
                continue
            ours = [kind for kind in found.__mro__ if kind.__module__.partition(".")[0] not in LIBRARIES]
            bases[name] = [next(kind.__name__ for kind in found.__mro__ if kind not in ours)]
            is_config = found is modeling_dacbert.DacbertConfig  # its constructor takes its fields, by keyword
            for member in sorted({member for kind in ours for member in vars(kind)}):
                is_public = not member.startswith("_") or member == "__call__"
                if (is_public or (member == "__init__" and not is_config)) and inspect.isroutine(
                    getattr(found, member)
                ):
                    parameters = interface.describe_parameters(getattr(found, member))
                    if not any(parameter.startswith("_") for parameter in parameters):
                        signatures[f"{name}.{member}"] = parameters
                elif is_public and isinstance(getattr(found, member), property):
                    bases[f"{name}.{member}"] = []
            if dataclasses.is_dataclass(found):
                own = {field for kind in ours for field in inspect.get_annotations(kind) if not field.startswith("_")}
                fields[name] = {key: value for key, value in interface.describe_fields(found).items() if key in own}
    return {"names": bases, "signatures": signatures, "fields": fields}


def write_json(name, sections):
    """A line for each entry of a section, with seven digits to a number."""

    def line(key, value):
        rounded = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.7g}"))
        return f"  {json.dumps(key)}: {json.dumps(rounded)}"

    blocks = [
        f" {json.dumps(title)}: {{\n" + ",\n".join(line(*entry) for entry in section.items()) + "\n }"
        for title, section in sections.items()
    ]
    (V1 / name).write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


def main():
    if (V1 / "samples.tar.xz").exists():
        raise SystemExit("The samples of version 1 exist, and are never made anew.")
    WORK.mkdir()
    try:
        with chdir(WORK), thumbnail_figures():
            make_samples()
            pack()
    finally:
        shutil.rmtree(WORK)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        unpack(folder)
        write_json("outputs.json", record_outputs())
    flags = record_flags()
    write_json("flags.json", flags)
    write_json("recipes.json", record_recipes(flags))
    write_json("signatures.json", record_signatures())


if __name__ == "__main__":
    main()
