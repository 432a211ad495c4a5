"""The flags of pretraining. Their defaults are the paper's settings."""

import re
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import TrainingArguments
from transformers.hf_argparser import HfArg
from transformers.integrations import get_available_reporting_integrations

from model_cards.arguments import HubArguments
from preprocessing.arguments import require_at_least
from preprocessing.errors import InputError

# The `TrainingArguments` that pretraining honours. Any other is refused by name, also one that transformers adds later.
HONOURED_FLAGS = re.compile(
    r"output_dir|max_steps|learning_rate|optim|weight_decay|adam_.*|max_grad_norm|per_device_.*_batch_size|seed|"
    r"data_seed|bf16|fp16|tf32|(gradient|activation)_checkpointing(_kwargs)?|torch_compile.*|torch_empty_cache_steps|"
    r"(logging|eval|save)_(strategy|steps)|logging_first_step|eval_on_start|save_total_limit|resume_from_checkpoint|"
    r"log_level.*|disable_tqdm|report_to|run_name|project|trackio_.*|full_determinism|use_cpu|local_rank|do_train|"
    r"do_eval|ddp_(backend|timeout|bucket_cap_mb)|dataloader_(num_workers|pin_memory|prefetch_factor)|"
    r"push_to_hub|hub_(model_id|private_repo|revision|strategy|token)"
)
INSTEAD_OF = {
    "gradient_accumulation_steps": "set --total_batch_size, and the accumulation follows",
    "num_train_epochs": "set --budget or --max_steps",
    "lr_scheduler_type": "the schedule is the paper's triangle, with its peak at --learning_rate",
    "warmup_steps": "the schedule is the paper's triangle, which rises for the first three quarters of the run",
}

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def parse_duration(text: str) -> float:
    """Seconds in `24h`, `1h30m`, `90s` or Slurm's `12:00:00`."""
    spelt = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", text.lower().replace(" ", "").replace("min", "m"))
    part = r"(\d+(?:\.\d+)?)([dhms])"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, spelt))
    if not re.fullmatch(f"({part})+", spelt) or not seconds:
        raise InputError(f"--budget must be a time with its unit, such as 24h, 1h30m or 90s, not {text!r}")
    return seconds


@dataclass
class ModelArguments:
    model_name_or_path: str | None = HfArg(
        default=None, help="Start from this checkpoint's weights and tokenizer: a whole model, or a stage 1 result."
    )
    architecture: Literal["dacbert", "crammed"] | None = HfArg(
        default=None, help="dacbert by default. crammed has no submodels, and their depth added to the encoder."
    )
    hidden_size: int | None = HfArg(default=None, help="768 by default.")
    num_hidden_layers: int | None = HfArg(default=None, help="Of the encoder; 14 by default.")
    num_submodel_layers: int | None = HfArg(default=None, help="2 by default.")
    num_attention_heads: int | None = HfArg(default=None, help="By default, one for each 64 of --hidden_size.")
    intermediate_size: int | None = HfArg(default=None, help="By default, twice --hidden_size.")
    position_embedding_type: Literal["sinusoidal", "rotary"] | None = HfArg(default=None, help="sinusoidal by default.")
    share_embeddings: bool | None = HfArg(default=None, help="One embedding table for encoder and submodels.")
    attn_implementation: Literal["sdpa", "eager", "flash_attention_2"] = HfArg(
        default="sdpa", help="flash_attention_2 needs a GPU and the flash-attn extra."
    )


@dataclass
class PretrainingArguments(HubArguments, TrainingArguments):
    prepared_dir: str | None = HfArg(
        default=None, help="Train on this result of `dacbert prepare`: a folder, or a Hub name."
    )
    overwrite_output_dir: bool = HfArg(default=False, help="Delete the run that --output_dir holds.")
    stage: Literal["both", "1", "2"] | None = HfArg(
        default=None, help="By default both; for Crammed BERT, or with --model_name_or_path, stage 2."
    )
    budget: str | None = HfArg(default=None, help="Wall-clock time for both stages, such as 24h or 10m.")
    max_steps: int | None = HfArg(default=None, help="Optimiser steps of stage 2.")
    stage1_max_steps: int | None = HfArg(default=None, help="Optimiser steps of stage 1.")
    stage1_share: float = HfArg(default=0.1, help="The most that stage 1 takes of --budget, or adds to --max_steps.")
    stage1_max_chunks: int = HfArg(default=35_000_000, help="Chunks that each submodel sees in stage 1.")
    total_batch_size: int = HfArg(default=4096, help="Rows in a step of stage 2 after the ramp, over all processes.")
    stage1_batch_size: int = HfArg(default=512, help="The same for stage 1. A row holds about 8 chunks of a type.")
    batch_ramp_share: float = HfArg(default=0.5, help="Share of a stage over which the batch grows to its full size.")
    mlm_probability: float = HfArg(default=0.15, help="Share of tokens to predict. Validation always uses 0.15.")
    max_eval_samples: int = HfArg(default=2048, help="Validation rows, spread evenly over the held-out ones.")

    per_device_train_batch_size: int = HfArg(default=128, help="The most rows that a device takes at once.")
    per_device_eval_batch_size: int = HfArg(default=32, help="The same in validation.")
    learning_rate: float = HfArg(default=1e-3, help="The peak of the triangle, which starts at a quarter of it.")
    weight_decay: float = HfArg(default=0.01, help="AdamW's; not applied to norms and biases.")
    adam_beta2: float = HfArg(default=0.98, help="AdamW's.")
    adam_epsilon: float = HfArg(default=1e-12, help="AdamW's.")
    max_grad_norm: float = HfArg(default=0.5, help="Gradients are clipped to this norm.")
    optim: Literal["adamw_torch_fused", "adamw_torch"] = HfArg(default="adamw_torch_fused", help="Which AdamW.")
    bf16: bool | None = HfArg(default=None, help="Mixed precision. By default on where the GPU has it.")
    logging_strategy: Literal["steps", "no"] = HfArg(default="steps", help="Whether to log during a stage.")
    eval_strategy: Literal["steps", "no"] = HfArg(default="steps", help="Whether to validate before a stage's end too.")
    save_strategy: Literal["steps", "no"] = HfArg(default="steps", help="Whether to save resumable checkpoints.")
    logging_steps: float = HfArg(default=0.005, help="Steps between logs or, below 1, the share of a stage.")
    eval_steps: float = HfArg(default=0.05, help="Steps between validations or, below 1, the share of a stage.")
    save_steps: float = HfArg(default=0.1, help="Steps between checkpoints or, below 1, the share of a stage.")
    save_total_limit: int = HfArg(default=2, help="Checkpoints to keep of each stage; 0 keeps all.")
    disable_tqdm: bool = HfArg(default=False, help="Draw no progress bar, even on a terminal.")
    push_to_hub: bool = HfArg(default=False, help="Upload the result, once it is saved.")
    do_train: bool = HfArg(default=True, help="Always on.")
    do_eval: bool = HfArg(default=True, help="Always on.")

    # What `PretrainingTrainer` relies on.
    ignore_data_skip: bool = True  # the data has its own cursor
    logging_nan_inf_filter: bool = False  # it hides a diverged run, and waits for the device on every step
    ddp_find_unused_parameters: bool | None = False

    def __post_init__(self) -> None:
        self._check()
        if self.bf16 is None:
            has_gpu = torch.cuda.is_available() and not self.use_cpu
            self.bf16 = has_gpu and not self.fp16 and torch.cuda.is_bf16_supported(including_emulation=False)
        HubArguments.__post_init__(self)
        TrainingArguments.__post_init__(self)
        if missing := set(self.report_to) - set(get_available_reporting_integrations()):
            raise InputError(f"--report_to {' '.join(sorted(missing))}: no such logging back end is installed")

    def _check(self) -> None:
        if not self.output_dir:
            raise InputError("--output_dir is required")
        if not (self.budget or self.max_steps is not None or (self.stage == "1" and self.stage1_max_steps)):
            raise InputError("say how long to train, with --budget, --max_steps or a --recipe")
        if not (self.do_train and self.do_eval):
            raise InputError("--do_train and --do_eval cannot be turned off. See --eval_strategy")
        if self.budget:
            parse_duration(self.budget)
        counts = ("max_steps", "stage1_max_steps", "stage1_max_chunks", "total_batch_size", "stage1_batch_size")
        sizes = ("per_device_train_batch_size", "per_device_eval_batch_size", "max_eval_samples")
        require_at_least(self, **dict.fromkeys(counts + sizes, 1))
        require_at_least(self, seed=0, data_seed=0, weight_decay=0, max_grad_norm=0, dataloader_num_workers=0)
        require_at_least(self, adam_epsilon=0, save_total_limit=0, batch_ramp_share=0)
        for name in ("stage1_share", "mlm_probability", "adam_beta1", "adam_beta2"):
            if not 0 < getattr(self, name) < 1:
                raise InputError(f"--{name} must be between 0 and 1, not {getattr(self, name)}")
        for name in ("learning_rate", "logging_steps", "eval_steps", "save_steps"):
            if not 0 < getattr(self, name) < float("inf"):
                raise InputError(f"--{name} must be above 0, not {getattr(self, name)}")
        if self.batch_ramp_share > 1:
            raise InputError(f"--batch_ramp_share must be at most 1, not {self.batch_ramp_share}")
        if self.seed >= 2**32:
            raise InputError(f"--seed must be below 2**32, not {self.seed}")

    @property
    def n_gpu(self) -> int:
        """One GPU per process. More take `accelerate launch`, since `DataParallel` would split the sparse logits."""
        return min(1, super().n_gpu)
