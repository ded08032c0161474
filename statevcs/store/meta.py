"""Encodes what a state records beside its files: modes, owners, ignore rules and skipped paths."""

from __future__ import annotations

import json

from statevcs.errors import DamagedError
from statevcs.model import Meta, Owner
from statevcs.platform.encoding import local_path, shared_path

_DEFAULTS = ("file_mode", "program_mode", "folder_mode", "root_mode")


def _local(path: str) -> str:
    if {"", ".", ".."}.intersection(path.split("/")) or "\0" in path:
        raise ValueError(f"it holds the unsafe path {path}")
    return local_path(path)


def _owner(text: str) -> Owner:
    uid, gid = (int(number) & 0xFFFFFFFF for number in text.split(":"))
    return uid, gid


def encode(meta: Meta) -> bytes:
    record: dict[str, object] = {
        **{name: f"{getattr(meta, name):04o}" for name in _DEFAULTS},
        "modes": {shared_path(path): f"{mode:04o}" for path, mode in meta.modes.items()},
        "ignore": meta.ignore,
        "skipped": {shared_path(path): reason for path, reason in meta.skipped.items()},
    }
    if meta.places:
        record["places"] = meta.places
    if meta.owners:
        record["owners"] = {shared_path(path): f"{uid}:{gid}" for path, (uid, gid) in meta.owners.items()}
    # One item a line, so that a change to it makes a short `git diff`.
    return json.dumps(record, sort_keys=True, separators=(",\n", ": ")).encode() + b"\n"


def decode(data: bytes) -> Meta:
    try:
        record = json.loads(data)
        file, program, folder, root = (int(record[name], 8) & 0o7777 for name in _DEFAULTS)
        return Meta(
            file,
            program,
            folder,
            root,
            modes={_local(path): int(mode, 8) & 0o7777 for path, mode in record["modes"].items()},
            ignore=tuple(map(str, record["ignore"])),
            skipped={_local(path): str(reason) for path, reason in record["skipped"].items()},
            places=tuple(map(_local, record.get("places", ()))),
            owners={path and _local(path): _owner(text) for path, text in record.get("owners", {}).items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"a state's record of modes and rules doesn't read: {error}") from None
