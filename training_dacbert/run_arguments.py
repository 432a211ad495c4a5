"""What the flags of pretraining and of fine-tuning have in common."""

import copy
import re
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, Self

import torch
from transformers import TrainingArguments
from transformers.hf_argparser import HfArg
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations
from transformers.utils import is_torch_tf32_available

from base_dacbert.errors import InputError, did_you_mean, reported_as
from base_dacbert.settings import require_at_least, require_positive, require_shares
from model_cards.hub import HubArguments

from .hardware import obstacle_to_compiling

USUAL_BACK_ENDS = ("tensorboard", "wandb", "mlflow", "trackio")
PACKAGE_OF_BACK_END = {"azure_ml": "azureml-sdk", "flyte": "flytekit"}  # where it has another name


@dataclass
class RunArguments(HubArguments, TrainingArguments):
    # The `TrainingArguments` that a run honours. Any other is refused by name, also one that transformers adds later.
    HONOURED: ClassVar[str] = (
        r"output_dir|max_steps|learning_rate|optim|weight_decay|adam_.*|max_grad_norm|per_device_.*_batch_size|seed|"
        r"bf16|fp16|tf32|(gradient|activation)_checkpointing(_kwargs)?|torch_compile.*|torch_empty_cache_steps|"
        r"logging_(strategy|steps|first_step)|log_level.*|disable_tqdm|report_to|run_name|project|trackio_.*|"
        r"full_determinism|use_cpu|local_rank|do_train|do_eval|ddp_(backend|timeout|bucket_cap_mb)|"
        r"dataloader_(num_workers|pin_memory|prefetch_factor)|push_to_hub|hub_(model_id|private_repo|revision|token)"
    )
    INSTEAD_OF: ClassVar[dict[str, str]] = {}

    output_dir: str = HfArg(default="", help="The folder for the result.")
    seed: int = HfArg(default=42, help="For the new weights, and for the order of the rows.")
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")
    overwrite_output_dir: bool = HfArg(default=False, help="Delete the run that --output_dir holds.")
    weight_decay: float = HfArg(default=0.01, help="AdamW's; not applied to norms and biases.")
    optim: Literal["adamw_torch_fused", "adamw_torch"] = HfArg(default="adamw_torch_fused", help="Which AdamW.")
    bf16: bool | None = HfArg(default=None, help="Mixed precision. By default on where the GPU has it.")
    logging_strategy: Literal["steps", "no"] = HfArg(default="steps", help="Whether to log during training.")
    disable_tqdm: bool = HfArg(default=False, help="Draw no progress bar, even on a terminal.")
    push_to_hub: bool = HfArg(default=False, help="Upload the result, once it is saved.")
    do_train: bool = HfArg(default=True, help="Always on.")
    do_eval: bool = HfArg(default=True, help="Always on.")
    logging_nan_inf_filter: bool = False  # it hides a diverged run, and waits for the device on every step

    def __post_init__(self) -> None:
        if not self.output_dir:
            raise InputError("--output_dir is required")
        if not (self.do_train and self.do_eval):
            raise InputError("--do_train and --do_eval cannot be turned off")
        require_at_least(self, per_device_train_batch_size=1, per_device_eval_batch_size=1, dataloader_num_workers=0)
        require_at_least(self, weight_decay=0, max_grad_norm=0, adam_epsilon=0)
        self.check_rate_and_seed()
        require_shares(self, "adam_beta1", "adam_beta2")
        require_positive(self, "logging_steps")
        if self.dataloader_pin_memory and not torch.cuda.is_available():
            self.dataloader_pin_memory: bool = False
        is_ampere = self.has_gpu and torch.cuda.is_bf16_supported(False)
        if self.bf16 is None:
            self.bf16 = is_ampere and not self.fp16
        if self.tf32 is None and is_ampere and is_torch_tf32_available():
            self.tf32: bool = True
        if self.torch_compile_backend and self.torch_compile_backend not in torch.compiler.list_backends(()):
            raise InputError(f"--torch_compile_backend {self.torch_compile_backend}: PyTorch has no such back end")
        HubArguments.__post_init__(self)
        with reported_as("transformers refuses these flags", ValueError):
            TrainingArguments.__post_init__(self)
        if self.torch_compile_backend == "inductor" and (obstacle := obstacle_to_compiling(self.device.type)):
            raise InputError(f"--torch_compile cannot work here: {obstacle}")
        if (precision := torch.backends.cuda.matmul.fp32_precision) != "none":
            # transformers sets only PyTorch's newer switch. Autotuning reads the older ones, and fails if they differ.
            torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
            torch.backends.cudnn.allow_tf32 = precision == "tf32"
        self._check_logging_back_ends()

    def _check_logging_back_ends(self) -> None:
        for name in self.report_to:
            if name not in INTEGRATION_TO_CALLBACK:
                hint = did_you_mean(name, INTEGRATION_TO_CALLBACK) or f". Try {', '.join(USUAL_BACK_ENDS)}"
                raise InputError(f"--report_to {name}: there is no such logging back end{hint}")
            if name not in get_available_reporting_integrations():
                package = PACKAGE_OF_BACK_END.get(name, name)
                raise InputError(f"--report_to {name} needs a package that is not installed: pip install {package}")

    def check_rate_and_seed(self) -> None:
        require_positive(self, "learning_rate")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed must be at least 0 and below 2**32, not {self.seed}")

    @classmethod
    def refused_flags(cls) -> dict[str, str]:
        return {
            field.name: cls.INSTEAD_OF.get(field.name, "this command cannot honour it")
            for field in fields(TrainingArguments)
            if not re.fullmatch(cls.HONOURED, field.name)
        }

    def for_trainer(self, **changes: object) -> Self:
        """A copy with which `Trainer` neither uploads all that it saves, nor saves the token."""
        args = copy.copy(self)
        for name, value in {"push_to_hub": False, "hub_token": None, **changes}.items():
            setattr(args, name, value)
        return args

    @property
    def has_gpu(self) -> bool:
        return torch.cuda.is_available() and not self.use_cpu

    @property
    def compute_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float16 if self.fp16 else torch.float32

    @property
    def n_gpu(self) -> int:
        """One GPU per process. More take `accelerate launch`: `DataParallel` would change the batch in silence."""
        return min(1, super().n_gpu)
