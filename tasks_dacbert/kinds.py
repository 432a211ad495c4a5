"""The kinds of task that there are, and which of them a file or a checkpoint is of."""

import logging

from base_dacbert.errors import InputError

from .parse import Parse
from .roles import Roles
from .tags import Tags
from .task import OWN_TASK, Kind, Task, TaskArguments
from .text import Texts

logger = logging.getLogger(__name__)

# By the name that `--task_kind` takes. A later one is asked first whether a file is of its kind.
KINDS: dict[str, type[Kind]] = {
    "text": Texts,
    "tags": Tags,
    "roles": Roles,
    "parse": Parse,
}


def read_task(args: TaskArguments) -> Task:
    """A user's own task, of the kind that the flag names or the training file shows."""
    if missing := [path for path in args.files if not path.is_file()]:
        raise InputError(f"{missing[0]}: no such file")
    task = _kind_of_file(args).read(args)
    if args.validation_file:
        task.warn_of_copies(task.dev[OWN_TASK])
    return task


def _kind_of_file(args: TaskArguments) -> type[Kind]:
    if args.task_kind:
        if args.task_kind not in KINDS:
            raise InputError(f"--task_kind takes {', '.join(KINDS)}, not {args.task_kind!r}")
        return KINDS[args.task_kind]
    kind, sign = next((kind, sign) for kind in reversed(KINDS.values()) if (sign := kind.sign(args)))
    message = f"Reading {args.train_file} as {kind.DESCRIPTION}, since {sign.reason}. --task_kind overrides this."
    logger.log(logging.WARNING if sign.is_doubtful else logging.INFO, message)
    return kind


def name_of(kind: Kind) -> str:
    """That of the nearest class that is registered."""
    names = {registered: name for name, registered in KINDS.items()}
    return next(names[ancestor] for ancestor in type(kind).__mro__ if ancestor in names)


def kind_of_model(architecture: str, recorded: str | None = None) -> type[Kind] | None:
    """The kind that fine-tuning recorded, since two may share a head, or else the first with the checkpoint's head."""
    by_head = (kind for kind in KINDS.values() if architecture.endswith(kind.HEAD.architecture))
    return KINDS.get(recorded) if recorded else next(by_head, None)
