"""From a text's states to its vector. A sentence encoder says how in the files beside its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from pydantic import BaseModel, TypeAdapter, ValidationError
from torch import Tensor, nn

from .checkpoints.finding import file_of, from_files, unusable
from .errors import InputError

MODULES_FILE = "modules.json"  # marks a sentence encoder
SETTINGS_FILE = "sentence_bert_config.json"


class Module(BaseModel):
    type: str
    path: str


class SentenceSettings(BaseModel):
    max_seq_length: int | None = None
    do_lower_case: bool = False
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: int | None = None


def modules_of(name: str) -> list[Module]:
    """None, unless it is a sentence encoder."""
    return _read(name, MODULES_FILE, list[Module], is_vital=True) or []


def sentence_settings(name: str) -> SentenceSettings:
    files = (SETTINGS_FILE, "config_sentence_transformers.json") if modules_of(name) else ()
    parts = filter(None, (_read(name, filename, SentenceSettings) for filename in files))
    return SentenceSettings(**{key: value for part in parts for key, value in part if key in part.model_fields_set})


def sentence_files(name: str, further: Sequence[str] = ()) -> dict[Path, Path]:
    """Those that make a model a sentence encoder, if it is one, by their path in it. `further` are more patterns."""
    if not (modules := modules_of(name)):
        return {}
    patterns = [*further, MODULES_FILE, "config_sentence_transformers.json", "sentence_*_config.json"]
    patterns += [f"{module.path}/*" for module in modules if module.path]
    root = Path(name if Path(name).is_dir() else from_files(name, snapshot_download, allow_patterns=patterns))
    return {path.relative_to(root): path for pattern in patterns for path in root.glob(pattern) if path.is_file()}


def _read(name: str, filename: str, shape: Any, is_vital: bool = False) -> Any:
    try:
        return (path := file_of(name, filename, is_vital)) and TypeAdapter(shape).validate_json(path.read_bytes())
    except ValidationError as error:
        raise unusable(name, f"its {filename} is damaged") from error


class Pooling(nn.Module):
    """sentence-transformers' own layers, called with the states and the attention mask."""

    def __init__(self, name: str, width: int, mode: str | None, normalize: bool | None, prompt: str | None) -> None:
        from sentence_transformers.sentence_transformer import modules as library  # takes seconds

        super().__init__()
        self.settings = sentence_settings(name)
        self.pool, self.layers, self.normalizes = library.Pooling(width, mode or "mean"), nn.Sequential(), False
        for module in modules_of(name):
            kind = module.type.rpartition(".")[2]
            if kind == "Pooling":
                self.pool = from_files(name, library.Pooling.load, subfolder=module.path)
            elif kind == "Dense" and not self.normalizes and _has_torch_activation(name, module):
                self.layers.append(from_files(name, library.Dense.load, subfolder=module.path))
            elif kind == "Normalize":
                self.normalizes = True
            elif kind not in ("Transformer", "Dropout"):
                raise unusable(name, f"its module {module.type} needs the package sentence-transformers itself")
        if mode and self.layers and not isinstance(self.pool.pooling_mode, str):
            raise InputError(f"--pooling does not fit this model, whose dense layer takes {self}")
        self.pool.pooling_mode = mode or self.pool.pooling_mode
        self.is_cut_first = bool(normalize)  # so that a vector that was asked for with length 1 keeps it
        self.normalizes = self.normalizes if normalize is None else normalize
        own_prompt = self.settings.prompts.get(self.settings.default_prompt_name or "")
        self.prompt = (own_prompt or "") if prompt is None else prompt
        if self.prompt and not self.pool.include_prompt:
            raise unusable(name, "it leaves its prompt out of the pooling, which needs sentence-transformers itself")

    def text(self, text: str) -> str:
        """What the tokenizer is to read."""
        return (self.prompt + text).lower() if self.settings.do_lower_case else self.prompt + text

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        vectors = self.layers(self.pool({"token_embeddings": states, "attention_mask": mask}))["sentence_embedding"]
        kept = slice(self.settings.truncate_dim)
        if self.normalizes:
            vectors = nn.functional.normalize(vectors[:, kept] if self.is_cut_first else vectors, dim=-1)
        return vectors[:, kept]

    def __str__(self) -> str:
        modes = self.pool.pooling_mode
        return f"{modes if isinstance(modes, str) else ' and '.join(modes)} pooling" + ", normalised" * self.normalizes


def _has_torch_activation(name: str, module: Module) -> bool:
    """The library would put tanh in the place of any other."""
    config = _read(name, f"{module.path}/config.json", dict[str, Any]) or {}
    return str(config.get("activation_function", "torch.")).startswith("torch.")
