# FORWARDER
from pathlib import Path
from typing import Any

from .output_folder import OutputFolder


def only_run_in(folder: Path, is_writer: bool) -> Any:
    return OutputFolder(folder).locked(is_writer)
