"""Delete a model that a run saved, and nothing that a person put beside it."""

from contextlib import suppress
from pathlib import Path

from base_dacbert.checkpoints.contents import MODEL_FILES, TRAINER_FILES
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder, remove_empty
from model_cards.cards import CARD_NAME, Card
from model_cards.curves import CURVES_NAME


def standard_files(folder: Path) -> list[Path]:
    """Those that have the name of one that a run saves, whoever wrote them."""
    return [
        path
        for path in sorted(folder.glob("*"))
        if MODEL_FILES.fullmatch(path.name) or TRAINER_FILES.fullmatch(path.name) or path.name == CURVES_NAME
    ]


def list_if_unlisted(folder: Path) -> None:
    """For a folder that is known to be ours. The first release wrote no list, nor does a save that is killed."""
    if (saved := OutputFolder(folder)).listed() is None:
        saved.adopt(standard_files(folder))


def remove_model(folder: Path, record_name: str) -> None:
    """From a folder that is known to be ours. The folder goes too, if that leaves it empty."""
    list_if_unlisted(folder)
    OutputFolder(folder).clear()
    (folder / record_name).unlink(missing_ok=True)
    with suppress(InputError):  # one that is not text is not ours
        if (card := Card.read(folder / CARD_NAME)) and not card.is_edited:
            (folder / CARD_NAME).unlink()
    remove_empty(folder)
