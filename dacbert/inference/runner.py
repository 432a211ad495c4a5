"""A model with its tokenizer, run over rows in batches of like length."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

from analysis.batching import sorted_batches
from analysis.norms.encoder import position_limit
from analysis.processes import own_device, refuse_launcher
from base_dacbert.checkpoints.loading import load_noting_new, loading_model
from base_dacbert.cpu_products import has_slow_products, use_convolutions
from base_dacbert.errors import InputError, reported_as
from base_dacbert.long_texts import without_excess
from modeling_dacbert import DacbertConfig, DacbertTokenizer
from modeling_dacbert.parsing_dacbert import load_parser

from .arguments import InferenceArguments

Inputs = dict[str, Any]  # of one row, unpadded
Advance = Callable[[float], None]  # is told which share of the rows has just been done


def open_config(name: str, args: InferenceArguments) -> Any:
    refuse_launcher()
    with loading_model(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=args.trust_remote_code)
    if isinstance(config, DacbertConfig) and config.stage < 2:
        part = "the submodels of stage 1" if config.stage else "a chunker"
        raise InputError(f"{name} holds only {part}, and no encoder")
    return config


class Runner:
    """
    Args:
        kind: The class whose `from_pretrained` opens the model.
        usual_length: The model's own limit on a row's tokens, if something beside its tokenizer states one.
    """

    def __init__(self, name: str, kind: Any, args: InferenceArguments, usual_length: int | None) -> None:
        self.name, self.args, self.device, self.truncated = name, args, own_device(args.use_cpu), 0
        options = {"trust_remote_code": args.trust_remote_code}
        with loading_model(name):
            self.tokenizer = AutoTokenizer.from_pretrained(name, **options)
            if len(self.tokenizer) <= len(self.tokenizer.all_special_ids) or self.tokenizer.pad_token is None:
                raise ValueError("it has no tokenizer, or one without a padding token")
            model, new = load_noting_new(kind, name, dtype=torch.float32, **options)
            if new and model.base_model is not model:
                raise ValueError(f"it lacks {len(new)} of the head's weights, such as {min(new)}")
        if isinstance(self.tokenizer, DacbertTokenizer) and self.tokenizer.parser:
            self.tokenizer.parser = args.parser or self.tokenizer.parser
            load_parser(self.tokenizer.parser)
        if self.device.type == "cpu" and has_slow_products() and not args.bf16:
            use_convolutions(model)
        self.model = model.to(self.device).eval()
        self.max_length = self._length_limit(usual_length)

    def _length_limit(self, usual: int | None) -> int:
        given = self.args.max_seq_length
        if isinstance(self.model.config, DacbertConfig):  # its positions are computed, so any length runs
            return given or usual or min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings)
        most = position_limit(self.model.base_model)
        if given and given > most:
            raise InputError(f"--max_seq_length {given} is more than the {most} of {self.name}")
        return given or min(usual or self.tokenizer.model_max_length, most)

    def tokenize(self, texts: Sequence[tuple[str, ...]], **options: Any) -> list[Inputs]:
        """A row for each text or pair, unless the tokenizer's `options` ask for what overflows."""
        if not options.get("return_overflowing_tokens"):
            texts = [without_excess(self.tokenizer, of_row, self.max_length) for of_row in texts]
        columns = map(list, zip(*texts, strict=True))
        options |= {"return_attention_mask": True, "verbose": False}
        encoded = self.tokenizer(*columns, truncation=True, max_length=self.max_length, **options)
        rows = [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]
        if not options.get("return_overflowing_tokens"):
            full = [place for place, row in enumerate(rows) if len(row["input_ids"]) == self.max_length]
            # A tokenizer in Python does not say what it has cut off, so every full row counts.
            self.truncated += sum(1 for place in full if not encoded.is_fast or encoded.encodings[place].overflowing)
        return rows

    @torch.inference_mode()
    def run(self, rows: Sequence[Inputs], reduce: Callable[[Tensor, Tensor], Tensor], advance: Advance) -> list[Any]:
        """An array for each row, in their order. `reduce` takes a batch's logits or states, and its attention mask."""
        results: list[Any] = [None] * len(rows)
        widths = {place: max(1, len(row["input_ids"])) for place, row in enumerate(rows)}
        for places in sorted_batches(widths, self.device, self.args.batch_size):
            hint = ". Give a smaller --batch_size or --max_seq_length"
            with reported_as("the device's memory is full", torch.OutOfMemoryError, hint=hint):
                batch = self._padded([rows[place] for place in places])
                with torch.autocast(self.device.type, torch.bfloat16, enabled=self.args.bf16):
                    outputs = self.model(**batch, return_dict=True)[0]
                reduced = reduce(outputs.float(), batch["attention_mask"]).cpu().numpy()
            if not np.isfinite(reduced).all():
                raise InputError(f"{self.name} gives outputs that are not finite. Its training may have diverged")
            for place, result in zip(places, reduced.copy(), strict=True):  # a view would keep the batch's states
                results[place] = result
            advance(len(places) / len(rows))
        return results

    def _padded(self, rows: list[Inputs]) -> dict[str, Tensor]:
        """On the right, where tokens keep their places. `tokenizer.pad` is slower, and knows no inputs for roles."""
        batch = {}
        for name in rows[0]:
            longest = max((row[name] for row in rows), key=len)
            shape = (len(rows), max(1, len(longest)), *np.shape(longest[:1])[1:])
            values = np.full(shape, self.tokenizer.pad_token_id if name == "input_ids" else 0, np.int64)
            for padded, row in zip(values, rows, strict=True):
                padded[: len(row[name])] = row[name]
            batch[name] = torch.from_numpy(values).to(self.device)
        return batch
