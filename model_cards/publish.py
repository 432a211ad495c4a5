"""What goes to the Hub. Only files on a list are sent, so optimiser state, flags and tokens stay at home."""

import io
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import RepoCard

from preprocessing.errors import InputError, first_line
from preprocessing.prepared import RECORD_NAME, PreparedData

from .arguments import HubArguments
from .cards import CARD_NAME, CardOptions, dataset_card, edited_card, model_card
from .curves import CURVES_NAME, plot_curves
from .hub import MAIN, HubRepo
from .records import STAGE1_FOLDER, read_finetuning, read_run, whole_checkpoints

logger = logging.getLogger(__name__)

_TOKENIZER_AND_CODE = r"tokenizer(_config)?\.json|\w+_dacbert\.py"
CHECKPOINT_FILES = re.compile(
    rf"{_TOKENIZER_AND_CODE}|config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|{CURVES_NAME}"
)
_SHARED_FILES = {
    "model": CHECKPOINT_FILES,
    "dataset": re.compile(
        rf"{_TOKENIZER_AND_CODE}|{RECORD_NAME}|dataset_dict\.json|"
        r"(train|validation)/(data-\d+-of-\d+\.arrow|dataset_info\.json|state\.json)"
    ),
}

Uploads = dict[str, dict[str, Path | bytes]]  # for each revision, its files by name


@dataclass(frozen=True)
class Shareable:
    """A checkpoint or a prepared data set on disk."""

    folder: Path
    repo_type: str

    @classmethod
    def find(cls, folder: Path) -> "Shareable":
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        if (folder / RECORD_NAME).exists():
            return cls(folder, "dataset")
        _check_checkpoint(folder)
        return cls(folder, "model")

    def uploads(self, repo_id: str, args: HubArguments) -> Uploads:
        branch = args.hub_revision or MAIN
        folders = {branch: self.folder}
        if args.hub_strategy == "all_checkpoints":
            prefix = "" if branch == MAIN else f"{branch}-"
            folders |= {prefix + name: folder for name, folder in _kept_steps(self.folder).items()}
        return {
            name: self._files(
                folder, CardOptions(repo_id, None if name == MAIN else name, args.license, args.base_model)
            )
            for name, folder in folders.items()
        }

    def _files(self, folder: Path, options: CardOptions) -> dict[str, Path | bytes]:
        paths = {path.relative_to(folder).as_posix(): path for path in sorted([*folder.glob("*"), *folder.glob("*/*")])}
        files: dict[str, Path | bytes] = {
            name: path for name, path in paths.items() if _SHARED_FILES[self.repo_type].fullmatch(name)
        }
        if self.repo_type == "dataset":
            card = dataset_card(PreparedData.load(folder).record, options)
        else:
            if CURVES_NAME not in files and (run := read_run(folder)):  # drawing them at each save would cost budget
                plot_curves(run, picture := io.BytesIO())
                files[CURVES_NAME] = picture.getvalue()
            card = model_card(folder, options, with_curves=CURVES_NAME in files)
        if (edited := edited_card(folder)) is not None:
            card = _with_metadata(edited, options, folder / CARD_NAME)
        return files | {CARD_NAME: card.encode()}


def push(source: Shareable, repo: HubRepo, args: HubArguments) -> None:
    """Upload to a repository that has been logged in to."""
    uploads = source.uploads(repo.repo_id, args)
    try:
        repo.create()
        for revision, files in uploads.items():
            repo.commit(revision, files, _SHARED_FILES[source.repo_type].fullmatch)
            logger.info(f"Uploaded {len(files)} files to {repo.url}, revision {revision}")
    except InputError as error:
        retry = args.push_command(source.folder, repo.repo_id)
        raise InputError(f"{error}. {source.folder} is unchanged. To try again: {retry}") from error


def _check_checkpoint(folder: Path) -> None:
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        config = {}
    if config.get("model_type") != "dacbert" and not (config and read_finetuning(folder)):
        kept = [*whole_checkpoints(folder).values()]
        hint = f". To share an unfinished run, name a step such as {kept[-1]}" if kept else ""
        raise InputError(f"{folder} holds neither a DACBERT checkpoint nor a prepared data set{hint}")
    if not config.get("architectures") or not any(folder.glob("model*.safetensors")):
        raise InputError(f"{folder} has no weights in safetensors. Call model.save_pretrained on it")
    if not all((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")):
        raise InputError(
            f"{folder} has no tokenizer, and is of no use without one. Call tokenizer.save_pretrained on it"
        )


def _kept_steps(folder: Path) -> dict[str, Path]:
    """The run's other checkpoints, by the name of their revision."""
    stage1 = folder / STAGE1_FOLDER
    return {
        **{f"step-{step}": path for step, path in whole_checkpoints(folder).items()},
        **({STAGE1_FOLDER: stage1} if (stage1 / "config.json").exists() else {}),
        **{f"{STAGE1_FOLDER}-step-{step}": path for step, path in whole_checkpoints(stage1).items()},
    }


def _with_metadata(text: str, options: CardOptions, path: Path) -> str:
    """A user's own card as it is, but for the metadata that they now give as flags."""
    given = {name: value for name in ("license", "base_model") if (value := getattr(options, name))}
    if not given:
        return text
    try:
        card = RepoCard(text)
    except Exception as error:  # YAML's errors, or the client's
        raise InputError(f"{path} has damaged metadata: {first_line(error)}") from error
    for name, value in given.items():
        card.data[name] = value
    return str(card)
