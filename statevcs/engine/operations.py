"""The operations by name, as the socket protocol and the command line call them."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from statevcs.engine import batching, browsing, capturing, open_batches, recovering, restoring, saving, status
from statevcs.engine.session import session
from statevcs.engine.workspace import Caller, Workspace
from statevcs.errors import NothingToDoError, UsageError
from statevcs.replies import Recovered


def recover(ws: Workspace, caller: Caller, choice: str | None = None) -> Recovered:
    if choice not in (None, "finish", "abort"):
        raise UsageError(f"the choice must be finish or abort, not {choice}")
    with session(ws, caller, recover=False):
        if ws.journal.read() is None:
            raise NothingToDoError("Nothing to recover: no restore was interrupted")
        problems = recovering.recover(ws, choice)
        if not open_batches.read(ws) and os.path.isdir(ws.root):
            capturing.capture(ws)
        return {"recovered": True, "problems": problems, "warnings": ws.take_warnings()}


OPERATIONS: dict[str, Callable[..., Any]] = {
    "status": status.status,
    "history": browsing.history,
    "tags": browsing.tags,
    "snapshot": saving.snapshot,
    "tag": saving.tag,
    "untag": saving.untag,
    "undo": restoring.undo,
    "redo": restoring.redo,
    "restore": restoring.restore,
    "revert": restoring.revert,
    "begin": batching.begin,
    "end": batching.end,
    "resume": batching.resume,
    "recover": recover,
}

_KINDS: dict[str, Callable[[Any], bool]] = {
    "None": lambda value: value is None,
    "bool": lambda value: type(value) is bool,
    "int": lambda value: type(value) is int,
    "float": lambda value: type(value) in (int, float),
    "str": lambda value: type(value) is str,
    "list[str]": lambda value: type(value) is list and all(type(item) is str for item in value),
}


@functools.cache
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """All but the first two, which say where and for whom."""
    return dict(list(inspect.signature(function).parameters.items())[2:])


def check_arguments(name: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Holds arguments that came as JSON against the function's own annotations."""
    parameters = _parameters(function)
    for key, value in arguments.items():
        if key not in parameters:
            raise UsageError(
                f"{name} has no argument '{key}'", f"it takes: {', '.join(parameters) or 'none'}"
            )
        if not any(_KINDS[kind](value) for kind in parameters[key].annotation.split(" | ")):
            raise UsageError(f"the argument '{key}' of {name} must be {parameters[key].annotation}")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise UsageError(f"{name} needs the argument '{key}'")
    for path in arguments.get("paths") or ():
        if path and {"", ".", ".."} & set(path.split("/")):
            raise UsageError(
                f"{path} is not a plain path inside the data folder", "write it like notes/a.txt"
            )


def call(ws: Workspace, caller: Caller, name: str, arguments: Mapping[str, Any]) -> Any:
    if name not in OPERATIONS:
        raise UsageError(f"there is no operation '{name}'", f"the operations are: {', '.join(OPERATIONS)}")
    check_arguments(name, OPERATIONS[name], arguments)
    return OPERATIONS[name](ws, caller, **arguments)
