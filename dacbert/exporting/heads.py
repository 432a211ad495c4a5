"""What each kind of head takes and gives, as ONNX needs to be told."""

from dataclasses import dataclass
from typing import Any

import transformers
from transformers import PreTrainedConfig

from modeling_dacbert import EncoderForSemanticRoles


@dataclass(frozen=True)
class Head:
    name: str
    loader: Any
    outputs: dict[str, tuple[str, ...]]  # each with the names of its axes that vary
    token_axes: tuple[str, ...] = ("batch", "tokens")  # those of the tokenizer's outputs

    def axes_of(self, input_name: str) -> tuple[str, ...]:
        return _AXES_FOR_ROLES.get(input_name, self.token_axes)


_AXES_FOR_ROLES = {"word_starts": ("batch", "words"), "pairs": ("batch", "word_pairs")}
_PER_TOKEN = ("batch", "tokens")

ENCODER = Head("encoder", transformers.AutoModel, {"last_hidden_state": _PER_TOKEN})
ROLES = Head("semantic roles", EncoderForSemanticRoles, {"logits": ("batch", "word_pairs")})
CHOICES = Head(
    "multiple choice",
    transformers.AutoModelForMultipleChoice,
    {"logits": ("batch", "choices")},
    token_axes=("batch", "choices", "tokens"),
)
_BY_SUFFIX = {
    "ForMaskedLM": Head("masked tokens", transformers.AutoModelForMaskedLM, {"logits": _PER_TOKEN}),
    "ForSequenceClassification": Head(
        "text classification", transformers.AutoModelForSequenceClassification, {"logits": ("batch",)}
    ),
    "ForTokenClassification": Head(
        "token classification", transformers.AutoModelForTokenClassification, {"logits": _PER_TOKEN}
    ),
    "ForQuestionAnswering": Head(
        "question answering",
        transformers.AutoModelForQuestionAnswering,
        {"start_logits": _PER_TOKEN, "end_logits": _PER_TOKEN},
    ),
    "ForMultipleChoice": CHOICES,
    "ForSemanticRoles": ROLES,
}


def head_of(config: PreTrainedConfig) -> Head:
    """The one that the checkpoint was saved with."""
    architecture = (config.architectures or [""])[0]
    return next((head for suffix, head in _BY_SUFFIX.items() if architecture.endswith(suffix)), ENCODER)
