"""Time our models beside their peers on a CPU, and print each ratio with its spread over the rounds.

python -m benchmarks [--prepared_dir ROWS] [--chunker CHECKPOINT]
"""

import argparse

import torch
import transformers

from preprocessing.rows.prepared import PreparedData

from . import against_bert, steps
from .timing import HEADER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prepared_dir", help="Rows of 128 with chunks. By default they are made up.")
    parser.add_argument("--chunker", help="A learned chunker for those rows, with which to time inference.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="Of baseline, modernbert, syntax and inference.")
    args = parser.parse_args()
    data, rounds = PreparedData.find(args.prepared_dir) if args.prepared_dir else None, args.rounds
    parts = {  # generators, so that only those that are chosen do any work
        "baseline": steps.against_the_baseline(data, rounds),
        "modernbert": steps.against_modernbert(rounds),
        "syntax": steps.cost_of_the_syntax_loss(rounds),
        "inference": against_bert.inference(data, args.chunker, rounds) if data and args.chunker else None,
    }
    possible = {name: results for name, results in parts.items() if results}
    if impossible := set(args.only or ()) - set(possible):
        parser.error(f"--only {impossible.pop()} does not fit the other flags, which allow {', '.join(possible)}")

    transformers.logging.set_verbosity_error()
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"Threads: {torch.get_num_threads()}; {versions}; {'real' if data else 'made-up'} rows", HEADER, sep="\n")
    for name in args.only or possible:
        for result in possible[name]:
            print(result, flush=True)


if __name__ == "__main__":
    main()
