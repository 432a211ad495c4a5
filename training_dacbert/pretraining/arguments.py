"""The flags of pretraining. Their defaults are the paper's settings."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

import torch
from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError
from base_dacbert.settings import flags_of, require_at_least, require_positive, require_shares
from preprocessing.arguments import DataArguments
from training_dacbert.hardware import obstacle_to_compiling
from training_dacbert.run_arguments import RunArguments

from .objectives import Objective

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
GPU_WORKERS = 4
OLDEST_FOR_FP16 = (7, 0)  # Volta, the first with tensor cores
NOT_GIVEN: Any = 0  # false, but not the False that `--fp16 false` gives


def parse_duration(text: str, flag: str = "--budget") -> float:
    """Seconds in `24h`, `1h30m`, `90s` or Slurm's `12:00:00`."""
    spelt = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", text.lower().replace(" ", "").replace("min", "m"))
    part = r"(\d+(?:\.\d+)?)([dhms])"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, spelt))
    if not re.fullmatch(f"({part})+", spelt) or not seconds:
        raise InputError(f"{flag} must be a time with its unit, such as 24h, 1h30m or 90s, not {text!r}")
    return seconds


@dataclass
class ModelArguments:
    model_name_or_path: str | None = HfArg(
        default=None, help="Start from this checkpoint: one of ours, a stage 1 result, or any pretrained encoder."
    )
    architecture: Literal["dacbert", "crammed", "modernbert"] | None = HfArg(
        default=None,
        help="dacbert by default. crammed is its baseline, with the submodels' depth added to the encoder. modernbert "
        "is transformers' own, and needs no code of ours.",
    )
    chunker: Literal["spacy", "learned"] | None = HfArg(
        default=None,
        help="Where chunks come from: the parse of the unmasked text (the paper's way and the default), or a small "
        "network inside the model that reads the masked ids.",
    )
    chunker_name_or_path: str | None = HfArg(
        default=None, help="Reuse this checkpoint's chunker. With --chunker spacy, it gives the leak-free loss."
    )
    chunk_control: Literal["random", "windows"] | None = HfArg(
        default=None, help="A control: the chunks at random places, or fixed windows of four tokens in their place."
    )
    hidden_size: int | None = HfArg(default=None, help="768 by default.")
    num_hidden_layers: int | None = HfArg(default=None, help="Of the encoder; 14 by default.")
    num_submodel_layers: int | None = HfArg(default=None, help="2 by default.")
    num_attention_heads: int | None = HfArg(default=None, help="By default, one for each 64 of --hidden_size.")
    intermediate_size: int | None = HfArg(default=None, help="By default, twice --hidden_size.")
    position_embedding_type: Literal["sinusoidal", "rotary"] | None = HfArg(default=None, help="sinusoidal by default.")
    share_embeddings: bool | None = HfArg(default=None, help="One embedding table for encoder and submodels.")
    attn_implementation: Literal["sdpa", "eager", "flash_attention_2"] | None = HfArg(
        default=None, help="By default sdpa, or eager where that is quicker. flash_attention_2 needs a GPU."
    )


@dataclass
class PretrainingArguments(RunArguments):
    HONOURED: ClassVar[str] = RunArguments.HONOURED + (
        r"|data_seed|(eval|save)_(strategy|steps)|eval_on_start|save_total_limit|resume_from_checkpoint|hub_strategy"
    )
    INSTEAD_OF: ClassVar[dict[str, str]] = {
        "gradient_accumulation_steps": "set --total_batch_size, and the accumulation follows",
        "num_train_epochs": "set --budget or --max_steps",
        "lr_scheduler_type": "the schedule is the paper's triangle, with its peak at --learning_rate",
        "warmup_steps": "the schedule is the paper's triangle, which rises for the first three quarters of the run",
    }

    prepared_dir: str | None = HfArg(
        default=None, help="Train on this result of `dacbert prepare`: a folder, or a Hub name."
    )
    dry_run: bool = HfArg(default=False, help="Print the plan, with its time, disk and memory, and write nothing.")
    stage: Literal["all", "0", "1", "2"] | None = HfArg(
        default=None,
        help="By default all; for Crammed BERT, or with --model_name_or_path, stage 2. 0 only distils a chunker.",
    )
    budget: str | None = HfArg(default=None, help="Wall-clock time for all stages, such as 24h or 10m.")
    max_steps: int | None = HfArg(default=None, help="Optimiser steps of the encoder's stage.")
    total_batch_size: int = HfArg(default=4096, help="Rows in a step after the ramp, over all processes.")
    batch_ramp_share: float = HfArg(default=0.5, help="Share of a stage over which the batch grows to its full size.")
    mlm_probability: float = HfArg(default=0.15, help="Share of tokens to predict. Validation always uses 0.15.")
    unmasked_share: float = HfArg(default=0.0, help="Share of rows without a [MASK], like the text of later use.")
    max_eval_samples: int = HfArg(default=2048, help="Validation rows, spread evenly over the held-out ones.")
    long_seq_length: int | None = HfArg(
        default=None, help="End the run on rows of so many tokens, joined from the prepared ones."
    )
    long_share: float = HfArg(default=0.1, help="The share of the run that has those long rows; 0 for none.")
    milestones: int = HfArg(default=0, help="Keep the weights so often, for `probe`: at half the run, a quarter, etc.")
    probe_treebank: str | None = HfArg(
        default=None, help="A treebank on which each validation of the encoder also logs the UAS, outside the budget."
    )

    token_loss: float = HfArg(default=1.0, help="The weight of predicting tokens, beside the encoder's other losses.")
    syntax_loss: float = HfArg(default=0.0, help="The weight of predicting dependency trees. Try 0.25.")
    syntax_share: float | None = HfArg(
        default=None,
        help="Where only some of the text has trees, its least share of each batch's rows. By default a half, or as "
        "much less as makes the trees last the run.",
    )
    syntax_control: bool = HfArg(default=False, help="A control: each row must predict the trees of another.")
    keep_vectors: float = HfArg(
        default=0.0, help="The weight of holding a text's vector to the original's. For a sentence encoder it is 10."
    )

    chunker_max_steps: int | None = HfArg(default=None, help="Optimiser steps of stage 0, which distils the chunker.")
    chunker_share: float = HfArg(default=0.1, help="The most that stage 0 takes of --budget, or adds to --max_steps.")
    chunker_epochs: float = HfArg(default=6.0, help="The most passes over the parsed sample.")
    chunker_batch_size: int = HfArg(default=256, help="Rows in a step of stage 0.")
    chunker_learning_rate: float = HfArg(default=6e-3, help="The peak of stage 0's triangle.")
    stage1_max_steps: int | None = HfArg(default=None, help="Optimiser steps of stage 1.")
    stage1_share: float = HfArg(default=0.1, help="The most that stage 1 takes of --budget, or adds to --max_steps.")
    stage1_max_chunks: int = HfArg(default=35_000_000, help="Chunks that each submodel sees in stage 1.")
    stage1_batch_size: int = HfArg(default=512, help="Rows in a step of stage 1. A row holds about 8 chunks of a type.")

    per_device_train_batch_size: int = HfArg(
        default=128, help="The most rows that a device takes at once. Halved until it fits the GPU and --budget."
    )
    per_device_eval_batch_size: int = HfArg(default=32, help="The same in validation.")
    learning_rate: float = HfArg(default=1e-3, help="The peak of the triangle, which starts at a quarter of it.")
    muon: bool = HfArg(default=False, help="Train the layers' matrices with Muon, and only the rest with AdamW.")
    adam_beta2: float = HfArg(default=0.98, help="AdamW's.")
    adam_epsilon: float = HfArg(default=1e-12, help="AdamW's.")
    max_grad_norm: float = HfArg(default=0.5, help="Gradients are clipped to this norm.")
    eval_strategy: Literal["steps", "no"] = HfArg(default="steps", help="Whether to validate before a stage's end too.")
    save_strategy: Literal["steps", "no"] = HfArg(default="steps", help="Whether to save resumable checkpoints.")
    logging_steps: float = HfArg(default=0.005, help="Steps between logs or, below 1, the share of a stage.")
    eval_steps: float = HfArg(default=0.05, help="Steps between validations or, below 1, the share of a stage.")
    save_steps: float = HfArg(default=0.1, help="Steps between checkpoints or, below 1, the share of a stage.")
    save_interval: str = HfArg(default="30m", help="The longest time between checkpoints.")
    save_total_limit: int = HfArg(default=2, help="Checkpoints to keep of each stage; 0 keeps all.")

    fp16: bool = HfArg(default=NOT_GIVEN, help="Mixed precision. By default on where the GPU is too old for bf16.")
    torch_compile: bool | None = HfArg(default=None, help="By default on for 30 minutes or 10,000 steps on a GPU.")
    dataloader_num_workers: int | None = HfArg(default=None, help=f"By default {GPU_WORKERS} for a GPU, and else 0.")

    # What `PretrainingTrainer` relies on.
    ignore_data_skip: bool = True  # the data has its own cursor
    ddp_find_unused_parameters: bool | None = False

    def __post_init__(self) -> None:
        if self.budget:
            parse_duration(self.budget)
        parse_duration(self.save_interval, "--save_interval")
        require_at_least(self, max_steps=1, max_eval_samples=1, total_batch_size=1, data_seed=0, save_total_limit=0)
        require_at_least(self, syntax_loss=0, keep_vectors=0, long_seq_length=1, milestones=0, chunker_max_steps=1)
        require_at_least(self, chunker_batch_size=1, stage1_max_steps=1, stage1_max_chunks=1, stage1_batch_size=1)
        require_shares(self, "mlm_probability", "chunker_share", "stage1_share")
        require_positive(self, "eval_steps", "save_steps", "chunker_epochs", "chunker_learning_rate", "token_loss")
        for name in ("batch_ramp_share", "long_share", "unmasked_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"--{name} must be from 0 to 1, not {getattr(self, name)}")
        if self.syntax_share is not None and not 0 < self.syntax_share <= 1:
            raise InputError(f"--syntax_share must be above 0 and at most 1, not {self.syntax_share}")
        if self.syntax_control and not self.syntax_loss:
            raise InputError("--syntax_control needs a --syntax_loss above 0")
        self._suit_the_device()
        super().__post_init__()

    def _suit_the_device(self) -> None:
        if self.dataloader_num_workers is None:
            self.dataloader_num_workers = GPU_WORKERS if self.has_gpu else 0
        if self.torch_compile is None:
            is_long = parse_duration(self.budget) >= 1800 if self.budget else (self.max_steps or 0) >= 10_000
            self.torch_compile = self.has_gpu and is_long and not obstacle_to_compiling("cuda")
        if self.fp16 is NOT_GIVEN:
            lacks_bf16 = self.has_gpu and not torch.cuda.is_bf16_supported(False)
            self.fp16 = lacks_bf16 and self.bf16 is None and torch.cuda.get_device_capability() >= OLDEST_FOR_FP16


@dataclass(frozen=True)
class Settings:
    """All the flags of a run."""

    model: ModelArguments
    data: DataArguments
    training: PretrainingArguments
    recipe: str | None
    given: list[str]  # the flags that the user set, beside the recipe's
    objectives: tuple[Objective, ...] = ()  # the user's own

    @property
    def needs_trees(self) -> bool:
        has_encoder = self.training.stage not in ("0", "1")
        return has_encoder and (self.training.syntax_loss > 0 or any(own.needs_trees for own in self.objectives))

    def as_json(self) -> dict[str, Any]:
        flags = {"recipe": self.recipe} | asdict(self.model) | asdict(self.data) | self.training.to_dict()  # no tokens
        return json.loads(json.dumps(flags | {"objectives": [own.name for own in self.objectives]}, default=str))

    def defaults(self) -> dict[str, Any]:
        flags = flags_of([ModelArguments, DataArguments, PretrainingArguments])
        return json.loads(json.dumps({name: flag.default for name, flag in flags.items()}, default=str))
