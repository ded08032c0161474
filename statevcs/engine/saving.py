"""The operations that keep what is on disk now: snapshots and saves."""

from __future__ import annotations

import itertools
import time

from statevcs.engine import capturing, open_batches
from statevcs.engine.session import session
from statevcs.engine.workspace import Caller, Workspace
from statevcs.errors import RefusedError
from statevcs.history import naming
from statevcs.model import Meta, Save, State
from statevcs.replies import Captured, PathNote, Saved
from statevcs.store.names import escape_save
from statevcs.store.refs import TAGS
from statevcs.text import iso_time


def skipped(meta: Meta) -> list[PathNote]:
    return [{"path": path, "reason": reason} for path, reason in sorted(meta.skipped.items())]


def captured(ws: Workspace, result: capturing.Capture | None) -> Captured:
    head = ws.store.head()
    return {
        "id": head.main.id,
        "created": bool(result and result.step),
        "description": head.main.description,
        "time": iso_time(head.main.time),
        "skipped": skipped(ws.store.tree(head.disk).meta),
        "warnings": ws.take_warnings(),
    }


def snapshot(ws: Workspace, caller: Caller, message: str | None = None) -> Captured:
    was_new = not ws.eyes.is_daemon and ws.store.is_new()
    with session(ws, caller):
        if was_new and ws.scanned_tree:  # the session has just made the first capture
            return captured(ws, None)
        if batches := open_batches.read(ws):
            ws.warnings.append(f"the batch '{batches[0].label}' is open: its step comes when it ends")
            return captured(ws, None)
        return captured(ws, capturing.capture(ws, label=message, kind="write" if message else None))


def _ref(name: str) -> str:
    return TAGS + escape_save(name)


def _on_disk(ws: Workspace) -> State:
    if not open_batches.read(ws):
        capturing.capture(ws, everything=True)
        return capturing.pin_disk(ws)
    tree = capturing.peek(ws, everything=True)
    if tree.oid == ws.store.head().disk.tree:
        return capturing.pin_disk(ws)
    return capturing.pin(ws, tree, "rescue", "in the middle of a batch")


def tag(
    ws: Workspace, caller: Caller, name: str | None = None, message: str = "", force: bool = False
) -> Saved:
    if name is not None:
        naming.check_name(name)
    with session(ws, caller):
        store = ws.store
        if name is None:
            stem = time.strftime("%Y-%m-%d_%H-%M-%S")
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            name = next(free for free in names if not store.refs.get(_ref(free)))
        elif store.refs.get(_ref(name)) and not force:
            raise RefusedError(
                f"a save named '{name}' already exists", "choose another name, or add -f to move it"
            )
        ws.app().flush()
        state = _on_disk(ws)
        others = [save for save in store.saves() if save.name != name]
        limit = ws.settings.keep_max_saves
        rolled_off = [] if limit is None else [save.name for save in others[max(0, limit - 1) :]]
        save = Save(name, state, max([time.time(), *(other.time + 1e-5 for other in others[:1])]), message)
        store.move("save", {**dict.fromkeys(map(_ref, rolled_off)), _ref(name): store.write_save(save)})
        ws.audience.announce({**ws.event("save"), "name": name})
        return _saved(ws, save, rolled_off)


def untag(ws: Workspace, caller: Caller, name: str) -> Saved:
    with session(ws, caller):
        saves = ws.store.saves()
        if (save := naming.find_save(saves, name)) is None:
            raise naming.not_found(name, saves)
        ref = next(r for r, oid in ws.store.refs.all(TAGS).items() if ws.store.read_save(r, oid) == save)
        ws.store.move("save", {ref: None})
        ws.audience.announce({**ws.event("save"), "name": save.name})
        return _saved(ws, save, [])


def _saved(ws: Workspace, save: Save, rolled_off: list[str]) -> Saved:
    return {
        "name": save.name,
        "id": save.state.id,
        "time": iso_time(save.time),
        "rolled_off": rolled_off,
        "skipped": skipped(ws.store.tree(save.state).meta),
        "warnings": ws.take_warnings(),
    }
