"""From a text's states to its vector. A sentence-transformers model says how in the files beside its weights."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import BaseModel, TypeAdapter
from safetensors.torch import load_file
from torch import Tensor, nn

from base_dacbert.checkpoints.finding import file_of
from base_dacbert.checkpoints.loading import loading_model


def _mean(states: Tensor, weights: Tensor, power: float = 1.0) -> Tensor:
    weights = weights[:, None].to(states.dtype)  # (batch, 1, tokens)
    return (weights @ states)[:, 0] / weights.sum(dim=-1).clamp(min=1) ** power


# They take the states and the attention mask, with padding on the right. The order is that in which they are joined.
MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask[..., None] == 0, -torch.inf).amax(dim=1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask, power=0.5),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(dim=1)),
    "lasttoken": lambda states, mask: states[torch.arange(len(states)), mask.sum(dim=1) - 1],
}
_OLDER_NAMES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "weightedmean": "weightedmean_tokens"}


class _Module(BaseModel):
    type: str
    path: str


class _TransformerSettings(BaseModel):
    max_seq_length: int | None = None
    do_lower_case: bool = False


class _ModelSettings(BaseModel):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: int | None = None


class _PoolingSettings(BaseModel, extra="allow"):
    pooling_mode: str | list[str] | None = None
    include_prompt: bool = True

    @property
    def modes(self) -> list[str]:
        if self.pooling_mode:
            return [self.pooling_mode] if isinstance(self.pooling_mode, str) else self.pooling_mode
        chosen = [mode for mode in MODES if getattr(self, f"pooling_mode_{_OLDER_NAMES.get(mode, mode)}", False)]
        return chosen or ["mean"]


class _DenseSettings(BaseModel):
    in_features: int
    out_features: int
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"
    use_residual: bool = False


@dataclass
class Pooling:
    """The defaults are for an encoder that says nothing of its pooling."""

    modes: list[str] = field(default_factory=lambda: ["mean"])
    layers: nn.Sequential = field(default_factory=nn.Sequential)
    normalizes: bool = False
    width: int | None = None  # to which the finished vector is cut
    is_cut_first: bool = False  # so that a normalised vector keeps its length of 1
    max_length: int | None = None
    is_lower_case: bool = False
    prompt: str = ""
    pools_prompt: bool = True

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        vectors = self.layers(torch.cat([MODES[mode](states, mask) for mode in self.modes], dim=-1))
        if self.is_cut_first:
            vectors = vectors[:, : self.width]
        return (nn.functional.normalize(vectors, dim=-1) if self.normalizes else vectors)[:, : self.width]

    def __str__(self) -> str:
        return f"{' and '.join(self.modes)} pooling" + (", normalised" if self.normalizes else "")


def read_pooling(name: str) -> Pooling:
    pooling = Pooling()
    with loading_model(name):
        if not file_of(name, "modules.json", is_vital=True):
            return pooling
        for module in _read(name, "modules.json", list[_Module]):
            _add_module(pooling, name, module)
        transformer = _read(name, "sentence_bert_config.json", _TransformerSettings)
        model = _read(name, "config_sentence_transformers.json", _ModelSettings)
    pooling.max_length, pooling.is_lower_case = transformer.max_seq_length, transformer.do_lower_case
    pooling.prompt, pooling.width = model.prompts.get(model.default_prompt_name) or "", model.truncate_dim
    return pooling


def _add_module(pooling: Pooling, name: str, module: _Module) -> None:
    kind = module.type.rpartition(".")[2]
    if kind == "Pooling":
        settings = _read(name, f"{module.path}/config.json", _PoolingSettings, is_required=True)
        pooling.modes, pooling.pools_prompt = settings.modes, settings.include_prompt
        if unknown := set(pooling.modes) - MODES.keys():
            raise ValueError(f"its pooling mode {min(unknown)} is unknown")
    elif kind == "Dense" and not pooling.normalizes:
        pooling.layers.extend(_dense(name, module.path))
    elif kind == "Normalize":
        pooling.normalizes = True
    elif kind not in ("Transformer", "Dropout"):
        raise ValueError(f"its module {module.type} needs the package sentence-transformers itself")


def _dense(name: str, folder: str) -> list[nn.Module]:
    settings = _read(name, f"{folder}/config.json", _DenseSettings, is_required=True)
    activation = getattr(nn, settings.activation_function.rpartition(".")[2], None)
    if settings.use_residual or not (activation and settings.activation_function.startswith("torch.")):
        raise ValueError(f"its layer {folder} needs the package sentence-transformers itself")
    if not (weights := file_of(name, f"{folder}/model.safetensors")):
        raise ValueError(f"its layer {folder} has no weights in safetensors")
    linear = nn.Linear(settings.in_features, settings.out_features, settings.bias)
    linear.load_state_dict({key.removeprefix("linear."): value for key, value in load_file(weights).items()})
    return [linear, activation()]


def _read(name: str, filename: str, shape: Any, is_required: bool = False) -> Any:
    if not (path := file_of(name, filename)) and is_required:
        raise ValueError(f"it lacks {filename}, which its modules.json names")
    try:
        return TypeAdapter(shape).validate_python(json.loads(path.read_bytes()) if path else {})
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {filename} is damaged") from error
