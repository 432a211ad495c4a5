"""The files that lie beside a stock encoder's weights, and go into the result as they are."""

import json
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer
from transformers.utils import cached_file

from base_dacbert.checkpoints.finding import file_of
from base_dacbert.checkpoints.loading import loading_model

MODULES_FILE = "modules.json"  # marks a sentence-transformers model
_OF_ANY_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_OF_SENTENCE_TRANSFORMERS = (MODULES_FILE, "config_sentence_transformers.json", "sentence_*_config.json")


def companion_files(name: str) -> list[tuple[Path, Path]]:
    """The tokenizer's and sentence-transformers' files, each with its name within the checkpoint."""
    with loading_model(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        patterns = [*_OF_ANY_TOKENIZER, *tokenizer.vocab_files_names.values()]
        root, is_local = Path(str(cached_file(name, "config.json"))).parent, Path(name).is_dir()
        if file_of(name, MODULES_FILE, is_vital=True):
            patterns += [*_OF_SENTENCE_TRANSFORMERS, *(f"{folder}/*" for folder in _module_folders(root))]
            root = root if is_local else Path(snapshot_download(name, allow_patterns=patterns))
    return [(path, path.relative_to(root)) for pattern in patterns for path in root.glob(pattern) if path.is_file()]


def _module_folders(root: Path) -> list[str]:
    try:
        folders = [Path(module["path"]) for module in json.loads((root / MODULES_FILE).read_text(encoding="utf-8"))]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"its {MODULES_FILE} is damaged") from error
    if any(folder.is_absolute() or ".." in folder.parts for folder in folders):
        raise ValueError(f"its {MODULES_FILE} names a folder outside the checkpoint")
    return [folder.as_posix() for folder in folders if folder.parts]
