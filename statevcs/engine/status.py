"""Sums up a data folder: where its history stands, and whether capture works."""

from __future__ import annotations

import os

from statevcs.engine import backup, browsing, capturing, notices, open_batches, recovering, saving
from statevcs.engine.workspace import Caller, Workspace
from statevcs.errors import DamagedError, StatevcsError, explain
from statevcs.history import timeline
from statevcs.replies import Status
from statevcs.store import layout
from statevcs.store.refs import TAGS
from statevcs.text import iso_time


def status(ws: Workspace, caller: Caller) -> Status:
    """What can be told from the store and the folder. A daemon adds what only it knows."""
    ws.refresh_settings()
    reply: Status = {
        "watching": False,
        "pid": None,
        "ready": True,
        "healthy": True,
        "mode": None,
        "folder": ws.root,
        "store": ws.place.store,
        "current": None,
        "description": None,
        "time": None,
        "undo": 0,
        "redo": 0,
        "saves": 0,
        "size": 0,
        "skipped": [],
        "busy": [],
        "batches": [],
        "subscribers": [],
        "backup": backup.last(ws.place.store),
        "error": None,
        "hint": None,
        "warnings": [],
    }
    if bad := ws.settings_error:
        reply["error"] = f"{bad.message}; the last good settings are in force"
        reply["hint"] = bad.hint
    for part in (_check_capture, _describe_history):
        try:
            part(ws, caller, reply)
        except (OSError, StatevcsError) as error:
            fail(reply, explain(error))
            if isinstance(error, DamagedError):
                ws.scanned_tree = None  # a daemon then takes a look, and mends it
    batches = [batch for batch in open_batches.read(ws) if not batch.is_over]
    reply["batches"] = [{"label": batch.label, "owner": batch.name.rstrip(",")} for batch in batches]
    reply["warnings"] = [*ws.recent_warnings, *notices.read(ws.place.store)]
    if ws.journal.is_open() and ws.lock.is_held():
        reply["warnings"].append("a restore is under way")
    reply["size"] = layout.size(ws.place.store)
    return reply


def fail(reply: Status, error: StatevcsError) -> None:
    if reply["healthy"]:
        reply["healthy"], reply["error"], reply["hint"] = False, error.message, error.hint


def _check_capture(ws: Workspace, caller: Caller, _reply: Status) -> None:
    browsing.catch_up(ws, caller)
    if not os.path.isdir(ws.root):
        raise capturing.folder_is_missing(ws)
    if not ws.lock.is_held() and (pending := ws.journal.read()) and pending.stuck:
        raise recovering.stuck_error()


def _describe_history(ws: Workspace, _caller: Caller, reply: Status) -> None:
    if ws.store.is_new():
        return
    head = ws.store.head()
    reply["current"], reply["description"] = head.main.id, head.main.description
    reply["time"] = iso_time(head.main.time)
    reply["undo"] = timeline.undo_depth(head, ws.latest[0].keep_max_steps)
    reply["redo"] = timeline.redo_depth(head)
    reply["saves"] = len(ws.store.refs.names(TAGS))
    reply["skipped"] = saving.skipped(ws.store.tree(head.disk).meta)
