"""Upload a checkpoint or a prepared data set to the Hub, with a card made from its own run."""

from collections.abc import Sequence
from pathlib import Path

from dacbert.flags import FlagParser
from model_cards.upload.arguments import HubArguments
from model_cards.upload.publish import push_folder


def run(argv: Sequence[str]) -> None:
    parser = FlagParser("push", __doc__, [HubArguments])
    parser.usage = "%(prog)s FOLDER --hub_model_id OWNER/NAME [--flag value ...]"
    parser.add_argument("folder", type=Path, help="A checkpoint, or a result of `dacbert prepare`.")
    parser.add_argument("--dry_run", action="store_true", help="List the files and show the card. Needs no network.")
    args, other = parser.parse(argv)
    push_folder(other.folder.expanduser(), args, other.dry_run)
