"""Tells the changes that are somebody's edits from those that only follow from the rules."""

from __future__ import annotations

from collections.abc import Sequence

from statevcs.folder.rules import Rules, saw
from statevcs.model import Change, Meta
from statevcs.store.trees import Tree


def edits(
    changes: Sequence[Change], old: Meta, new: Meta, rules: Rules, step: Tree | None = None
) -> list[Change]:
    """`changes` without passive paths, and without paths that one side ignored or skipped.

    A path that comes back into view is an edit all the same if it differs from what `step` saw there.
    """
    is_same_view = old.ignore == new.ignore and old.skipped.keys() == new.skipped.keys()
    if is_same_view and not rules.passive.lines:
        return list(changes)
    found = []
    for change in changes:
        path, entry = change.path, change.new or change.old
        is_folder = entry is not None and entry.kind == "folder"
        if rules.passive.cover(path, is_folder) or (change.new is None and not saw(new, path, is_folder)):
            continue
        if change.old is not None or saw(old, path, is_folder):
            found.append(change)
        elif step and saw(step.meta, path, is_folder) and step.entry(path) != change.new:
            found.append(change._replace(old=step.entry(path)))
    return found
