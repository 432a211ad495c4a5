"""Every saved config and tokenizer takes this package's code along, for use with `trust_remote_code=True`.

transformers copies remote code flat, so the modules import only their siblings, and their names end in `_dacbert`
to keep clear of whatever else the folder holds.
"""

import os
import re
import shutil
from pathlib import Path

CODE_FILES = "*_dacbert.py"
AUTO_MODELS = {
    "AutoModel": "DacbertModel",
    "AutoModelForMaskedLM": "DacbertForMaskedLM",
    "AutoModelForMultipleChoice": "DacbertForMultipleChoice",
    "AutoModelForQuestionAnswering": "DacbertForQuestionAnswering",
    "AutoModelForSequenceClassification": "DacbertForSequenceClassification",
    "AutoModelForTokenClassification": "DacbertForTokenClassification",
}
CONFIG_AUTO_MAP = {
    auto: f"auto_dacbert.{name}" for auto, name in {"AutoConfig": "DacbertConfig", **AUTO_MODELS}.items()
}
TOKENIZER_AUTO_MAP = {"AutoTokenizer": [None, "auto_dacbert.DacbertTokenizer"]}


class AlwaysRemoteCode:
    @classmethod
    def register_for_auto_class(cls, *args: object, **kwargs: object) -> None:
        """Do nothing for our own classes: transformers' way would point `auto_map` away from the one entry module."""
        if cls.__module__.rpartition(".")[0] != __package__:
            super().register_for_auto_class(*args, **kwargs)  # type: ignore[misc]


def copy_code(folder: str | os.PathLike[str]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for source in Path(__file__).parent.glob(CODE_FILES):
        shutil.copyfile(source, Path(folder, source.name))


def public_name(name_or_path: str | None) -> str | None:
    """A name on the Hub as it is, and of a local path only its last part."""
    if not name_or_path:
        return None
    path = Path(name_or_path).expanduser()
    if cached := re.search(r"/models--([^/]+)--([^/]+)/snapshots/[^/]+$", path.as_posix()):  # in the Hub's cache
        return "/".join(cached.groups())
    return path.resolve().name if path.exists() or path.is_absolute() else name_or_path
