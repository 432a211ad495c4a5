"""The names of a checkpoint's files, for one that has no list: from the first release, or from a user's own script."""

import re
from pathlib import Path

import modeling_dacbert
from modeling_dacbert.remote_code_dacbert import CODE_FILES

_CODE = sorted(path.name for path in Path(modeling_dacbert.__file__).parent.glob(CODE_FILES))
TOKENIZER_AND_CODE = "|".join([r"tokenizer(_config)?\.json", *map(re.escape, _CODE)])
MODEL_FILES = re.compile(rf"{TOKENIZER_AND_CODE}|config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
TRAINER_FILES = re.compile(
    r"training_args\.bin|trainer_state\.json|(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth|"
    r"heads\.safetensors"  # those that only training uses
)
