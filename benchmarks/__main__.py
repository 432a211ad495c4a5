"""Time DACBERT beside its peers, and print each ratio with its spread over the rounds.

python -m benchmarks --gpu [--prepared_dir ROWS] [--rivals NAME[+NAME] ...] [--rehearse]
python -m benchmarks --prepared_dir ROWS [--chunker CHECKPOINT] [--corpus TEXT] [--treebank FILE.conllu]
"""

import argparse
import resource
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
import transformers

from .candidates import CANDIDATES
from .gpu import race_rivals, with_chunker
from .rival import PEERS, SHIPPED, Setup
from .rows import Rows
from .timing import HEADER, Failure, Result

# Each part, and the flag that it needs.
GPU_PARTS = {"step": None, "command": "prepared_dir", "chunker": None}
CPU_PARTS = {
    "baseline": None,
    "modernbert": None,
    "syntax": None,
    "run": "prepared_dir",
    "inference": "chunker",
    "prepare": "corpus",
    "norms": "treebank",
}
RIVALS = [*PEERS, "bf16_residual", "joined", "rows_x2", "batched", "cuda_graphs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true", help="Time the paper's shape on a GPU, in bf16 and compiled.")
    parser.add_argument("--rehearse", action="store_true", help="Run --gpu on the CPU, at the tiny shape.")
    parser.add_argument(
        "--rivals",
        nargs="+",
        default=RIVALS,
        help=f"What races the shipped model: {', '.join(PEERS)}, or candidates joined by +: {', '.join(CANDIDATES)}.",
    )
    parser.add_argument("--jobs", type=int, default=3, help="Rivals that compile at once, and share the GPU's memory.")
    parser.add_argument("--prepared_dir", type=Path, help="Rows of 128 with chunks. By default they are made up.")
    parser.add_argument("--chunker", help="A learned chunker for those rows, with which to time inference.")
    parser.add_argument("--corpus", nargs="+", help="Text on which to time `prepare`: about a million words.")
    parser.add_argument("--treebank", type=Path, help="A CoNLL-U file on which to time the norms.")
    parser.add_argument("--encoder", default="google-bert/bert-base-multilingual-uncased", help="For the norms.")
    parser.add_argument("--micro_batch", type=int, help="Rows at once on the GPU: 256, or 2 in a rehearsal.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=GPU_PARTS | CPU_PARTS)
    args = parser.parse_args()
    if not args.gpu and (args.rehearse or args.rivals != RIVALS):
        parser.error("--rehearse and --rivals need --gpu")
    if args.chunker and not args.prepared_dir:
        parser.error("--chunker needs the --prepared_dir that it was distilled on")
    if min(args.jobs, args.rounds) < 1:
        parser.error("--jobs and --rounds must be at least 1")
    setup = _setup(args, parser) if args.gpu else None
    parts = GPU_PARTS if args.gpu else CPU_PARTS
    possible = [part for part, flag in parts.items() if not flag or getattr(args, flag)]
    if impossible := set(args.only or ()) - set(possible):
        parser.error(f"--only {impossible.pop()} does not fit the other flags, which allow {', '.join(possible)}")
    args.only = args.only or possible

    transformers.logging.set_verbosity_error()
    device = (
        torch.cuda.get_device_name() if args.gpu and not args.rehearse else f"{torch.get_num_threads()} CPU thread(s)"
    )
    rows = "real" if args.prepared_dir else "made-up"
    print(f"{device}, torch {torch.__version__}, transformers {transformers.__version__}, {rows} rows", flush=True)
    print(HEADER, flush=True)
    results = []
    for result in _on_gpu(args, setup) if setup else _on_cpu(args):
        print(result, flush=True)
        results.append(result)
    print(f"Peak memory of this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
    if failed := [result.measure for result in results if isinstance(result, Failure)]:
        raise SystemExit(f"Failed: {', '.join(failed)}")


def _setup(args: argparse.Namespace, parser: argparse.ArgumentParser) -> Setup:
    if args.rehearse:
        setup = Setup("tiny", "cpu", "aot_eager", 8, 2, args.prepared_dir)
    else:
        setup = Setup("paper", "cuda", "inductor", 4096, 256, args.prepared_dir)
    if args.micro_batch is not None:
        setup = replace(setup, micro_batch=args.micro_batch)
    for name in [SHIPPED, *args.rivals]:
        if name not in (SHIPPED, *PEERS) and not set(name.split("+")) <= set(CANDIDATES):
            parser.error(f"--rivals {name}: give {', '.join(PEERS)}, or any of {', '.join(CANDIDATES)} joined by +")
        if (size := setup.micro_batch_of(name)) < 1 or setup.batch % size:
            parser.error(f"--micro_batch: the {size} rows of {name} must divide the batch of {setup.batch}")
    if setup.device == "cuda" and not torch.cuda.is_available():
        parser.error("--gpu: PyTorch finds no GPU. Add --rehearse to run it on the CPU")
    return setup


def _on_gpu(args: argparse.Namespace, setup: Setup) -> Iterator[Result | Failure]:
    if "step" in args.only:
        yield from race_rivals(args.rivals, setup, args.jobs, args.rounds)
    if "command" in args.only:
        from .gpu_command import whole_command  # this needs the whole package's dependencies

        yield from whole_command(setup, args.rounds)
    if "chunker" in args.only:
        yield from with_chunker(setup, args.rounds)


def _on_cpu(args: argparse.Namespace) -> Iterator[Result]:
    from . import against_bert, commands, cpu, syntax_loss  # these need the whole package's dependencies

    rows = Rows(args.prepared_dir)
    if "baseline" in args.only:
        yield from cpu.against_the_baseline(rows, args.rounds)
    if "modernbert" in args.only:
        yield from cpu.against_modernbert(rows, args.rounds)
    if "syntax" in args.only:
        yield from syntax_loss.cost_of_the_syntax_loss(args.rounds)
    if "run" in args.only:
        yield from commands.whole_run(args.prepared_dir, args.rounds)
    if "inference" in args.only:
        yield from against_bert.inference(rows, args.chunker, args.rounds)
    if "prepare" in args.only:
        yield from commands.preparation(args.corpus, args.rounds)
    if "norms" in args.only:
        yield from commands.norms(args.encoder, args.treebank, args.rounds)


if __name__ == "__main__":
    main()
