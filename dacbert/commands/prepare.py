"""Parse a corpus, build its vocabulary and pack it into rows. `dacbert pretrain` does this by itself where needed."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import psutil

from base_dacbert.files.disk import as_size, check_room, describe_room
from base_dacbert.flags.checks import warn_of_unused
from base_dacbert.launcher import join_processes
from dacbert.commands.pretrain import DISPLACES, flag_classes
from dacbert.flags import FlagParser, flag_names
from preprocessing.arguments import DataArguments
from preprocessing.rows.estimate import Estimate, estimate
from preprocessing.rows.prepare import prepare
from training_dacbert.pretraining.arguments import ModelArguments
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.data.loading import in_terms_of
from training_dacbert.pretraining.models import build_config

DECIDE_THE_ROWS = {"architecture", "chunker", "chunker_name_or_path", "chunk_control", "model_name_or_path"}


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("prepare", __doc__, [DataArguments])
    parser.add_recipe_flag()
    parser.add_argument("--output_dir", type=Path, help="A new folder for the rows; by default one in the cache.")
    parser.add_argument("--dry_run", action="store_true", help="Print the plan, and write nothing.")
    parser.add_argument(
        "--architecture", choices=["dacbert", "crammed"], default="dacbert", help="crammed skips the parser."
    )
    parser.add_argument("--chunk_control", choices=["random", "windows"], help="windows skips the parser.")
    parser.add_argument("--model_name_or_path", help="Make the rows that a run from this checkpoint will read.")
    parser.add_argument("--chunker", choices=["spacy", "learned"], help="spacy parses all, and learned a sample.")
    parser.add_argument("--chunker_name_or_path", help="Use this chunker's vocabulary, as a run that reuses it will.")
    of_training = {field.name for kind in flag_classes() if kind is not DataArguments for field in fields(kind)}
    flags = parser.with_recipe(argv, DISPLACES, ignored=of_training - DECIDE_THE_ROWS)
    args, other = parser.parse(flags)

    model = ModelArguments(**{name: getattr(other, name) for name in DECIDE_THE_ROWS & set(flag_names(flags))})
    config = build_config(model)
    source = ChunkSource.choose(model, config, stage=None)
    args = in_terms_of(model.model_name_or_path or source.chunker, args)
    if source.to_parse != "sample":
        warn_of_unused(flag_names(argv), "chunker_sample_words", "where no chunker is distilled")
    if source.to_parse == "nothing":
        warn_of_unused(flag_names(argv), "parser", "where nothing is parsed")
    folder = other.output_dir and other.output_dir.expanduser()
    plan = estimate(args, source.to_parse, folder, warns=other.dry_run)
    if join_processes()[0] == 0:
        print(_describe(plan), flush=True)
    check_room(plan.disk)
    if not other.dry_run:
        data = prepare(args, source.to_parse, folder)
        print(data.report())
        print(f"The prepared data is in {data.folder}")


def _describe(plan: Estimate) -> str:
    lines = list(plan.lines().items())
    if plan.memory:
        own, free = psutil.Process().memory_info().rss, psutil.virtual_memory().available
        lines.append(("memory", f"about {as_size(own + plan.memory)}, of {as_size(own + free)} available"))
    lines += [("disk", line) for line in describe_room(plan.disk)]
    return "\n".join(["Plan", *(f"  {name:<10} {line}" for name, line in lines)])
