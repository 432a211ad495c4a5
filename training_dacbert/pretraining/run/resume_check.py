"""The flags of a run as its record holds them, and whether two sets of them make the same run."""

import json
import re
from dataclasses import asdict
from typing import Any

from preprocessing.arguments import DataArguments
from training_dacbert.pretraining.arguments import ModelArguments, PretrainingArguments

# With another value of any of these, the rest of a run would not continue its first part. The data has a fingerprint.
_DECISIVE_FLAGS = re.compile(
    r"architecture|hidden_size|num_.*_(layers|heads)|intermediate_size|position_embedding_type|share_embeddings|"
    r"stage.*|budget|max_steps|total_batch_size|batch_ramp_share|mlm_probability|learning_rate|weight_decay|adam_.*|"
    r"muon|max_grad_norm|seed|data_seed|max_eval_samples|model_name_or_path|chunk(?!er_sample).*"
)
_DATA_FLAGS = ("vocab_size", "max_seq_length", "validation_split_percentage", "max_words", "chunker_sample_words")


def describe_flags(model: ModelArguments, data: DataArguments, training: PretrainingArguments) -> dict[str, Any]:
    """All flags as JSON values. `to_dict` blanks out tokens."""
    return json.loads(json.dumps(asdict(model) | asdict(data) | training.to_dict(), default=str))


def difference_in_flags(stored: dict[str, Any], flags: dict[str, Any]) -> str | None:
    of_data = () if stored["prepared_dir"] or flags["prepared_dir"] else _DATA_FLAGS
    decisive = (name for name in stored if _DECISIVE_FLAGS.fullmatch(name) or name in of_data)
    changed = (name for name in decisive if stored[name] != flags.get(name))
    return next((f"--{name} {stored[name]}, not {flags.get(name)}" for name in changed), None)
