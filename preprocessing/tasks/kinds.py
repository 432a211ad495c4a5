# FORWARDER
from pkgutil import resolve_name
from typing import Any


def kind_of(path: Any, columns: Any, label: Any, flags: Any, kind: str | None = None) -> Any:
    files = {"train_file": str(path), "validation_file": str(path), "task_kind": kind}
    args = resolve_name("tasks_dacbert.task:TaskArguments")(**files, **vars(flags))
    return resolve_name("tasks_dacbert.kinds:read_task")(args)
