"""Muon for the transformer layers' matrices, and AdamW for the tables, norms and heads, as one optimiser."""

from typing import Any

from torch import nn
from torch.optim import Muon, Optimizer

from modeling_dacbert.layers_dacbert import DacbertLayer


class MuonAndAdamW(Optimizer):
    """Takes the matrices over from `adamw`. Their updates are scaled to AdamW's size, so one rate serves both."""

    def __init__(self, model: nn.Module, adamw: Optimizer, learning_rate: float, weight_decay: float) -> None:
        layers = (module for module in model.modules() if isinstance(module, DacbertLayer))
        matrices = dict.fromkeys(weight for layer in layers for weight in layer.parameters() if weight.ndim == 2)
        for group in adamw.param_groups:
            group["params"] = [weight for weight in group["params"] if weight not in matrices]
        self.muon = Muon(list(matrices), learning_rate, weight_decay, adjust_lr_fn="match_rms_adamw")
        self.adamw = adamw
        super().__init__([*self.muon.param_groups, *adamw.param_groups], {})

    def step(self, closure: Any = None) -> Any:
        # Loading a checkpoint replaces the groups and the state, so the two parts are handed them each time.
        for part, groups in ((self.muon, self.param_groups[:1]), (self.adamw, self.param_groups[1:])):
            part.param_groups, part.state = groups, self.state
            part.step()
