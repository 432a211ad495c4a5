"""What the syntax loss adds to a step on a CPU, with trees in every row."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
import torch
from transformers import PreTrainedModel

from base_dacbert.checkpoints.run_record import RowCounts
from dacbert.commands.pretrain import parse
from training_dacbert.hardware.cpu_products import use_quickest_products
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.made_up import made_up_data
from training_dacbert.pretraining.loop.muon import MuonAndAdamW
from training_dacbert.pretraining.models import build_config, fit_to_data
from training_dacbert.pretraining.scaffold.scaffold import Scaffold
from training_dacbert.pretraining.stages import stages_of
from training_dacbert.pretraining.stages.stage import Job

from .rows import ROW_LENGTH
from .steps import BATCHES, Step
from .timing import Result, race

# Rows at once, steps in a round, the aim, and whether a step has its update. At the paper's size, 4,096 rows share one.
RECIPES = {"syntax-tiny": (16, 4, "under 1.10", True), "syntax": (4, 1, "under 1.03", False)}


def cost_of_the_syntax_loss(rounds: int) -> Iterator[Result]:
    for recipe, (rows, repeats, aim, with_update) in RECIPES.items():
        steps = {"with": _step(recipe, rows), "without": _step(recipe, rows, "--syntax_loss=0")}
        work = {name: step if with_update else step.forward_and_backward for name, step in steps.items()}
        work["head"] = partial(_head_alone, steps["with"])
        raced = race({name: [part] * repeats for name, part in work.items()}, rounds)
        ours, plain, head = (raced[name].mean(axis=1) for name in work)
        note = f"{rows} rows in {np.median(plain):.2f} s without"
        yield Result(f"a step of {recipe}, with the syntax loss over without", ours / plain, aim, note)
        yield Result(f"the head for trees alone, over a step of {recipe} without it", head / plain)


def _head_alone(step: Step) -> None:
    """Forward and backward. Where it is a small part of the step, two whole steps differ more by chance."""
    trees, model = step.next_batch()["trees"], cast(Scaffold, step.model)
    assert model.tree_head
    loss, _ = model.tree_head(torch.randn(*trees.shape[:2], model.config.hidden_size, requires_grad=True), trees)
    loss.backward()


def _step(recipe: str, rows: int, *flags: str) -> Step:
    settings = parse([f"--recipe={recipe}", "--output_dir=unused", "--use_cpu", *flags])
    config, source = build_config(settings.model), ChunkSource(None)
    counts = RowCounts(train=512, validation=1)
    data = made_up_data(settings.data.vocab_size, ROW_LENGTH, counts, tree_rows=counts)
    fit_to_data(config, data, is_new=True)
    (kind,) = stages_of(settings, source)
    stage = kind(Job(settings, source, config, data, {kind.number: data.folder}))
    model: PreTrainedModel = stage.build_model()
    use_quickest_products(model, stage.args)
    step = Step(model, [stage.inputs(stage.training_batches(rows)[n * rows], config) for n in range(BATCHES)])
    step.optimiser = MuonAndAdamW(model, step.optimiser, 1e-4, 0.01, bf16=False)
    return step
