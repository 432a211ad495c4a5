"""The tokenizer and the config that go beside a graph."""

import json
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, TokenizersBackend

from analysis.norms.encoder import position_limit
from base_dacbert.checkpoints.finding import finetuning_of
from modeling_dacbert import DacbertConfig, DacbertTokenizer


def token_limit(model: PreTrainedModel, tokenizer: Any) -> int | None:
    """The most tokens that the model can run on. Ours compute their positions, and have no such limit."""
    if isinstance(model.config, DacbertConfig):
        return None
    return min(tokenizer.model_max_length, position_limit(model.base_model))


def usual_limit(name: str, model: PreTrainedModel, tokenizer: Any) -> int | None:
    """A classifier reads as much of a text as in fine-tuning and in `predict`. A tagger must not lose words."""
    record = finetuning_of(name) if type(model).__name__.endswith("ForSequenceClassification") else None
    return record.flags.max_seq_length if record else token_limit(model, tokenizer)


def save_companions(model: PreTrainedModel, tokenizer: Any, limit: int | None, folder: Path) -> None:
    """`tokenizer.json` pads, and truncates at `limit`, so that `tokenizers` alone gives batches that run."""
    config = model.config.to_diff_dict() | {"architectures": [type(model).__name__]}
    needs_code = isinstance(tokenizer, DacbertTokenizer) and tokenizer.parser
    if not needs_code:
        config.pop("auto_map", None)
    if isinstance(tokenizer, DacbertTokenizer) and not needs_code:
        tokenizer = TokenizersBackend(
            tokenizer_object=tokenizer.backend_tokenizer,
            model_max_length=tokenizer.model_max_length,
            model_input_names=tokenizer.model_input_names,
            **tokenizer.special_tokens_map,
        )
    backend = tokenizer.backend_tokenizer
    backend.enable_padding(
        direction=tokenizer.padding_side, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token
    )
    if limit:
        backend.enable_truncation(limit)
    else:
        backend.no_truncation()
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n", encoding="utf-8")
