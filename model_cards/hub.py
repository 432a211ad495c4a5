"""A repository on the Hub, and the flags that name it. Every failure becomes one line that names the cause."""

import logging
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id
from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError, first_line

from .cards import CARD_NAME, HUB_NAME, Card

logger = logging.getLogger(__name__)

MAIN, MESSAGE = "main", "Upload with dacbert"


class HubRepo:
    """
    Args:
        private: True also refuses a repository that exists and is public. None leaves it to the Hub's default.
    """

    def __init__(self, repo_id: str, repo_type: str, token: str | None, private: bool | None) -> None:
        try:
            validate_repo_id(repo_id)
        except HFValidationError as error:
            raise InputError(f"--hub_model_id {repo_id}: {first_line(error)}") from error
        self.repo_id, self.repo_type, self.private = repo_id, repo_type, private
        self.api = HfApi(token=token or get_token())

    def log_in(self, license: str | None) -> None:
        """Check the token and the licence, changing nothing on the Hub."""
        if not self.api.token:
            raise InputError("no token for the Hub. Run `hf auth login`, or set HF_TOKEN")
        with self._explained("the Hub did not accept the token"):
            user = self.api.whoami()["name"]
        if "/" not in self.repo_id:
            self.repo_id = f"{user}/{self.repo_id}"
        if license:
            with self._explained(f"the Hub did not accept --license {license}"):
                RepoCard(f"---\nlicense: {license}\n---\n").validate(self.repo_type)

    def create(self) -> None:
        """Make sure that the repository exists, and that the token may write to it."""
        with self._explained(f"cannot write to {self.repo_id}"):
            self.api.create_repo(self.repo_id, repo_type=self.repo_type, private=self.private, exist_ok=True)
            self.api.auth_check(self.repo_id, repo_type=self.repo_type, write=True)
            is_private = self.api.repo_info(self.repo_id, repo_type=self.repo_type).private
        if self.private and not is_private:
            raise InputError(f"{self.repo_id} exists and is public. Make it private, or drop --hub_private_repo")

    def card(self, revision: str) -> Card | None:
        """The card that the revision has now."""
        with self._explained(f"cannot read {self.repo_id}"), tempfile.TemporaryDirectory() as scratch:
            try:
                path = self.api.hf_hub_download(
                    self.repo_id, CARD_NAME, repo_type=self.repo_type, revision=revision, cache_dir=scratch
                )
            except (RemoteEntryNotFoundError, RevisionNotFoundError):
                return None
            return Card.read(Path(str(path)))

    def commit(self, revision: str, files: Mapping[str, Path | bytes], is_ours: Callable[[str], object]) -> None:
        """Upload in one commit, so that a failure changes nothing. Files of ours that `files` lacks are deleted."""
        with self._explained(f"the upload to {self.repo_id} failed"):
            if revision != MAIN:
                self.api.create_branch(self.repo_id, branch=revision, repo_type=self.repo_type, exist_ok=True)
            present = self.api.list_repo_files(self.repo_id, revision=revision, repo_type=self.repo_type)
            stale = [name for name in present if is_ours(name) and name not in files]
            operations: list[CommitOperation] = [
                *(CommitOperationAdd(name, content) for name, content in files.items()),
                *map(CommitOperationDelete, stale),
            ]
            self.api.create_commit(
                self.repo_id, operations, commit_message=MESSAGE, repo_type=self.repo_type, revision=revision
            )
        if stale:
            logger.info(f"Deleted from revision {revision}, as this upload has none: {', '.join(stale)}")

    @property
    def url(self) -> str:
        return f"{self.api.endpoint}/{'datasets/' * (self.repo_type == 'dataset')}{self.repo_id}"

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client wraps its HTTP library's errors in several of Python's own
            cause: BaseException = error
            while not isinstance(cause, HfHubHTTPError) and cause.__cause__:
                cause = cause.__cause__
            if isinstance(cause, HfHubHTTPError):
                reason = f"HTTP {cause.response.status_code}, {cause.server_message or cause.response.reason_phrase}"
            else:
                reason = first_line(cause)
            raise InputError(f"{what} ({' '.join(reason.split())})") from error


@dataclass
class HubArguments:
    """For `dacbert push`, and for `--push_to_hub`."""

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
