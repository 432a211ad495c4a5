"""How soon does `dacbert pretrain` reach the held-out loss that a plain `Trainer` ends with?

    python -m benchmarks.race ROWS --recipe syntax-tiny --steps 400 --rates 1e-3 3e-3 1e-2

ROWS is from `dacbert prepare` with that recipe. The plain script runs once at each rate, and its best run counts. Ours
then gets each share of that run's time. Both are timed as whole processes, and scored on the same rows and masks.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers import AutoModelForMaskedLM

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.encoder import Encoder
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.rows.prepared import PreparedData
from training_dacbert.pretraining.batches import validation_batches
from training_dacbert.pretraining.models import build_config
from training_dacbert.pretraining.settings import pretraining_settings

from .timing import timed

SCORED_ROWS = 512
OWN_VALIDATION = ["--eval_strategy=no", "--max_eval_samples=16"]  # the plain script does not validate at all


@torch.no_grad()
def held_out_loss(folder: Path, data: PreparedData) -> float:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Encoder.open(str(folder)).load(AutoModelForMaskedLM, sparse_prediction=True).to(device)
    total, count = 0.0, 0
    for batch in validation_batches(data.validation, data.tokenizer, SCORED_ROWS, 32):
        predicted = int((batch["labels"] != IGNORE_INDEX).sum())
        total += predicted * float(model(batch["input_ids"].to(device), labels=batch["labels"].to(device)).loss)
        count += predicted
    return total / count


def race(
    rows: Path, recipe: str, steps: int, rates: Sequence[float], shares: Sequence[float], flags: dict[str, object]
) -> Iterator[str]:
    """The lines of a table. `flags` override the recipe's, and the plain script takes its shape and batch from them."""
    settings, data = pretraining_settings({"recipe": recipe, "output_dir": "unused", **flags}), PreparedData.load(rows)
    batch = settings.training.per_device_train_batch_size
    common = [f"--max_steps={steps}", f"--per_device_train_batch_size={batch}", f"--bf16={settings.training.bf16}"]
    common.append(f"--gradient_accumulation_steps={settings.training.total_batch_size // batch}")
    yield "| run | seconds | of the best plain run's | tokens | held-out loss |\n| --- | ---: | ---: | ---: | ---: |"
    with tempfile.TemporaryDirectory() as scratch:
        build_config(settings.model).to_json_file(config := Path(scratch, "config.json"), use_diff=False)
        plain, tokens = [], steps * settings.training.total_batch_size * data.record.row_length
        for rate in rates:
            out = Path(scratch, f"plain-{rate}")
            own = [f"--learning_rate={rate}", f"--output_dir={out}"]
            seconds = timed("benchmarks.plain_pretraining", config, rows, *common, *own)
            plain.append((held_out_loss(out, data), seconds))
            yield f"| plain, at a rate of {rate} | {seconds:.0f} | | {tokens:,} | {plain[-1][0]:.3f} |"

        _, its_seconds = min(plain)
        command = ["dacbert", "pretrain", f"--recipe={recipe}", f"--prepared_dir={rows}", *OWN_VALIDATION]
        command += [f"--{name}={value}" for name, value in flags.items()]
        # A run of one step shows what starting and ending take, which the budget must leave room for.
        outside = timed(*command, "--max_steps=1", f"--output_dir={Path(scratch, 'one')}")
        for share in shares:
            out, budget = Path(scratch, f"ours-{share}"), max(1, share * its_seconds - outside)
            seconds = timed(*command, f"--budget={budget:.1f}s", f"--output_dir={out}")
            tokens, loss = RunRecord.read(out / RUN_RECORD).last_stage.tokens, held_out_loss(out, data)
            yield f"| `dacbert pretrain` | {seconds:.0f} | {seconds / its_seconds:.2f} | {tokens:,} | {loss:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--recipe", default="syntax-tiny")
    parser.add_argument("--steps", type=int, default=400, help="Of the plain script.")
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 3e-3, 1e-2])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.5])
    parser.add_argument("--flags", nargs="+", default=[], metavar="NAME=VALUE", help="Of `dacbert pretrain`.")
    args = parser.parse_args()
    flags = dict(flag.split("=", 1) for flag in args.flags)
    for line in race(args.rows, args.recipe, args.steps, args.rates, args.shares, flags):
        print(line, flush=True)


if __name__ == "__main__":
    main()
