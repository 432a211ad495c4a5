# FORWARDER
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from transformers.hf_argparser import HfArg


@dataclass
class Demo:
    train_file: list[str] = HfArg(default_factory=list, help="Files or folders of English text to use.")
    encoding: str | None = HfArg(default=None, help="The text's encoding, such as cp1251.")
    output_dir: str | None = HfArg(default=None, help="By default the first of out/demo, out/demo-2, ... that is free.")
    budget: str = HfArg(default="150s", help="Time to train for.")
    seed: int = HfArg(default=42, help="For the weights, the masks and the order of the rows.")


def run_demo(args: Demo) -> None:
    from dacbert.demo.run import run_demo

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    folder = args.output_dir or next(path for name in names if not (path := Path("out", name)).exists())
    run_demo(args.train_file, args.encoding, Path(folder), args.budget, args.seed)


@dataclass
class Doctor:
    only: list[Literal["paths", "training", "speed"]] = HfArg(
        default_factory=lambda: ["paths", "training", "speed"], help="The fast paths, a rehearsal, or the speed."
    )
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")


def run_doctor(args: Doctor) -> None:
    from dacbert.doctor.checkup import check_up

    if check_up(args.only, args.use_cpu):
        sys.exit(1)


@dataclass
class AddChunker:
    model_name_or_path: str = HfArg(help="The checkpoint: a folder or a Hub name.")
    chunker_name_or_path: str = HfArg(help="One with a chunker for the same vocabulary.")
    output_dir: Path = HfArg(help="A new folder.")


def run_add_chunker(args: AddChunker) -> None:
    from training_dacbert.pretraining.add_chunker import add_chunker

    add_chunker(args.model_name_or_path, args.chunker_name_or_path, args.output_dir)
    print(f"The checkpoint with the chunker is in {args.output_dir}")


@dataclass
class Recipe:
    recipe: str | None = HfArg(default=None, help="A recipe's name, or a YAML file of flags. Flags override it.")


@dataclass
class Prepare(Recipe):
    output_dir: Path | None = HfArg(default=None, help="A new folder for the rows; by default one in the cache.")
    dry_run: bool = HfArg(default=False, help="Print the plan, and write nothing.")
    architecture: Literal["dacbert", "crammed"] = HfArg(default="dacbert", help="crammed skips the parser.")
    chunk_control: Literal["random", "windows"] | None = HfArg(default=None, help="windows skips the parser.")
    model_name_or_path: str | None = HfArg(default=None, help="Make the rows that a run from this checkpoint reads.")
    chunker: Literal["spacy", "learned"] | None = HfArg(default=None, help="spacy parses all, and learned a sample.")
    chunker_name_or_path: str | None = HfArg(default=None, help="Use this chunker's vocabulary.")
    syntax_loss: float = HfArg(default=0.0, help="Above 0, trees are kept as a target.")


def pretrain_flag_classes() -> list[type]:
    from dacbert.commands.pretrain import flag_classes

    return [*flag_classes(), Recipe]


def prepare_flag_classes() -> list[type]:
    from preprocessing.arguments import DataArguments

    return [DataArguments, Prepare]


def pretraining_settings(flags: Any) -> Any:
    from base_dacbert.settings import typed_flags
    from dacbert.api.keywords import as_flags
    from dacbert.commands.pretrain import parse

    return parse(as_flags(**typed_flags(pretrain_flag_classes(), flags)))


def run_prepare(flags: Any) -> Any:
    from base_dacbert.settings import typed_flags
    from dacbert.api.keywords import as_flags
    from dacbert.commands.prepare import prepare_from_flags

    return prepare_from_flags(as_flags(**typed_flags(prepare_flag_classes(), flags)))
