"""Pretrain a small DACBERT on Python's language reference, or on your own text. Then load it and use it."""

import itertools
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

from transformers import AutoTokenizer, pipeline

from base_dacbert.files.text import ENCODING_HELP
from dacbert.commands import pretrain
from dacbert.flags import FlagParser
from dacbert.get_parser import ensure_parser
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES

SENTENCE = "The function returns the value of the expression, and the result is a new object."
MASKED = (
    "The function returns the value [MASK] the expression.",
    "An exception [MASK] raised if the name is not defined.",
    "The method should [MASK] a new object.",
)
VOCAB_SIZE = 2048  # the reference has too few words to train a larger one


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("demo", __doc__, [])
    parser.add_argument("--train_file", nargs="+", default=[], help="Files or folders of text to use.")
    parser.add_argument("--encoding", help=ENCODING_HELP)
    parser.add_argument("--output_dir", help="By default the first of out/demo, out/demo-2, ... that is free.")
    parser.add_argument("--budget", default="150s", help="Time to train for.")
    (args,) = parser.parse(argv)
    folder = args.output_dir or str(_free_folder())
    ensure_parser()

    with tempfile.TemporaryDirectory() as scratch:
        data = ["--train_file", *args.train_file]
        if not args.train_file:
            reference = Path(scratch, "python_reference.txt")
            reference.write_text(python_reference(), encoding="utf-8")
            data += [str(reference), f"--vocab_size={VOCAB_SIZE}", "--validation_split_percentage=3"]
        elif args.encoding:
            data.append(f"--encoding={args.encoding}")
        quiet = ["--logging_steps=0.2", "--eval_steps=0.5", "--save_strategy=no"]
        pretrain.run(["--recipe=tiny", f"--budget={args.budget}", f"--output_dir={folder}", *data, *quiet])
    _show_chunks(folder)
    _fill_masks(folder)


def python_reference() -> str:
    """The topics of `help()` as plain text: one document each, one paragraph a line, without rules and repeats."""
    seen, documents = set(), []
    for topic in topics.values():
        paragraphs = []
        for block in re.split(r"\n\s*\n", topic):
            paragraph = " ".join(re.sub(r"[-=*~+]{4,}", " ", block).split())
            if paragraph and paragraph not in seen:
                seen.add(paragraph)
                paragraphs.append(paragraph)
        documents.append("\n".join(paragraphs))
    return "\n\n".join(documents)


def _free_folder() -> Path:
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("out", name)).exists())


def _show_chunks(folder: str) -> None:
    encoded = AutoTokenizer.from_pretrained(folder)(SENTENCE, return_offsets_mapping=True)
    offsets = encoded["offset_mapping"]
    print(f"\nThe chunks of: {SENTENCE}")
    for column, name in enumerate(AGREEMENT_TYPES):
        chunks = [
            SENTENCE[offsets[start][0] : offsets[start + lengths[column] - 1][1]]
            for start, lengths in enumerate(encoded["chunk_lengths"])
            if lengths[column]
        ]
        print(f"  {name:<5} {' | '.join(chunks)}")


def _fill_masks(folder: str) -> None:
    fill = pipeline("fill-mask", model=folder)
    print("\nMasks, filled by the reloaded checkpoint:")
    for text in MASKED:
        guesses = ", ".join(f"{guess['token_str']} ({guess['score']:.0%})" for guess in fill(text, top_k=3))
        print(f"  {text}\n      {guesses}")
