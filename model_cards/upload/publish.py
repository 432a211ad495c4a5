"""An upload: which revisions it has, and which card goes with each. What a person wrote in a card is kept."""

import dataclasses
import io
import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

from jinja2 import TemplateError
from tqdm import tqdm

from base_dacbert.checkpoints.run_record import RunRecord
from base_dacbert.errors import InputError, reported_as
from model_cards.cards import LOCAL_NAME, CardOptions, dataset_card, model_card, own_record
from model_cards.curves import CURVES_NAME, plot_curves
from model_cards.seal import CARD_NAME, Card
from preprocessing.rows.prepared import PreparedData

from .arguments import HubArguments
from .hub import MAIN, HubRepo
from .shareable import Shareable

logger = logging.getLogger(__name__)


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
        with _reading_records_in(source.folder):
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
            options = dataclasses.replace(options, license=on_hub.parsed().data.get("license"))
        return files | {CARD_NAME: _new_card(source, options, CURVES_NAME in files).text.encode()}
    return files | {CARD_NAME: card.with_metadata(license=args.license, base_model=args.base_model).text.encode()}


def _new_card(source: Shareable, options: CardOptions, with_curves: bool) -> Card:
    if source.repo_type == "dataset":
        return dataset_card(PreparedData.load(source.folder).record, options)
    with _reading_records_in(source.folder):
        return model_card(source.folder, source.subject, options, with_curves)


def _reading_records_in(folder: Path) -> AbstractContextManager[None]:
    """Cards and curves read fields of the config and of the log that nothing has checked before."""
    kinds = (TemplateError, LookupError, TypeError, AttributeError, ValueError)
    return reported_as(f"cannot describe {folder}, whose config or record is damaged", *kinds)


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


def push_folder(folder: Path, args: HubArguments, dry_run: bool = False) -> None:
    """What `dacbert push` does. A dry run prints the card and the files, and needs no network."""
    if not args.hub_model_id:  # folders such as `rte` or `stage1` would land on each other
        raise InputError("--hub_model_id is required")
    source = Shareable.find(folder)
    repo = args.repo(source.folder, source.repo_type)
    if not dry_run:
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
