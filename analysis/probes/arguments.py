"""The flags of `dacbert probe`, beside the options that it shares with `norms`."""

from dataclasses import dataclass

from transformers.hf_argparser import HfArg

from base_dacbert.flags.checks import require_at_least

from .splits import MIN_TRAIN


@dataclass
class ProbeArguments:
    output_dir: str = HfArg(help="For probes.csv and the report.")
    model_name_or_path: list[str] = HfArg(
        default_factory=list,
        metadata={"required": True},
        help="Encoders: folders or Hub names. A run's folder stands for all its checkpoints.",
    )
    treebank: list[str] = HfArg(
        default_factory=list,
        metadata={"required": True},
        help="CoNLL-U files, folders of them, or names such as UD_English-EWT.",
    )
    max_train_samples: int = HfArg(default=4000, help="Sentences to fit on, at most.")
    max_eval_samples: int = HfArg(default=3000, help="Sentences to score on, at most.")
    last_only: bool = HfArg(default=False, help="Of a run's checkpoints, take only the last.")
    no_control: bool = HfArg(default=False, help="Skip the untrained copies.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")

    def __post_init__(self) -> None:
        require_at_least(self, max_train_samples=MIN_TRAIN, max_eval_samples=1)
