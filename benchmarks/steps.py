"""A bare training step: what `PretrainingTrainer` does for a batch, with no loading, masking, logging or saving."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import yaml
from accelerate.utils import recursively_apply
from transformers import ModernBertConfig, ModernBertForMaskedLM, PreTrainedModel

from modeling_dacbert import DacbertConfig, DacbertForMaskedLM
from training_dacbert.hardware.cpu_products import has_slow_products, use_convolutions
from training_dacbert.hardware.throughput import operations
from training_dacbert.pretraining.data.model_inputs import Inputs, masked_lm_inputs, send, to_device
from training_dacbert.recipes import read_recipe

from .rows import Rows

SHAPE_FLAGS = ("hidden_size", "num_hidden_layers", "num_submodel_layers", "vocab_size", "position_embedding_type")
CHUNKER = {"hidden_size": 128, "dilations": [1, 1, 2, 4, 8, 1], "boundary_token_ids": [2, 3, 0]}
BATCHES = 16  # that a step cycles through


def config_of(shape: str, is_crammed: bool = False, **settings: Any) -> DacbertConfig:
    """A shape is a recipe's name, such as `paper`, or that with another width, such as `paper, 256 wide`."""
    recipe, _, other_width = shape.partition(", ")
    sizes = {name: yaml.safe_load(values[0]) for name, values in read_recipe(recipe).items() if name in SHAPE_FLAGS}
    if other_width:
        sizes["hidden_size"] = int(other_width.removesuffix(" wide"))
    width = sizes.get("hidden_size", DacbertConfig.hidden_size)
    config = DacbertConfig(num_attention_heads=width // 64, intermediate_size=2 * width, **sizes | settings)
    if is_crammed:
        config.num_hidden_layers, config.agreement_types = config.num_hidden_layers + config.num_submodel_layers, []
    return config


def modernbert_like(ours: DacbertConfig) -> ModernBertForMaskedLM:
    sizes = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    tokens = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    shape = {name: getattr(ours, name) for name in sizes}
    return ModernBertForMaskedLM(
        ModernBertConfig(**shape, **tokens, sparse_prediction=True, attn_implementation="sdpa")
    )


class Step:
    def __init__(self, model: PreTrainedModel, batches: list[Inputs], dtype: torch.dtype = torch.float32) -> None:
        self.model, self.batches, self.dtype = model.train(), batches, dtype
        self.next_batch = itertools.cycle(batches).__next__
        self.forward: Callable[..., Any] = model
        self.optimiser: torch.optim.Optimizer = torch.optim.AdamW(
            model.parameters(), 1e-4, (0.9, 0.98), eps=1e-12, fused=True
        )

    @classmethod
    def ours(cls, config: DacbertConfig, rows: Rows, size: int, device: str = "cpu", **options: Any) -> "Step":
        with torch.device(device):
            model = DacbertForMaskedLM(config)
        if device == "cpu" and has_slow_products():
            use_convolutions(model)
        batches = [masked_lm_inputs(rows.batch(size, config.vocab_size), config) for _ in range(BATCHES)]
        return cls(model, batches, **options)

    @property
    def operations(self) -> float:
        """Of a micro-batch, on average."""
        return sum(operations(self.model.config, batch) for batch in self.batches) / len(self.batches)

    def on_device(self, inputs: Inputs) -> Inputs:
        return to_device(inputs, self.model.device)

    def forward_and_backward(self, inputs: Inputs | None = None) -> None:
        with torch.autocast(self.model.device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.forward(**self.on_device(inputs or self.next_batch())).loss
        loss.backward()

    def update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimiser.step()
        self.clear_gradients()

    def clear_gradients(self) -> None:
        self.model.zero_grad()

    def __call__(self, micro_batches: int = 1) -> None:
        for _ in range(micro_batches):
            self.forward_and_backward()
        self.update()


class FixedShapeStep(Step):
    """For CUDA graphs. Gradients keep buffers of their own, since each replay overwrites the outputs of the last."""

    def __init__(self, model: PreTrainedModel, batches: list[Inputs], dtype: torch.dtype = torch.float32) -> None:
        super().__init__(model, batches, dtype)
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)

    def on_device(self, inputs: Inputs) -> Inputs:
        return recursively_apply(send, inputs, self.model.device)  # with no length marked as varying

    def forward_and_backward(self, inputs: Inputs | None = None) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        super().forward_and_backward(inputs)

    def clear_gradients(self) -> None:
        self.model.zero_grad(set_to_none=False)
