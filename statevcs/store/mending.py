"""Mends a store's files and refs. What is damaged is set aside in `damaged/`, never deleted."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace

from statevcs import durable
from statevcs.errors import DamagedError
from statevcs.model import Change, Oid, State
from statevcs.store import packing
from statevcs.store.refs import DISK, MAIN, TAGS
from statevcs.store.store import Store
from statevcs.store.survey import Survey


def logged_refs(store: Store) -> dict[str, Oid | None]:
    """The last value of each ref, by the log. `disk` also moves without a record, so it is left out."""
    refs: dict[str, Oid | None] = {}
    for record in store.log.newest_first():
        for name, oid in record.moves.items():
            refs.setdefault(name, oid)
    return {**refs, DISK: None}


def mend_refs(store: Store, names: list[str]) -> list[str]:
    logged, said = logged_refs(store), []
    for name in names:
        if name.startswith(TAGS):
            with contextlib.suppress(DamagedError):
                if store.refs.get(name):
                    continue  # it is the commit that is damaged
        if os.path.exists(path := f"{store.path}/{name}"):
            store.objects.set_aside(path)
        if name == "packed-refs":
            store.refs.set(
                {ref: oid for ref, oid in logged.items() if oid and not os.path.exists(f"{store.path}/{ref}")}
            )
        else:
            store.refs.set({name: logged.get(name)})
        said.append(f"{name} was empty or damaged, and was set to what the log says")
    return said


def set_damage_aside(store: Store, survey: Survey) -> list[str]:
    objects = store.objects
    for path in survey.bad_files:
        objects.set_aside(path)
    for name in survey.bad_packs:
        with contextlib.suppress(DamagedError):
            for oid in packing.members(objects, name):
                with contextlib.suppress(DamagedError):
                    objects.add(oid, *objects.read_any(oid))
        objects.flush()
        for suffix in (".idx", ".pack"):
            with contextlib.suppress(FileNotFoundError):
                objects.set_aside(os.path.join(objects.pack_folder, name + suffix))
    for path in survey.stale_locks:
        durable.remove(path)
    store.forget_caches()
    return [
        *(f"set the damaged file {os.path.relpath(path, store.path)} aside" for path in survey.bad_files),
        *(f"set the damaged {name} aside, keeping the objects that still read" for name in survey.bad_packs),
        *(f"removed the stale lock {os.path.relpath(path, store.path)}" for path in survey.stale_locks),
    ]


def id_of(store: Store, commit: Oid) -> int | None:
    """The id of a state whose commit doesn't read."""
    with contextlib.suppress(OSError), open(store.index_path, "rb") as file:
        if (at := file.read().find(commit)) >= 0:
            return at // 20
    for record in store.log.newest_first():
        if record.moves.get(MAIN) == commit and record.action not in ("undo", "redo"):
            return record.state
    return None


def salvage(store: Store, state: State, broken: list[str]) -> Oid | None:
    """The tree of a damaged state without its damaged paths, which it records as skipped."""
    if "" in broken:
        return None
    tree = store.tree(state)
    changes = [Change(path, tree.entry(path), None) for path in broken]
    skipped = {**tree.meta.skipped, **dict.fromkeys(broken, "lost to damage in the store")}
    return tree.edited(changes, replace(tree.meta, skipped=skipped)).oid
