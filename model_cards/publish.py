"""`dacbert push`: which files of a folder go, in which revisions, and with which card.

Optimiser state, flags and tokens stay at home, and what a person wrote in a card is kept.
"""

import io
import json
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from safetensors import SafetensorError, safe_open
from tqdm import tqdm
from transformers.dynamic_module_utils import get_relative_import_files
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints import contents as held
from base_dacbert.checkpoints.contents import parser_package, read_json, weights_digest, whole_checkpoints
from base_dacbert.checkpoints.finding import model_in
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD
from base_dacbert.checkpoints.run_record import PREPARED_RECORD, RUN_RECORD, RunRecord
from base_dacbert.encoder import is_stock
from base_dacbert.errors import InputError, first_line
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import checksum
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.rows.prepared import SAMPLE_FOLDER, TREES_FOLDER, PreparedData

from .cards import CARD_NAME, LOCAL_NAME, Card, CardOptions, dataset_card, model_card, own_record, read_facts
from .curves import CURVES_NAME, plot_curves
from .hub import MAIN, HubArguments, HubRepo

logger = logging.getLogger(__name__)

_DATASET_FILES = re.compile(
    rf"{held.TOKENIZER_AND_CODE}|{PREPARED_RECORD}|({SAMPLE_FOLDER}/|{TREES_FOLDER}/)?"
    r"(dataset_dict\.json|(train|validation)/(data-\d+-of-\d+\.arrow|dataset_info\.json|state\.json))"
)
_OTHER_KINDS = {
    "modules.json": "a sentence-transformers model. Upload it with its own push_to_hub",
    "adapter_config.json": "an adapter. Upload it with its own push_to_hub, or merge it with merge_and_unload",
    "results.json": "a whole sweep. Name one of its models/MODEL/TASK",
}


@dataclass
class PushArguments:
    folder: Path = HfArg(
        help="A checkpoint, the output folder of `dacbert finetune`, or a result of `dacbert prepare`."
    )
    dry_run: bool = HfArg(default=False, help="List the files and show the card. Needs no network.")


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
        _check_checkpoint(folder := Path(model_in(str(folder))))
        return cls(folder, "model", weights_digest(folder))

    def is_ours(self, name: str) -> bool:
        """Whether a file in the repository is one that an earlier upload would have put there."""
        pattern = held.MODEL_FILES if self.repo_type == "model" else _DATASET_FILES
        return name == held.KEPT_HEADS or bool(pattern.fullmatch(name))

    def files(self) -> dict[str, Path | bytes]:
        paths = sorted(path for pattern in ("*", "*/*", "*/*/*") for path in self.folder.glob(pattern))
        chosen = {path for path in paths if self.is_ours(path.relative_to(self.folder).as_posix())}
        chosen |= _listed(self.folder).keys() | _imported_code(self.folder)
        files: dict[str, Path | bytes] = {path.relative_to(self.folder).as_posix(): path for path in sorted(chosen)}
        settings = read_json(self.folder / "tokenizer_config.json")
        if (parser := settings.get("parser")) != public_name(parser):
            settings["parser"] = parser_package(parser)
            files["tokenizer_config.json"] = json.dumps(settings, indent=2).encode()
            logger.warning(f"The parser is a local folder. Others will need it installed as {settings['parser']}.")
        return files

    def kept_steps(self) -> dict[str, "Shareable"]:
        """The run's other checkpoints, by the name of their revision."""
        folders = {f"step-{step}": path for step, path in whole_checkpoints(self.folder).items()}
        for name in held.STAGE_FOLDERS.values():
            folders |= {name: self.folder / name} if (self.folder / name / "config.json").exists() else {}
            folders |= {f"{name}-step-{step}": path for step, path in whole_checkpoints(self.folder / name).items()}
        return {name: Shareable.find(folder) for name, folder in folders.items()}


def _listed(folder: Path) -> dict[Path, str]:
    """What a run saved there for the model's users, with checksums."""
    at_home = re.compile(rf"{held.TRAINER_FILES.pattern}|{RUN_RECORD}|{CURVES_NAME}|({held.MILESTONES}|earlier-.*)/.*")
    present = OutputFolder(folder).present()
    return {
        path: value for path, value in present.items() if not at_home.fullmatch(path.relative_to(folder).as_posix())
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
    if is_stock(config) and not (config and (listed or (folder / FINETUNING_RECORD).exists())):
        kept = [*whole_checkpoints(folder).values()]
        hint = f". To share an unfinished run, name a step such as {kept[-1]}" if kept else ""
        raise InputError(f"{folder} holds neither a DACBERT checkpoint nor a prepared data set{hint}")
    if not config.get("architectures") or not any(folder.glob("model*.safetensors")):
        raise InputError(f"{folder} has no weights in safetensors. Call model.save_pretrained on it")
    if not all((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")):
        raise InputError(f"{folder} has no tokenizer, and is no use without one. Call tokenizer.save_pretrained on it")
    read_json(folder / "tokenizer.json")
    read_facts(folder)
    try:
        for path in folder.glob("model*.safetensors"):
            safe_open(path, "np")
        if not is_stock(config):
            get_relative_import_files(folder / "auto_dacbert.py")
    except SafetensorError as error:
        raise InputError(f"{folder} has damaged weights: {first_line(error)}") from error
    except FileNotFoundError as error:
        raise InputError(f"{folder} lacks its code ({Path(error.filename).name}). Load it and save it again") from error
    if changed := [path.name for path, value in listed.items() if checksum(path) != value]:
        logger.warning(
            f"In {folder}, {', '.join(changed)} changed after the run saved it. Unless that was you, it is damaged."
        )


def revisions(source: Shareable, args: HubArguments) -> dict[str, Shareable]:
    branch = args.hub_revision or MAIN
    steps = source.kept_steps() if args.hub_strategy == "all_checkpoints" else {}
    return {branch: source} | {name if branch == MAIN else f"{branch}-{name}": step for name, step in steps.items()}


def contents(
    source: Shareable, repo_id: str, revision: str, args: HubArguments, on_hub: Card | None = None
) -> dict[str, Path | bytes]:
    """The files of one revision by name, card and curves among them."""
    options = CardOptions(repo_id, None if revision == MAIN else revision, args.license, args.base_model)
    files, record = source.files(), own_record(source.folder, source.subject)
    if isinstance(record, RunRecord):  # drawn now, since drawing them at each save would cost budget
        plot_curves(record, picture := io.BytesIO())
        files[CURVES_NAME] = picture.getvalue()

    local = Card.read(source.folder / CARD_NAME)
    if local and local.is_edited and not local.describes(source.subject):
        raise InputError(f"{source.folder / CARD_NAME} was edited for other weights than these. Move it away")
    if on_hub and on_hub.is_edited and not on_hub.describes(source.subject):
        logger.warning(f"The card of {repo_id} was edited for other weights, and will remain only in its history.")
    # A downloaded checkpoint has no record, so its card cannot be made again.
    is_final = local and (local.is_edited or (not record and local.describes(source.subject)))
    if local and is_final:
        card = Card(local.text.replace(LOCAL_NAME, f'"{repo_id}"'))
        if CURVES_NAME not in files and (source.folder / CURVES_NAME).exists():
            files[CURVES_NAME] = source.folder / CURVES_NAME
    elif on_hub and on_hub.is_edited and on_hub.describes(source.subject) and on_hub.parsed().text.strip():
        card = on_hub
    else:
        if on_hub and not options.license:
            options = replace(options, license=on_hub.parsed().data.get("license"))
        if source.repo_type == "dataset":
            card = dataset_card(PreparedData.load(source.folder).record, options)
        else:
            card = model_card(source.folder, source.subject, options, CURVES_NAME in files)
        return files | {CARD_NAME: card.text.encode()}
    return files | {CARD_NAME: card.with_metadata(license=args.license, base_model=args.base_model).text.encode()}


def push(source: Shareable, repo: HubRepo, args: HubArguments) -> None:
    """Upload to a repository that has been logged in to."""
    planned = revisions(source, args)
    try:
        repo.create()
        for revision, shared in planned.items():
            files = contents(shared, repo.repo_id, revision, args, repo.card(revision))
            repo.commit(revision, files, lambda name: source.is_ours(name) or name == CURVES_NAME)
            logger.info(f"Uploaded {len(files)} files to {repo.url}, revision {revision}")
    except InputError as error:
        retry = args.push_command(source.folder, repo.repo_id)
        raise InputError(f"{error}. {source.folder} is unchanged. To try again: {retry}") from error


def run_push(what: PushArguments, args: HubArguments) -> None:
    if not args.hub_model_id:  # folders such as `rte` or `stage1` would land on each other
        raise InputError("--hub_model_id is required")
    source = Shareable.find(what.folder)
    repo = args.repo(source.folder, source.repo_type)
    if not what.dry_run:
        repo.log_in(args.license)
        push(source, repo, args)
        return

    uploads = {name: contents(shared, repo.repo_id, name, args) for name, shared in revisions(source, args).items()}
    print(cast(bytes, uploads[args.hub_revision or MAIN][CARD_NAME]).decode())
    for revision, files in uploads.items():
        print(f"Would upload to the {source.repo_type} repository {repo.repo_id}, revision {revision}:")
        for name, content in files.items():
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            print(f"  {tqdm.format_sizeof(size, 'B'):>8}  {name}")
