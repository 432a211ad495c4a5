# FORWARDER
from .contents import MODEL_FILES as MODEL_FILES
from .contents import TOKENIZER_AND_CODE as TOKENIZER_AND_CODE
from .contents import TRAINER_FILES as TRAINER_FILES
