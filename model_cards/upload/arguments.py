"""The flags of an upload, for `dacbert push` and for `--push_to_hub`."""

import re
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError

from .hub import HUB_NAME, HubRepo


@dataclass
class HubArguments:
    hub_model_id: str | None = HfArg(
        default=None, help="The repository, as owner/name. For a run, by default its folder's name."
    )
    hub_private_repo: bool | None = HfArg(default=None, help="Create it private, and refuse one that is public.")
    hub_revision: str | None = HfArg(default=None, help="The branch to upload to; main by default.")
    hub_strategy: Literal["end", "all_checkpoints"] = HfArg(
        default="end", help="all_checkpoints also uploads each kept step, as a revision of its own."
    )
    hub_token: str | None = HfArg(default=None, help="By default HF_TOKEN, or the one from `hf auth login`.")
    license: str | None = HfArg(default=None, help="For the card, such as apache-2.0. There is no default.")
    base_model: str | None = HfArg(default=None, help="For the card: the Hub name of the model this one started from.")

    def __post_init__(self) -> None:
        for name, pattern, example in [
            ("license", r"[a-z0-9][a-z0-9.+-]*", "one of the Hub's lower-case names, such as apache-2.0"),
            ("hub_revision", r"\w[\w.-]*", "a branch name of letters, digits, '.', '_' and '-'"),
            ("base_model", HUB_NAME.pattern, "a name on the Hub, as owner/name"),
        ]:
            if (value := getattr(self, name)) is not None and not re.fullmatch(pattern, value):
                raise InputError(f"--{name} must be {example}, not {value!r}")

    def repo(self, folder: Path, repo_type: str = "model") -> HubRepo:
        return HubRepo(self.hub_model_id or folder.resolve().name, repo_type, self.hub_token, self.hub_private_repo)

    def push_command(self, folder: Path, repo_id: str) -> str:
        """The `dacbert push` that does the same upload. It leaves the token out."""
        defaults = asdict(HubArguments())
        flags = {name: getattr(self, name) for name in defaults} | {"hub_model_id": repo_id, "hub_token": None}
        given = [f"--{name}={value}" for name, value in flags.items() if value != defaults[name]]
        return shlex.join(["dacbert", "push", str(folder), *given])
