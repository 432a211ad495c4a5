"""DACBERT for transformers. Importing this package registers it with the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoTokenizer

from .configuration_dacbert import DacbertConfig
from .masked_lm import DacbertForChunkMaskedLM, DacbertForMaskedLM
from .modeling_dacbert import DacbertModel
from .tokenization_dacbert import DacbertTokenizer

__all__ = ["DacbertConfig", "DacbertForChunkMaskedLM", "DacbertForMaskedLM", "DacbertModel", "DacbertTokenizer"]

AutoConfig.register(DacbertConfig.model_type, DacbertConfig, exist_ok=True)
AutoTokenizer.register(DacbertConfig, DacbertTokenizer, exist_ok=True)
AutoModel.register(DacbertConfig, DacbertModel, exist_ok=True)
AutoModelForMaskedLM.register(DacbertConfig, DacbertForMaskedLM, exist_ok=True)
