"""Tell models apart without loading them: by a short label for people, and by a fingerprint for caches."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download

from base_dacbert.errors import InputError
from base_dacbert.files.storage import checksum, digest

from .loading import loading_model

_DECISIVE_FILES = ("*.safetensors", "config.json", "tokenizer*.json", "vocab.*", "merges.txt", "*.model")


def short_labels(sources: Sequence[str], resolve: bool = True) -> dict[str, str]:
    """Each source's last name, with as many of its parents' as it takes to tell them apart."""
    parts = {s: (Path(s).resolve() if resolve and Path(s).exists() else Path(s)).parts for s in sources}
    parts = {source: path for path, source in {path: source for source, path in parts.items()}.items()}
    labels = {}
    for source, path in parts.items():
        others = [other for other in parts.values() if other != path]
        depth = next((n for n in range(1, len(path)) if all(other[-n:] != path[-n:] for other in others)), len(path))
        labels[source] = "-".join(path[-depth:]).strip("/-")
    return labels


def model_fingerprint(name: str) -> str:
    """Of a folder's weights, config and tokenizer; on the Hub, the commit."""
    folder = Path(name)
    if not folder.is_dir():
        with loading_model(name):
            return Path(hf_hub_download(name, "config.json")).parent.name
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"cannot use the model {name}: it has no weights in safetensors")
    return digest({path.name: checksum(path) for pattern in _DECISIVE_FILES for path in folder.glob(pattern)})
