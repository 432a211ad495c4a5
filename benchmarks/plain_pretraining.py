"""What a user would write in place of `dacbert pretrain`: a stock ModernBERT under a plain `Trainer`, with AdamW.

    python -m benchmarks.plain_pretraining CONFIG.json ROWS --output_dir out [flags of TrainingArguments]

It imports nothing of ours. It reads rows that `dacbert prepare` made, and takes its sizes from a config. Its attention
pattern and its masking are transformers' defaults, but it decodes only the masked tokens, which is quicker.
"""

import json
from pathlib import Path

from datasets import load_from_disk
from transformers import (
    DataCollatorForLanguageModeling,
    HfArgumentParser,
    ModernBertConfig,
    ModernBertForMaskedLM,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
    set_seed,
)

SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


def main() -> None:
    parser = HfArgumentParser(TrainingArguments, description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("rows", type=Path)
    parser.set_defaults(warmup_steps=0.1, weight_decay=0.01, adam_beta2=0.98, save_strategy="no", disable_tqdm=True)
    args, given = parser.parse_args_into_dataclasses()

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(given.rows / "tokenizer.json"), **TOKENS)
    first, last = tokenizer.cls_token_id, tokenizer.sep_token_id
    ids = {"cls_token_id": first, "bos_token_id": first, "sep_token_id": last, "eos_token_id": last}
    sizes = {name: size for name, size in json.loads(given.config.read_text()).items() if name in SIZES}
    config = ModernBertConfig(
        **sizes, **ids, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, sparse_prediction=True
    )
    set_seed(args.seed)
    rows = load_from_disk(str(given.rows))["train"].select_columns("input_ids").with_format(None)
    trainer = Trainer(ModernBertForMaskedLM(config), args, DataCollatorForLanguageModeling(tokenizer), rows)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
