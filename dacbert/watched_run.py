"""Pretraining with `--probe_treebank`, which joins training and analysis, though neither imports the other."""

from contextlib import suppress
from functools import cache
from typing import Any

from base_dacbert.checkpoints.run_record import RunRecord
from base_dacbert.errors import InputError, StoppedAtTheEnd
from base_dacbert.settings import Flags
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.run import pretrain
from training_dacbert.pretraining.settings import pretraining_settings
from training_dacbert.pretraining.stages import Watch


def run_pretrain(flags: Flags) -> None:
    with suppress(StoppedAtTheEnd):  # a job that has finished must not be queued again
        pretrain_and_watch(pretraining_settings(flags))


def pretrain_and_watch(settings: Settings) -> RunRecord | None:
    treebank = settings.training.probe_treebank
    return pretrain(settings, watch=_uas_on(treebank, settings) if treebank else None)


def _uas_on(treebank: str, settings: Settings) -> Watch:
    """The treebank is read at once, so that a bad one stops the run before its data is prepared."""
    from analysis.probe_study import LiveProbe, read_live_split
    from analysis.trees import Options

    if settings.model.attn_implementation == "flash_attention_2":
        raise InputError("--probe_treebank reads the model in fp32, which flash_attention_2 cannot. Use sdpa")
    split = read_live_split(treebank, Options(cache_dir=settings.data.cache_dir))

    @cache
    def probe(tokenizer: Any) -> LiveProbe:
        return LiveProbe(split, tokenizer)

    return lambda model, tokenizer: {"probe_uas": probe(tokenizer).uas(model)}
