"""Bare training steps on a CPU, with no loading, masking, logging or saving, beside each other."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from base_dacbert.checkpoints.run_record import RowCounts
from base_dacbert.cpu_products import use_quickest_products
from base_dacbert.encoder import reads_chunks
from modeling_dacbert import DacbertForChunking
from preprocessing.rows.prepared import PreparedData
from training_dacbert.hardware import peak_rate
from training_dacbert.pretraining.chunker import CHUNKER_SHAPE, ChunkSource
from training_dacbert.pretraining.models import build_config, fit_to_data
from training_dacbert.pretraining.muon import MuonAndAdamW
from training_dacbert.pretraining.objectives import Encoded
from training_dacbert.pretraining.rows import made_up_data
from training_dacbert.pretraining.settings import pretraining_settings
from training_dacbert.pretraining.stages import EncoderStage, Job

from .timing import Result, race

ROWS, ROW_LENGTH = 16, 128
BATCHES = 16  # that a step cycles through


class Step:
    """Of the run that these flags describe, on prepared rows or on made-up ones."""

    def __init__(self, data: PreparedData | None = None, rows: int = ROWS, **flags: Any) -> None:
        settings = pretraining_settings({"output_dir": "unused", "use_cpu": True, **flags})
        config, counts = build_config(settings.model), RowCounts(train=512, validation=1)
        data = data or made_up_data(settings.data.vocab_size, ROW_LENGTH, counts, tree_rows=counts)
        fit_to_data(config, data, ROW_LENGTH, is_new=True)
        source = ChunkSource("spacy" if reads_chunks(config) else None)
        stage = EncoderStage(Job(settings, source, config, data, {2: Path()}))
        self.model = stage.build_model().train()
        use_quickest_products(self.model, stage.args)
        batches = [stage.inputs(stage.training_batches(rows)[number * rows], config) for number in range(BATCHES)]
        self.next_batch = itertools.cycle(batches).__next__
        self.operations = sum(map(stage.operations, batches)) / BATCHES
        adamw = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)
        self.optimiser = MuonAndAdamW(self.model, adamw, 1e-4, 0.01, bf16=False) if stage.muon else adamw

    def passes(self) -> None:
        self.model(**self.next_batch()).loss.backward()

    def update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimiser.step()
        self.model.zero_grad()

    def __call__(self) -> None:
        self.passes()
        self.update()

    def head_alone(self) -> None:
        """Where it is a small part of the step, two whole steps differ more by chance."""
        batch = self.next_batch()
        states = torch.randn(*batch["labels"].shape, self.model.config.hidden_size, requires_grad=True)
        encoded = Encoded(states, batch["input_ids"], batch["labels"], batch["trees"], self.model.base_model)
        self.model.objectives[0](encoded).backward()


def against_the_baseline(data: PreparedData | None, rounds: int) -> Iterator[Result]:
    for shape, flags in {"the paper's size": {}, "256 wide": {"hidden_size": 256}}.items():
        ours, crammed = (Step(data, recipe="paper", architecture=name, **flags) for name in ("dacbert", "crammed"))
        config = build_config(pretraining_settings({"output_dir": "unused"}).model)
        config.chunker = CHUNKER_SHAPE | {"boundary_token_ids": [0]}
        chunking = partial(DacbertForChunking(config).chunker.predict, ours.next_batch()["input_ids"])
        rivals: dict[str, Sequence[Callable[[], object]]] = {"chunker": [chunking]}
        seconds = race(rivals | {"ours": [ours.passes, ours.update], "its": [crammed.passes, crammed.update]}, rounds)
        (passes, update), (its_passes, its_update) = seconds["ours"].T, seconds["its"].T
        note = f"by operations {ours.operations / crammed.operations:.2f}"
        yield Result(f"DACBERT's passes over Crammed BERT's, {shape}", passes / its_passes, "at most 1.08", note)
        note = f"{np.median(update):.2f} s beside {np.median(passes):.2f} s"
        yield Result(f"its optimiser step over Crammed BERT's, {shape}", update / its_update, "", note)
        yield Result(f"the chunker over DACBERT's step, {shape}", seconds["chunker"][:, 0] / (passes + update))
        peak = peak_rate(torch.device("cpu"), torch.float32)
        share = crammed.operations / (its_passes + its_update) / peak
        yield Result(f"Crammed BERT's share of peak, {shape}", share, "", f"{peak / 1e9:.0f} GFLOP/s")


def against_modernbert(rounds: int) -> Iterator[Result]:
    for recipe in ("syntax-tiny", "syntax-small"):
        steps = {name: Step(recipe=recipe, architecture=name) for name in ("modernbert", "crammed")}
        seconds = {name: times[:, 0] for name, times in race({n: [one] for n, one in steps.items()}, rounds).items()}
        note = f"{ROWS * ROW_LENGTH / np.median(seconds['modernbert']):,.0f} tokens/s"
        yield Result(f"a step of {recipe}, over Crammed BERT's", seconds["modernbert"] / seconds["crammed"], "", note)


def cost_of_the_syntax_loss(rounds: int) -> Iterator[Result]:
    """With trees in every row. At the full size 4,096 rows share an update, so it is left out."""
    for recipe, rows, aim in (("syntax-tiny", ROWS, "under 1.10"), ("syntax", 4, "under 1.03")):
        ours, plain = Step(rows=rows, recipe=recipe), Step(rows=rows, recipe=recipe, syntax_loss=0)
        work = [step.passes if recipe == "syntax" else step for step in (ours, plain)]
        raced = race({"with": [work[0]], "without": [work[1]], "head": [ours.head_alone]}, rounds)
        with_it, without, head = (times[:, 0] for times in raced.values())
        yield Result(f"a step of {recipe}, with the syntax loss over without", with_it / without, aim)
        yield Result(f"the head for trees alone, over a step of {recipe} without it", head / without)
