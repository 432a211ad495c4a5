"""The demo from start to end, and all that it says."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path

from transformers.hf_argparser import HfArg

from analysis.probe_study import Split
from base_dacbert.files.output_folder import OutputFolder
from dacbert.api.calls import python_call
from dacbert.get_parser import ensure_parser
from preprocessing.arguments import warn_unless_english
from training_dacbert.pretraining.folder import RunFolder
from training_dacbert.pretraining.run import pretrain
from training_dacbert.pretraining.settings import pretraining_settings

from .text import MAX_WORDS, TEST_NAME, TRAIN_NAME, parse_and_split, plainest_sentence, read_paragraphs, write_treebank
from .trees import TreeReader, draw_tree

RECIPE = "syntax-tiny"
FLAGS = {"recipe": RECIPE, "language": "en", "validation_split_percentage": 3, "save_strategy": "no", "milestones": 0}
FLAGS["vocab_size"] = 2048  # the text has too few words to train a larger one
TREEBANK_FOLDER = "treebank"
NEXT_STEPS = """
The model is in {folder}. Next, try one of these.

  Fine-tune it to tag parts of speech:
    {dacbert} finetune --model_name_or_path {folder} --seed 1 --output_dir {tagger} \\
      --train_file {train} \\
      --validation_file {test}

  Train a better one on more text of your own:
    {dacbert} pretrain --recipe {recipe} --train_file my_text/ --output_dir out/mine

  Teach syntax to an encoder from the Hub:
    {dacbert} pretrain --model_name_or_path sentence-transformers/all-MiniLM-L6-v2 \\
      --train_file my_text/ --syntax_loss 1 --budget 10m --output_dir out/minilm"""

say = partial(print, flush=True)


@dataclass
class DemoArguments:
    train_file: list[str] = HfArg(default_factory=list, help="Files or folders of English text to use.")
    encoding: str | None = HfArg(default=None, help="The text's encoding, such as cp1251.")
    output_dir: Path | None = HfArg(default=None, help="By default the first free one of out/demo, out/demo-2, etc.")
    budget: str = HfArg(default="150s", help="Time to train for.")
    seed: int = HfArg(default=42, help="For the weights, the masks and the order of the rows.")


def run_demo(args: DemoArguments) -> None:
    names = chain(["demo"], (f"demo-{number}" for number in count(2)))
    folder = args.output_dir or next(path for name in names if not (path := Path("out", name)).exists())
    places = {"train_file": folder / TREEBANK_FOLDER / TRAIN_NAME, "output_dir": folder}
    with python_call(quiet=True):
        settings = pretraining_settings(FLAGS | places | {"budget": args.budget, "seed": args.seed})
        RunFolder(settings, [2]).unfinished_record()  # a folder that is in the way is refused before the work
        treebank = OutputFolder(folder / TREEBANK_FOLDER, "demo", overwrite=False)
        treebank.check(args.train_file)
        paragraphs = read_paragraphs(args.train_file, args.encoding)
        warn_unless_english(paragraphs, "the demo's trees will be wrong. Use `dacbert pretrain --language`")
        ensure_parser()

        words = sum(len(paragraph.split()) for paragraph in paragraphs)
        source = "your text" if args.train_file else "Python's language reference"
        say(f"1. Parsing {'the first ' if words == MAX_WORDS else ''}{words:,} words of {source} with spaCy.")
        split = parse_and_split(paragraphs)
        with treebank.writing() as scratch:
            write_treebank(split, scratch)

        say(f"2. Training a small encoder for {args.budget} on {len(split.train):,} sentences (recipe {RECIPE}).")
        say("   It learns to fill in masked words, and to predict the parser's dependency trees.")
        pretrain(settings)

        say(f"3. Testing it on {len(split.test):,} sentences that it has never seen, without the parser.")
        _show_what_it_learned(folder, split)
    _show_next_steps(folder)


def _show_what_it_learned(folder: Path, split: Split) -> None:
    trained, untrained = (TreeReader(folder, split, is_untrained) for is_untrained in (False, True))
    sentence = plainest_sentence(split)
    say(f'\nIts tree for "{sentence.text}"')
    say("Each word stands below its head, the word that it depends on.\n")
    say("\n".join(f"  {line}" for line in draw_tree(trained.tree_of(sentence), sentence)))
    say(f"\nOf the {len(trained.test.heads):,} held-out words, the share that get the same head as from spaCy:\n")
    say(f"  trained model    {trained.share_of_right_heads():.1%}")
    say(f"  untrained model  {untrained.share_of_right_heads():.1%}")
    say("\nBoth are frozen, and the same kind of small classifier is fitted to read the heads from each.")


def _show_next_steps(folder: Path) -> None:
    is_off_path = Path(sys.argv[0]).name == "dacbert" and not shutil.which("dacbert")  # as under `make demo`
    names = {
        "dacbert": sys.argv[0] if is_off_path else "dacbert",
        "folder": folder,
        "tagger": f"{folder}-tagger",
        "train": folder / TREEBANK_FOLDER / TRAIN_NAME,
        "test": folder / TREEBANK_FOLDER / TEST_NAME,
    }
    say(NEXT_STEPS.format(recipe=RECIPE, **{key: shlex.quote(str(name)) for key, name in names.items()}))
