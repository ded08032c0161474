"""The operations on batches: begin, end, and resume after a crash inside one."""

from __future__ import annotations

import os
import time

from statevcs.engine import capturing, open_batches, restoring, saving
from statevcs.engine.open_batches import Batch
from statevcs.engine.session import BusyError, session
from statevcs.engine.workspace import Caller, Workspace
from statevcs.errors import NotFoundError, RefusedError
from statevcs.folder import holders
from statevcs.replies import Ended, Restored


def begin(
    ws: Workspace, caller: Caller, label: str = "", batch: str | None = None, alone: bool = False
) -> dict[str, str]:
    """`alone` refuses to nest, for a caller that may want to roll its batch back."""
    token = batch or os.urandom(8).hex()
    with session(ws, caller):
        if not (others := open_batches.read(ws)):
            capturing.capture(ws)
        elif alone:
            raise RefusedError(
                f"{others[0].name} has the batch '{others[0].label}' open, which a rollback would undo too",
                "try again when it has finished",
            )
        process = holders.name_process(caller.pid)
        name = f"{caller.name}, {process}," if caller.name else process
        open_batches.add(
            ws, Batch(token, label, caller.owner, name, caller.pid, open_batches.birth(caller.pid))
        )
    return {"batch": token}


def end(ws: Workspace, caller: Caller, batch: str, failed: bool = False, rollback: bool = False) -> Ended:
    while True:
        try:
            with session(ws, caller, wait=False):
                return _end(ws, caller, batch, failed, rollback)
        except BusyError:
            # The owner's own restore may be waiting for this very batch to end. It has captured the batch.
            if ws.restoring_for == caller.owner and not rollback:
                open_batches.close(ws, {batch}, failed=failed, capture=False)
                return {**saving.captured(ws, None), "rolled_back": None}
            time.sleep(0.002)


def _end(ws: Workspace, caller: Caller, token: str, failed: bool, rollback: bool) -> Ended:
    if all(batch.token != token or batch.is_over for batch in open_batches.read(ws)):
        raise NotFoundError("that batch is not open", "a batch ends when its connection or its process does")
    result = open_batches.close(ws, {token}, failed=failed)
    reply: Ended = {**saving.captured(ws, result), "rolled_back": None}
    if rollback:
        open_batches.refuse_for_others(ws, caller)
        if not os.path.isdir(ws.root) or (result and result.step):
            reply["rolled_back"] = restoring.go_back(ws, caller, 1, flush=False)
    return reply


def resume(ws: Workspace, caller: Caller) -> Restored | None:
    """Takes back what a batch wrote before its owner died, if that is the latest step."""
    with session(ws, caller):
        if open_batches.read(ws):
            return None
        capturing.capture(ws)
        steps = ws.store.ancestry(ws.store.head().main)
        whole = next((n for n, step in enumerate(steps) if step.kind != "incomplete"), 0)
        return restoring.go_back(ws, caller, whole, flush=False) if whole else None
