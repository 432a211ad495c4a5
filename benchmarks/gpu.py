"""All that is to be tried on a GPU, as one command. A part that fails is reported, and the others go on.

    python -m benchmarks.gpu ROWS [--only doctor run ...] [--rehearse]

ROWS is from `dacbert prepare --recipe syntax`. The default parts are meant to fit ten minutes on an H100. Each
candidate compiles anew, so they come on top. `--rehearse` runs the same code at the tiny size, for a CPU.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer
from transformers.models.modernbert.modeling_modernbert import ModernBertEmbeddings

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from dacbert import cli
from dacbert.doctor.rehearsal import write_task
from preprocessing.rows.prepared import PreparedData

from .race import race, timed

PARTS = ("doctor", "run", "teach", "finetune", "race")
# Each is the real command with further flags.
CANDIDATES = {
    "shipped": [],
    "rows_x2": ["--per_device_train_batch_size=512"],
    "cuda_graphs": ["--torch_compile_mode=reduce-overhead"],
    "autotune": ["--torch_compile_mode=max-autotune-no-cudagraphs"],
    "bf16_residual": ["--bf16"],
    "crammed": ["--architecture=crammed"],
}
SMALL_BERT = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 64}


@dataclass(frozen=True)
class Trial:
    rows: Path
    folder: Path
    is_rehearsal: bool

    def pretrain(self, name: str, *flags: str) -> list[str]:
        recipe = ["--recipe=syntax", "--torch_compile"]
        if self.is_rehearsal:
            recipe = ["--recipe=syntax-tiny", "--max_eval_samples=8", "--num_hidden_layers=1"]
        return ["pretrain", *recipe, f"--prepared_dir={self.rows}", f"--output_dir={self.folder / name}", *flags]

    def speed_of(self, name: str) -> str:
        stage = RunRecord.read(self.folder / name / RUN_RECORD).last_stage
        logs = [entry for entry in stage.history if "share_of_peak" in entry]
        rate, share = (median(entry[key] for entry in logs) for key in ("tokens_per_second", "share_of_peak"))
        return f"{rate:,.0f} tokens/s and {share:.2f} of peak (medians of the log), loss {stage.validation['loss']:.3f}"

    def doctor(self) -> Iterator[str]:
        timed("dacbert", "doctor", "--only", "paths")  # the other parts here do the rest at the full size
        yield "its fast paths are right"

    def run(self) -> Iterator[str]:
        """It is killed once it has a checkpoint, and then resumed."""
        command = self.pretrain("run", f"--budget={'8s' if self.is_rehearsal else '180s'}", "--save_steps=0.3")
        process = subprocess.Popen([sys.executable, "-m", "dacbert", *command], stdout=sys.stderr)
        while process.poll() is None and not any(self.folder.glob("run/checkpoint-*/saved_files.json")):
            time.sleep(0.1)
        if process.poll() is not None:
            raise RuntimeError(f"it ended with status {process.returncode} before it could be killed")
        process.kill()
        process.wait()
        timed("dacbert", *command)
        yield f"killed and resumed; {self.speed_of('run')}"

    def teach(self) -> Iterator[str]:
        """An untrained BERT-base with the rows' vocabulary, so that nothing is downloaded."""
        vocabulary, bert = PreparedData.load(self.rows).tokenizer.get_vocab(), self.folder / "bert"
        shape = SMALL_BERT if self.is_rehearsal else {}
        BertForMaskedLM(BertConfig(vocab_size=len(vocabulary), **shape)).save_pretrained(bert)
        BertTokenizer(vocab=vocabulary).save_pretrained(bert)
        flags = [f"--model_name_or_path={bert}", f"--prepared_dir={self.rows}", "--syntax_loss=1", "--save_strategy=no"]
        budget = f"--budget={'2s' if self.is_rehearsal else '15s'}"
        timed("dacbert", "pretrain", *flags, budget, "--max_eval_samples=32", f"--output_dir={self.folder / 'taught'}")
        stage = RunRecord.read(self.folder / "taught" / RUN_RECORD).last_stage
        yield f"{stage.tokens / stage.seconds:,.0f} tokens/s, UAS {stage.validation['uas']:.2f}"

    def finetune(self) -> Iterator[str]:
        write_task(rows := self.folder / "task.csv", 50 if self.is_rehearsal else 1000)
        model, files = self.folder / "classifier", [f"--train_file={rows}", f"--validation_file={rows}"]
        flags = [f"--model_name_or_path={self.folder / 'run'}", "--seed=1", "--num_train_epochs=1"]
        training = timed("dacbert", "finetune", *flags, *files, f"--output_dir={model}")
        files = [f"--input_file={rows}", f"--output_file={self.folder / 'labels.csv'}"]
        predicting = timed("dacbert", "predict", f"--model_name_or_path={model}", *files)
        yield f"{training:.0f} s, and {predicting:.0f} s to predict"

    def race(self) -> Iterator[str]:
        if self.is_rehearsal:
            yield from race(self.rows, "syntax-tiny", 2, [1e-3], [0.5], {"num_hidden_layers": 1})
        else:
            yield from race(self.rows, "syntax-small", 1000, [1e-3, 2e-3, 4e-3], [0.5], {})

    def candidate(self, name: str) -> Iterator[str]:
        """In a process of its own, since a fault in a kernel spoils its process's CUDA context."""
        flags = ["--batch_ramp_share=0", "--long_share=0", "--milestones=0", "--save_strategy=no", "--eval_strategy=no"]
        flags += [f"--max_steps={2 if self.is_rehearsal else 24}", "--logging_steps=0.125", *CANDIDATES[name]]
        if self.is_rehearsal and any("compile" in flag for flag in flags):
            flags += ["--torch_compile_backend=eager"]
        flags += ["--use_cpu"] * self.is_rehearsal
        timed(
            *(["benchmarks.gpu", "bf16_residual"] if name == "bf16_residual" else ["dacbert"]),
            *self.pretrain(name, *flags),
        )
        yield self.speed_of(name)


def with_bf16_residual(argv: list[str]) -> None:
    """Under autocast the layers add only bf16 terms, so a stream that starts in bf16 stays so."""

    def to_bf16(module: torch.nn.Module, _: object, output: torch.Tensor) -> Any:
        return output.bfloat16() if isinstance(module, ModernBertEmbeddings) else None

    torch.nn.modules.module.register_module_forward_hook(to_bf16)
    cli.main(argv)


def report(parts: dict[str, Callable[[], Iterator[str]]]) -> list[str]:
    """Returns the names of those that failed."""
    failed = []
    for name, part in parts.items():
        started = time.monotonic()
        try:
            lines = list(part())
        except Exception as error:
            traceback.print_exc()
            lines = [f"FAILED: {error}"]
            failed.append(name)
        print(f"{name} [{time.monotonic() - started:.0f} s]", *lines, "", sep="\n", flush=True)
    return failed


def main() -> None:
    if sys.argv[1:2] == ["bf16_residual"]:
        return with_bf16_residual(sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *CANDIDATES], default=PARTS)
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if not (args.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. Add --rehearse to run it on the CPU")
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(args.rows, Path(folder), args.rehearse)
        parts = {name: getattr(trial, name) if name in PARTS else partial(trial.candidate, name) for name in args.only}
        if failed := report(parts):
            raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
