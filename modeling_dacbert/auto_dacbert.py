"""The one module that `auto_map` points to, so that remote code gets all its classes from the same copy."""

from .configuration_dacbert import DacbertConfig as DacbertConfig
from .distillation_dacbert import DacbertForChunking as DacbertForChunking
from .encoder_dacbert import DacbertModel as DacbertModel
from .heads_dacbert import DacbertForMultipleChoice as DacbertForMultipleChoice
from .heads_dacbert import DacbertForQuestionAnswering as DacbertForQuestionAnswering
from .heads_dacbert import DacbertForSequenceClassification as DacbertForSequenceClassification
from .heads_dacbert import DacbertForTokenClassification as DacbertForTokenClassification
from .masked_lm_dacbert import DacbertForChunkMaskedLM as DacbertForChunkMaskedLM
from .masked_lm_dacbert import DacbertForMaskedLM as DacbertForMaskedLM
from .roles_dacbert import EncoderForSemanticRoles as EncoderForSemanticRoles
from .tokenization_dacbert import DacbertTokenizer as DacbertTokenizer
