"""A folder that can be shared, and which of its files go. Optimiser state, flags and tokens are not on the list."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from transformers.dynamic_module_utils import get_relative_import_files

from base_dacbert.checkpoints.contents import (
    STAGE_FOLDERS,
    parser_package,
    read_json,
    weights_digest,
    whole_checkpoints,
)
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD
from base_dacbert.checkpoints.run_record import PREPARED_RECORD, RUN_RECORD
from base_dacbert.checkpoints.standard_files import MODEL_FILES, TOKENIZER_AND_CODE, TRAINER_FILES
from base_dacbert.errors import InputError, first_line
from base_dacbert.files.saved_files import read_list
from base_dacbert.files.storage import checksum
from model_cards.curves import CURVES_NAME
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.rows.prepared import SAMPLE_FOLDER, TREES_FOLDER, PreparedData

logger = logging.getLogger(__name__)

_DATASET_FILES = re.compile(
    rf"{TOKENIZER_AND_CODE}|{PREPARED_RECORD}|({SAMPLE_FOLDER}/|{TREES_FOLDER}/)?"
    r"(dataset_dict\.json|(train|validation)/(data-\d+-of-\d+\.arrow|dataset_info\.json|state\.json))"
)
_OTHER_KINDS = {
    "modules.json": "a sentence-transformers model. Upload it with its own push_to_hub",
    "adapter_config.json": "an adapter. Upload it with its own push_to_hub, or merge it with merge_and_unload",
    "results.json": "a whole sweep. Name one of its models/MODEL/TASK",
}


@dataclass(frozen=True)
class Shareable:
    """A checkpoint or a prepared data set that has been checked to be whole."""

    folder: Path
    repo_type: str
    subject: str  # the fingerprint of its weights or rows

    @classmethod
    def find(cls, folder: Path) -> "Shareable":
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        if (folder / PREPARED_RECORD).exists():
            return cls(folder, "dataset", PreparedData.load(folder).record.fingerprint)
        _check_checkpoint(folder)
        return cls(folder, "model", weights_digest(folder))

    def is_ours(self, name: str) -> bool:
        """Whether a file in the repository is one that an earlier upload would have put there."""
        return bool((MODEL_FILES if self.repo_type == "model" else _DATASET_FILES).fullmatch(name))

    def files(self) -> dict[str, Path | bytes]:
        paths = sorted(path for pattern in ("*", "*/*", "*/*/*") for path in self.folder.glob(pattern))
        chosen = {path for path in paths if self.is_ours(path.relative_to(self.folder).as_posix())}
        chosen |= _listed(self.folder).keys() | _imported_code(self.folder)
        files: dict[str, Path | bytes] = {path.relative_to(self.folder).as_posix(): path for path in sorted(chosen)}
        settings = read_json(self.folder / "tokenizer_config.json")
        if (parser := settings.get("parser")) != public_name(parser):
            settings["parser"] = parser_package(settings)
            files["tokenizer_config.json"] = json.dumps(settings, indent=2).encode()
            logger.warning(f"The parser is a local folder. Others will need it installed as {settings['parser']}.")
        return files

    def kept_steps(self) -> dict[str, "Shareable"]:
        """The run's other checkpoints, by the name of their revision."""
        folders = {f"step-{step}": path for step, path in whole_checkpoints(self.folder).items()}
        for name in STAGE_FOLDERS.values():
            folders |= {name: self.folder / name} if (self.folder / name / "config.json").exists() else {}
            folders |= {f"{name}-step-{step}": path for step, path in whole_checkpoints(self.folder / name).items()}
        return {name: Shareable.find(folder) for name, folder in folders.items()}


def _listed(folder: Path) -> dict[Path, str]:
    """What a run saved there for the model's users, with checksums."""
    present = saved.present(folder) if (saved := read_list(folder)) else {}
    at_home = (RUN_RECORD, CURVES_NAME)
    return {
        path: value
        for path, value in present.items()
        if not (TRAINER_FILES.fullmatch(path.name) or path.name in at_home)
    }


def _imported_code(folder: Path) -> set[Path]:
    """What the checkpoint needs to load, which may be from another release, or the user's own addition."""
    entry = folder / "auto_dacbert.py"
    return {folder / Path(name).name for name in get_relative_import_files(entry)} if entry.exists() else set()


def _check_checkpoint(folder: Path) -> None:
    listed = _listed(folder)
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    for name, kind in _OTHER_KINDS.items():
        if (folder / name).exists() and folder / name not in listed and (name == "modules.json" or not config):
            raise InputError(f"{folder} holds {kind}")
    if config.get("model_type") != "dacbert" and not (config and (listed or (folder / FINETUNING_RECORD).exists())):
        kept = [*whole_checkpoints(folder).values()]
        hint = f". To share an unfinished run, name a step such as {kept[-1]}" if kept else ""
        raise InputError(f"{folder} holds neither a DACBERT checkpoint nor a prepared data set{hint}")
    if not config.get("architectures") or not any(folder.glob("model*.safetensors")):
        raise InputError(f"{folder} has no weights in safetensors. Call model.save_pretrained on it")
    if not all((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")):
        raise InputError(f"{folder} has no tokenizer, and is no use without one. Call tokenizer.save_pretrained on it")
    read_json(folder / "tokenizer.json")
    try:
        for path in folder.glob("model*.safetensors"):
            safe_open(path, "np")
        if config["model_type"] == "dacbert":
            get_relative_import_files(folder / "auto_dacbert.py")
    except SafetensorError as error:
        raise InputError(f"{folder} has damaged weights: {first_line(error)}") from error
    except FileNotFoundError as error:
        raise InputError(f"{folder} lacks its code ({Path(error.filename).name}). Load it and save it again") from error
    if changed := [path.name for path, value in listed.items() if checksum(path) != value]:
        logger.warning(
            f"In {folder}, {', '.join(changed)} changed after the run saved it. Unless that was you, it is damaged."
        )
