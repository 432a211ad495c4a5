"""Upload a checkpoint or a prepared data set to the Hub, with a card made from its own run."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from tqdm import tqdm

from base_dacbert.errors import InputError
from dacbert.flags import FlagParser
from model_cards.seal import CARD_NAME
from model_cards.upload.arguments import HubArguments
from model_cards.upload.publish import contents, push, revisions
from model_cards.upload.shareable import Shareable


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("push", __doc__, [HubArguments])
    parser.usage = "%(prog)s FOLDER --hub_model_id OWNER/NAME [--flag value ...]"
    parser.add_argument("folder", type=Path, help="A checkpoint, or a result of `dacbert prepare`.")
    parser.add_argument("--dry_run", action="store_true", help="List the files and show the card. Needs no network.")
    args, other = parser.parse(argv)
    if not args.hub_model_id:  # folders such as `rte` or `stage1` would land on each other
        raise InputError("--hub_model_id is required")
    source = Shareable.find(other.folder.expanduser())
    repo = args.repo(source.folder, source.repo_type)
    if not other.dry_run:
        repo.log_in(args.license)
        push(source, repo, args)
        return

    uploads = {name: contents(shared, repo.repo_id, name, args) for name, shared in revisions(source, args).items()}
    print(cast(bytes, next(iter(uploads.values()))[CARD_NAME]).decode())
    for revision, files in uploads.items():
        print(f"Would upload to the {source.repo_type} repository {repo.repo_id}, revision {revision}:")
        for name, content in files.items():
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            print(f"  {tqdm.format_sizeof(size, 'B'):>8}  {name}")
