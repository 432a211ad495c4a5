"""The model on a CPU in fp32, beside its baseline, the machine's matrix-product rate and ModernBERT."""

from collections.abc import Iterator

import numpy as np
import torch
from transformers import ModernBertConfig, ModernBertForMaskedLM

from modeling_dacbert import DacbertConfig, DacbertForChunking

from .parity import CHUNKER
from .rows import ROW_LENGTH, Rows
from .steps import Step, config_of
from .timing import Result, race

ROWS = 16


def against_the_baseline(rows: Rows, rounds: int) -> Iterator[Result]:
    for shape in ("paper", "paper, 256 wide"):
        ours, crammed = (Step.ours(config_of(shape, is_crammed), rows, ROWS) for is_crammed in (False, True))
        chunker = DacbertForChunking(config_of(shape, chunker=CHUNKER)).chunker
        left, right = torch.randn(4096, 4096), torch.randn(4096, 4096)
        seconds = race(
            {
                "ours": [ours.forward_and_backward, ours.update],
                "crammed": [crammed.forward_and_backward, crammed.update],
                "chunker": [lambda: chunker.predict(ours.batches[0]["input_ids"])],  # noqa: B023
                "product": [lambda: left @ right],  # noqa: B023
            },
            rounds,
        )
        (passes, update), (its_passes, its_update) = seconds["ours"].T, seconds["crammed"].T
        note = f"by operations {ours.operations / crammed.operations:.2f}"
        yield Result(
            f"DACBERT forward and backward over Crammed BERT's, {shape}", passes / its_passes, "at most 1.08", note
        )
        note = f"{np.median(update):.2f} s beside {np.median(passes):.2f} s"
        yield Result(f"its optimiser step over Crammed BERT's, {shape}", update / its_update, "", note)
        if shape == "paper":
            peak = 2 * 4096**3 / seconds["product"][:, 0]
            share = crammed.operations / (its_passes + its_update) / peak
            yield Result(
                "Crammed BERT step, share of peak, paper",
                share,
                "at least 0.85",
                f"peak {np.median(peak) / 1e9:.0f} GFLOP/s",
            )
            yield Result(
                "the learned chunker over DACBERT's step, paper",
                seconds["chunker"][:, 0] / (passes + update),
                "under 0.02",
            )


def against_modernbert(rows: Rows, rounds: int) -> Iterator[Result]:
    for shape in ("tiny", "small"):
        ours = Step.ours(config_of(shape, is_crammed=True), rows, ROWS)
        batches = [{name: batch[name] for name in ("input_ids", "labels")} for batch in ours.batches]
        theirs = Step(_modernbert(ours.model.config), batches)
        seconds = race({"ours": [ours] * 3, "theirs": [theirs] * 3}, 3 * rounds)
        ours_seconds, theirs_seconds = (seconds[name].mean(axis=1) for name in ("ours", "theirs"))
        note = f"{ROWS * ROW_LENGTH / np.median(ours_seconds):,.0f} tokens/s"
        yield Result(
            f"Crammed BERT step, speed over ModernBERT's, {shape}", theirs_seconds / ours_seconds, "at least 1.15", note
        )


def _modernbert(ours: DacbertConfig) -> ModernBertForMaskedLM:
    sizes = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    tokens = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    shape = {name: getattr(ours, name) for name in sizes}
    return ModernBertForMaskedLM(
        ModernBertConfig(**shape, **tokens, sparse_prediction=True, attn_implementation="sdpa")
    )
