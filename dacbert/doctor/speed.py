"""The speed of the real `pretrain` command in stage 2, on made-up rows."""

from pathlib import Path
from statistics import median

from base_dacbert.checkpoints.run_record import PREPARED_RECORD, RUN_RECORD, RowCounts, RunRecord
from dacbert.commands.pretrain import parse
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.data.made_up import made_up_data
from training_dacbert.pretraining.run.pretrain import pretrain

ROWS, ROW_LENGTH, INTERVALS = 4096, 128, 4
# A quarter of the paper's batch, so that a slow GPU ends in time.
ON_A_GPU, ON_A_CPU = (
    ["--recipe=paper", "--total_batch_size=1024", "--max_steps=16"],
    ["--recipe=tiny", "--max_steps=40"],
)
BARE = ["--stage=2", "--batch_ramp_share=0", "--eval_strategy=no", "--save_strategy=no", "--max_eval_samples=8"]


def measure_speed(folder: Path, args: PretrainingArguments, device_flags: list[str]) -> str:
    flags = [*(ON_A_GPU if args.device.type == "cuda" else ON_A_CPU), *BARE, *device_flags]
    flags += [
        f"--torch_compile={args.torch_compile}",
        f"--logging_steps={1 / INTERVALS}",
        f"--output_dir={folder / 'timed'}",
    ]
    data = made_up_data(parse(flags).data.vocab_size, ROW_LENGTH, RowCounts(train=ROWS, validation=ROWS), held=ROWS)
    assert data.parsed is not None
    data.parsed.save_to_disk(folder / "rows")
    data.tokenizer.save_pretrained(folder / "rows")
    data.record.write(folder / "rows" / PREPARED_RECORD)

    pretrain(parse([*flags, f"--prepared_dir={folder / 'rows'}"]))
    record = RunRecord.read(folder / "timed" / RUN_RECORD)
    _, *logs = (entry for entry in record.last_stage.history if "tokens_per_second" in entry)  # the first warms up
    rate, share = (median(entry[name] for entry in logs) for name in ("tokens_per_second", "share_of_peak"))
    shape = f"{record.recipe}'s shape, with {record.last_stage.micro_batch} rows at once"
    return f"{rate:,.0f} tokens/s, {share:.2f} of peak, at {shape}"
