"""DACBERT for transformers. Importing this package registers it with the Auto classes."""

import transformers

from .auto_dacbert import (
    DacbertConfig,
    DacbertForChunking,
    DacbertForChunkMaskedLM,
    DacbertForMaskedLM,
    DacbertForMultipleChoice,
    DacbertForQuestionAnswering,
    DacbertForSequenceClassification,
    DacbertForTokenClassification,
    DacbertModel,
    DacbertTokenizer,
    EncoderForSemanticRoles,
)
from .layers_dacbert import DacbertLayer
from .remote_code_dacbert import AUTO_MODELS

__all__ = [
    "DacbertConfig",
    "DacbertForChunkMaskedLM",
    "DacbertForChunking",
    "DacbertForMaskedLM",
    "DacbertForMultipleChoice",
    "DacbertForQuestionAnswering",
    "DacbertForSequenceClassification",
    "DacbertForTokenClassification",
    "DacbertLayer",
    "DacbertModel",
    "DacbertTokenizer",
    "EncoderForSemanticRoles",
]

transformers.AutoConfig.register(DacbertConfig.model_type, DacbertConfig, exist_ok=True)
transformers.AutoTokenizer.register(DacbertConfig, DacbertTokenizer, exist_ok=True)
for _auto_class, _name in AUTO_MODELS.items():
    getattr(transformers, _auto_class).register(DacbertConfig, globals()[_name], exist_ok=True)
