"""`embed` beside sentence-transformers, and how `predict` and `embed` grow with their input.

python -m benchmarks.inference race sentence-transformers/all-MiniLM-L6-v2 lines.txt
python -m benchmarks.inference growth predict MODEL lines.txt
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import dacbert

from .timing import HEADER, Result, race

SUFFIXES = {"predict": ".jsonl", "embed": ".npy"}


def against_sentence_transformers(model: str, texts: list[str], rounds: int) -> Iterator[Result]:
    """Each round loads the model anew on both sides. The imports are not counted."""
    from sentence_transformers import SentenceTransformer

    vectors = {}

    def ours() -> None:
        vectors["ours"] = dacbert.embed(model, texts, quiet=True).vectors

    def theirs() -> None:
        vectors["theirs"] = np.asarray(SentenceTransformer(model).encode(texts))

    seconds = race({"ours": [ours], "theirs": [theirs]}, rounds)
    difference = np.abs(vectors["ours"] - vectors["theirs"]).max()
    note = f"{len(texts):,} rows in {np.median(seconds['ours']):.2f} s; the vectors differ by {difference:.0e} at most"
    ratios = (seconds["ours"] / seconds["theirs"])[:, 0]
    yield Result("the time of embed over that of sentence-transformers", ratios, "at most 1", note)


def growth(command: str, model: str, texts: list[str], rows: int) -> Iterator[Result]:
    """Whole commands. The time of one row is that of starting, and is taken off the others."""
    (start, _), (short, small), (long, large) = (_measure(command, model, texts, n) for n in (1, rows, 10 * rows))
    sizes = f"{10 * rows:,} rows over {rows:,}"
    note = f"{long:.1f} s and {short:.1f} s, of which {start:.1f} s is the start"
    yield Result(f"the time of {command}, {sizes}", np.array([(long - start) / (short - start)]), "10", note)
    yield Result(f"the memory of {command}, {sizes}", np.array([large / small]), "1", f"{large} MB and {small} MB")


def _measure(command: str, model: str, texts: list[str], rows: int) -> tuple[float, int]:
    """The processor's seconds, and the peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        lines = Path(folder, "lines.txt")
        lines.write_text("".join(f"{text}\n" for text in islice(cycle(texts), rows)), encoding="utf-8")
        files = [f"--input_file={lines}", f"--output_file={lines.with_suffix(SUFFIXES[command])}"]
        argv = [sys.executable, "-m", "dacbert", command, f"--model_name_or_path={model}", *files]
        _, status, usage = os.wait4(subprocess.Popen(argv, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"dacbert {command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    measures = parser.add_subparsers(dest="measure", required=True)
    racing, growing = measures.add_parser("race"), measures.add_parser("growth")
    racing.add_argument("--rounds", type=int, default=3)
    growing.add_argument("command", choices=SUFFIXES)
    for measure, rows in ((racing, 500), (growing, 10_000)):
        measure.add_argument("model")
        measure.add_argument("lines", type=Path, help="A file with a text on each line.")
        measure.add_argument("--rows", type=int, default=rows)
    args = parser.parse_args()
    texts = args.lines.read_text(encoding="utf-8").splitlines()[: args.rows]
    if args.measure == "race":
        results = against_sentence_transformers(args.model, texts, args.rounds)
    else:
        results = growth(args.command, args.model, texts, args.rows)
    print(HEADER, *results, sep="\n")


if __name__ == "__main__":
    main()
