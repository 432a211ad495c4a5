"""A bare training step: what `PretrainingTrainer` does for a batch, with no loading, masking, logging or saving."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from transformers import PreTrainedModel

from modeling_dacbert import DacbertConfig, DacbertForMaskedLM
from training_dacbert.hardware.cpu_products import has_slow_products, use_convolutions
from training_dacbert.hardware.throughput import operations
from training_dacbert.pretraining.data.model_inputs import Inputs, masked_lm_inputs, to_device

from .rows import Rows

SHAPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "paper, 256 wide": {"hidden_size": 256},
    "small": {"hidden_size": 256, "num_hidden_layers": 6, "vocab_size": 16384, "position_embedding_type": "rotary"},
    "tiny": {"hidden_size": 128, "num_hidden_layers": 3, "num_submodel_layers": 1, "vocab_size": 8192}
    | {"position_embedding_type": "rotary"},
}


def config_of(shape: str, is_crammed: bool = False, **settings: Any) -> DacbertConfig:
    width = SHAPES[shape].get("hidden_size", DacbertConfig.hidden_size)
    config = DacbertConfig(num_attention_heads=width // 64, intermediate_size=2 * width, **SHAPES[shape] | settings)
    if is_crammed:
        config.num_hidden_layers, config.agreement_types = config.num_hidden_layers + config.num_submodel_layers, []
    return config


class Step:
    def __init__(
        self, model: PreTrainedModel, batches: list[Inputs], dtype: torch.dtype = torch.float32, compile: bool = False
    ) -> None:
        self.model, self.batches, self.dtype = model.train(), batches, dtype
        self.next_batch = itertools.cycle(batches).__next__
        self.forward: Callable[..., Any] = torch.compile(model, fullgraph=True) if compile else model
        self.optimiser = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), eps=1e-12, fused=True)

    @classmethod
    def ours(cls, config: DacbertConfig, rows: Rows, size: int, device: str = "cpu", **options: Any) -> "Step":
        with torch.device(device):
            model = DacbertForMaskedLM(config)
        if device == "cpu" and has_slow_products():
            use_convolutions(model)
        batches = [masked_lm_inputs(rows.batch(size, config.vocab_size), config) for _ in range(16)]
        return cls(model, batches, **options)

    @property
    def operations(self) -> float:
        """Of a micro-batch, on average."""
        return sum(operations(self.model.config, batch) for batch in self.batches) / len(self.batches)

    def forward_and_backward(self, inputs: Inputs | None = None) -> None:
        device = self.model.device
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.forward(**to_device(inputs or self.next_batch(), device)).loss
        loss.backward()

    def update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimiser.step()
        self.model.zero_grad()

    def __call__(self, micro_batches: int = 1) -> None:
        for _ in range(micro_batches):
            self.forward_and_backward()
        self.update()
