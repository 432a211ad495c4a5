"""Time DACBERT beside its peers, and print each ratio with its spread over the rounds.

python -m benchmarks --gpu [--prepared_dir ROWS]
python -m benchmarks --prepared_dir ROWS [--corpus TEXT] [--treebank FILE.conllu]
"""

import argparse
import resource
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from .rows import Rows
from .timing import HEADER, Result

# Each part, and the flag that it needs.
NEEDS = {"parity": "gpu", "step": "gpu", "baseline": None, "modernbert": None}
NEEDS |= {"run": "prepared_dir", "prepare": "corpus", "norms": "treebank"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true", help="Check the GPU paths against the plain one, and time them.")
    parser.add_argument("--prepared_dir", type=Path, help="Rows of 128 with chunks. By default they are made up.")
    parser.add_argument("--corpus", nargs="+", help="Text on which to time `prepare`: about a million words.")
    parser.add_argument("--treebank", type=Path, help="A CoNLL-U file on which to time the norms.")
    parser.add_argument("--encoder", default="google-bert/bert-base-multilingual-uncased", help="For the norms.")
    parser.add_argument("--micro_batch", type=int, default=256, help="Rows at once on the GPU.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=NEEDS)
    args = parser.parse_args()
    if args.gpu and not torch.cuda.is_available():
        parser.error("--gpu: PyTorch finds no GPU")
    if args.micro_batch < 1 or 4096 % args.micro_batch:
        parser.error("--micro_batch must divide 4096")
    possible = [
        part for part, flag in NEEDS.items() if (flag == "gpu") == args.gpu and (not flag or getattr(args, flag))
    ]
    if impossible := set(args.only or ()) - set(possible):
        parser.error(f"--only {impossible.pop()} does not fit the other flags, which allow {', '.join(possible)}")
    args.only = args.only or possible

    transformers.logging.set_verbosity_error()
    device = torch.cuda.get_device_name() if args.gpu else f"{torch.get_num_threads()} CPU thread(s)"
    rows = "real" if args.prepared_dir else "made-up"
    print(f"{device}, torch {torch.__version__}, transformers {transformers.__version__}, {rows} rows", flush=True)
    for number, result in enumerate(_on_gpu(args) if args.gpu else _on_cpu(args)):
        print(f"{HEADER}\n" * (number == 0) + str(result), flush=True)
    print(f"Peak memory of this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


def _on_gpu(args: argparse.Namespace) -> Iterator[Result]:
    from .gpu import gpu_results
    from .parity import check_parity

    rows = Rows(args.prepared_dir)
    for line in check_parity(rows) if "parity" in args.only else ():
        print(f"ok: {line}", flush=True)
    if "step" in args.only:
        torch.compiler.reset()
        yield from gpu_results(rows, args.micro_batch, args.rounds)


def _on_cpu(args: argparse.Namespace) -> Iterator[Result]:
    from . import commands, cpu  # these need the whole package's dependencies

    rows = Rows(args.prepared_dir)
    if "baseline" in args.only:
        yield from cpu.against_the_baseline(rows, args.rounds)
    if "modernbert" in args.only:
        yield from cpu.against_modernbert(rows, args.rounds)
    if "run" in args.only:
        yield from commands.whole_run(args.prepared_dir, args.rounds)
    if "prepare" in args.only:
        yield from commands.preparation(args.corpus, args.rounds)
    if "norms" in args.only:
        yield from commands.norms(args.encoder, args.treebank, args.rounds)


if __name__ == "__main__":
    main()
