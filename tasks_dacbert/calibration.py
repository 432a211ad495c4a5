"""A head's probabilities are fitted to the dev rows in its own weights, so that a pipeline and ONNX give them too."""

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

FEWEST_ANSWERS = 20  # to calibrate on
TEMPERATURES = np.geomspace(0.25, 8, 41)


def last_layer(model: PreTrainedModel) -> nn.Linear:
    """The one that gives the labels' logits."""
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    return [layer for layer in layers if layer.out_features == model.config.num_labels][-1]


@torch.no_grad()
def rescale(model: PreTrainedModel, factor: float = 1.0, shift: float | np.ndarray = 0.0) -> None:
    layer = last_layer(model)
    layer.weight.mul_(factor)
    if layer.bias is not None:
        layer.bias.mul_(factor).add_(torch.as_tensor(shift).to(layer.bias))


def fit_temperature(model: PreTrainedModel, logits: np.ndarray, is_right: np.ndarray) -> None:
    """Make the best label's probability say how often it is right. `logits` has a row for each answer.

    The targets are Platt's, which stop short of certainty: a few rows that are all right prove little.
    """
    if len(logits) < FEWEST_ANSWERS:
        return
    targets = np.where(is_right, 1 - 1 / (is_right.sum() + 2), 1 / ((~is_right).sum() + 2))
    gaps = logits.astype(float) - logits.max(axis=1, keepdims=True)
    confidences = np.clip([1 / np.exp(gaps / one).sum(axis=1) for one in TEMPERATURES], 1e-9, 1 - 1e-9)
    likelihoods = np.log(confidences) @ targets + np.log1p(-confidences) @ (1 - targets)
    rescale(model, 1 / TEMPERATURES[likelihoods.argmax()])
