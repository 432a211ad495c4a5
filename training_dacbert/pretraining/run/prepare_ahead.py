"""Prepare, ahead of time, the rows that a run with the same flags will read."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from base_dacbert.files.disk import check_room, describe_room
from base_dacbert.flags.checks import warn_of_unused
from base_dacbert.launcher import join_processes
from base_dacbert.units import as_size
from modeling_dacbert import DacbertConfig
from preprocessing.arguments import DataArguments
from preprocessing.rows.estimate import Estimate, estimate
from preprocessing.rows.prepare import prepare
from preprocessing.rows.prepared import PreparedData
from training_dacbert.pretraining.arguments import ModelArguments
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.loading import in_terms_of
from training_dacbert.pretraining.models import build_config

logger = logging.getLogger(__name__)


def prepare_ahead(
    model: ModelArguments,
    args: DataArguments,
    with_trees: bool,
    folder: Path | None,
    dry_run: bool,
    given: Sequence[str],
) -> PreparedData | None:
    """None for a dry run. A model that reads no chunks may still take a chunker's vocabulary."""
    config = build_config(model)
    reads_chunks = isinstance(config, DacbertConfig) and config.reads_chunks
    source = ChunkSource.choose(model, config, stage=None) if reads_chunks else ChunkSource(None)
    if checkpoint := model.model_name_or_path or model.chunker_name_or_path:
        warn_of_unused(given, "vocab_size", f"with {checkpoint}, which brings its own vocabulary")
        args = in_terms_of(checkpoint, replace(args, vocab_size=DataArguments.vocab_size))
    if source.to_parse != "sample":
        warn_of_unused(given, "chunker_sample_words", "where no chunker is distilled")
    if not with_trees:
        warn_of_unused(given, "syntax_sample_words", "without --syntax_loss")
    if source.to_parse == "nothing" and not with_trees:
        warn_of_unused(given, "parser", "where nothing is parsed")
    plan = estimate(args, source.to_parse, folder, with_trees, warns=dry_run)
    if join_processes()[0] == 0:
        logger.info(_describe(plan))
    check_room(plan.disk)
    if dry_run:
        return None
    data = prepare(args, source.to_parse, folder, with_trees)
    logger.info(f"{data.report()}\nThe prepared data is in {data.folder}")
    return data


def _describe(plan: Estimate) -> str:
    lines = list(plan.lines().items())
    if plan.memory:
        own, free = psutil.Process().memory_info().rss, psutil.virtual_memory().available
        lines.append(("memory", f"about {as_size(own + plan.memory)}, of {as_size(own + free)} available"))
    lines += [("disk", line) for line in describe_room(plan.disk)]
    return "\n".join(["Plan", *(f"  {name:<10} {line}" for name, line in lines)])
