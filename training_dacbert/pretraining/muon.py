"""Muon for the transformer layers' matrices, and AdamW for the tables, norms and heads, as one optimiser."""

from contextlib import nullcontext
from typing import Any

from torch import Tensor, nn
from torch.optim import Muon, Optimizer
from torch.overrides import TorchFunctionMode
from transformers.modeling_layers import GradientCheckpointingLayer

from base_dacbert.errors import InputError


class MuonAndAdamW(Optimizer):
    """Takes the matrices over from `adamw`. Their updates are scaled to AdamW's size, so one rate serves both."""

    def __init__(self, model: nn.Module, adamw: Optimizer, rate: float, weight_decay: float, bf16: bool) -> None:
        layers = (module for module in model.modules() if isinstance(module, GradientCheckpointingLayer))
        matrices = dict.fromkeys(weight for layer in layers for weight in layer.parameters() if weight.ndim == 2)
        if not matrices:
            raise InputError("leave out --muon: transformers does not mark this model's layers, as it does BERT's")
        for group in adamw.param_groups:
            group["params"] = [weight for weight in group["params"] if weight not in matrices]
        self.muon = Muon(list(matrices), rate, weight_decay, adjust_lr_fn="match_rms_adamw")
        self.adamw, self.precision = adamw, nullcontext if bf16 else _StayInFloat32
        super().__init__([*self.muon.param_groups, *adamw.param_groups], {})

    def step(self, closure: Any = None) -> Any:
        # Loading a checkpoint replaces the groups and the state, so the two parts are handed them each time.
        self.muon.param_groups, self.adamw.param_groups = self.param_groups[:1], self.param_groups[1:]
        self.muon.state = self.adamw.state = self.state
        with self.precision():
            self.muon.step()
        self.adamw.step()


class _StayInFloat32(TorchFunctionMode):
    """`Muon` always orthogonalises in bf16, which on a CPU without it takes several times as long as the model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **kwargs or {})
