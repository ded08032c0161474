"""Judges each file that was written, and makes the proposal.

A name alone decides only for a cache. Otherwise the test is what the app does: a file that it never reads
can't hold its data, and one that it loads may, however it is called.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import NamedTuple

from statevcs.host.learning import names, parts
from statevcs.host.learning.evidence import SAMPLE, Evidence, Setting, Write, is_habit, when
from statevcs.model import lineage, parent_of
from statevcs.settings.patterns import exactly, patterns

_STAMP = 100  # bytes


class Doubt(NamedTuple):
    """Writes that will go on making steps."""

    what: str
    writes: list[Write]


class Proposal(NamedTuple):
    settings: list[Setting]
    doubts: list[Doubt]


def _is_text(writes: list[Write]) -> bool:
    return not any(b"\0" in write.old + write.new for write in writes)


def _folder_named(path: str, vocabulary: frozenset[str]) -> str | None:
    folders = reversed(list(lineage(parent_of(path))))
    return next((each for each in folders if names.suggests(os.path.basename(each), vocabulary)), None)


def _kin(path: str) -> str:
    """The pattern for a file and those that differ from it only in a number or a random id."""
    folder, _, name = exactly(path).rpartition("/")
    return f"{folder}/{names.shape(name)}"


def _is_stamp(write: Write) -> bool:
    """One short line, in which only numbers change."""
    old, new = (side.decode("latin-1").strip() for side in (write.old, write.new))
    is_line = all(len(side) < _STAMP and side.isprintable() for side in (old, new))
    return is_line and (write.change != "modified" or names.shape(old) == names.shape(new))


def _by_name(pattern: str, writes: list[Write], evidence: Evidence) -> Setting | None:
    """Caches, locks and logs."""
    path, why = writes[0].path, when(writes)
    name = os.path.basename(path)
    if folder := _folder_named(path, names.SCRATCH):
        return Setting("passive", exactly(folder) + "/", f"a cache, written {why}")
    if (folder := _folder_named(path, names.TELEMETRY)) and any(write.moment == "idle" for write in writes):
        return Setting("passive", exactly(folder) + "/", f"the app's record of itself, written {why}")
    is_small = all(len(write.old) < SAMPLE > len(write.new) for write in writes)
    at_restart = {(write.moment, write.change) for write in writes if write.moment != "idle"}
    comes_and_goes = at_restart == {("stop", "removed"), ("start", "added")} and not names.suggests(
        path, names.JOURNALS | names.LOGS
    )
    if is_small and at_restart and (names.suggests(name, names.LOCKS) or comes_and_goes):
        return Setting(
            "ignore", pattern, "it marks the app as running; an old one could keep it from starting"
        )
    folder = _folder_named(path, names.LOGS)
    is_log = folder or (names.suggests(name, names.LOGS) and not name.partition(".")[0].isdigit())
    if is_log and _is_text(writes) and not names.suggests(name, names.JOURNALS) and path not in evidence.read:
        pattern = exactly(folder) + "/" if folder else pattern.rstrip("*") + "*"
        if evidence.loaded is None:
            return Setting("passive", pattern, f"a log, written {why}")
        return Setting("ignore", pattern, f"a log, written {why} and never read")
    return None


def _by_habit(pattern: str, writes: list[Write], evidence: Evidence) -> Setting | None:
    """Whole files of any name. The data must be somewhere else."""
    paths, why = {write.path for write in writes}, when(writes)
    name = os.path.basename(writes[0].path)
    if not is_habit(writes) or not evidence.files - paths or names.suggests(writes[0].path, names.JOURNALS):
        return None
    if all(map(_is_stamp, writes)) and any(w.change == "modified" and w.parts is None for w in writes):
        return Setting("passive", pattern, f"only a time or a count, written {why}")
    if names.suggests(name, names.TALLIES):
        return Setting("passive", pattern, f"a tally, written {why}")
    if evidence.loaded is not None and paths.isdisjoint(evidence.loaded):
        is_new_each_time = len(paths) > 1 and all(write.moment == "idle" for write in writes)
        if is_new_each_time or paths.isdisjoint(evidence.read):
            return Setting("passive", pattern, f"written {why}, and not loaded by the app")
    return None


def _covers_data(setting: Setting, own: set[str], evidence: Evidence) -> bool:
    """Whether a widened pattern takes in a file that the app loads."""
    covers = patterns((str(setting.value),)).cover
    others = (evidence.files if evidence.loaded is None else evidence.loaded) - own
    scratch = names.SCRATCH | names.TELEMETRY
    return any(covers(path, False) and not _folder_named(path, scratch) for path in others)


def _explains(found: list[Setting]) -> Callable[[str, bool], bool]:
    return patterns(tuple(str(each.value) for each in found if each.key != "passive_parts")).cover


def _unseen_caches(evidence: Evidence, found: list[Setting]) -> list[Setting]:
    """An app may write its cache only after a change, or after an undo has given its files new times."""
    is_explained = _explains(found)
    folders = {path: _folder_named(path, names.CACHES) for path in evidence.files}
    if all(folders.values()):
        return []
    wanted = set()
    for folder in {folder for path, folder in folders.items() if folder and not is_explained(path, False)}:
        name = os.path.basename(folder)
        is_hidden = name.startswith((".", "__"))  # such a one is made beside each of the user's folders
        if is_hidden or " " not in name:
            wanted.add((exactly(name)[1:] if is_hidden else exactly(folder)) + "/")
    return [Setting("passive", pattern, "a cache, going by its name") for pattern in sorted(wanted)]


def propose(evidence: Evidence, entry: Callable[[str, str], str]) -> Proposal:
    """`entry` words a path and a part as an item of `passive_parts`."""
    groups: dict[str, list[Write]] = {}
    passing = {write.path for write in evidence.writes if write.change != "modified"}
    for write in evidence.writes:
        pattern = _kin(write.path) if write.path in passing else exactly(write.path)
        groups.setdefault(pattern, []).append(write)
    settings, doubts = dict[tuple[str, object], Setting](), []
    for pattern, writes in groups.items():
        path, own = writes[0].path, {write.path for write in writes}
        edits = [write for write in writes if write.change == "modified"]
        has_parts = len(own) == 1 and edits and all(write.parts for write in edits)
        sure, unsure = parts.judge(edits) if has_parts else ({}, [])
        whole = _by_name(pattern, writes, evidence)
        if whole is None and (unsure or not has_parts):
            whole = _by_habit(pattern, writes, evidence)
        if whole and _covers_data(whole, own, evidence):
            whole = whole._replace(value=exactly(path)) if len(own) == 1 else None
        if whole:
            settings.setdefault(whole[:2], whole)
            continue
        for part, seen in sure.items():
            setting = Setting("passive_parts", entry(path, part), f"it changes {when(seen)}")
            settings[setting[:2]] = setting
        if unsure:
            left = [write for write in edits if parts.judge([write, write])[1] or not is_habit([write])]
            doubts.append(Doubt(f"{', '.join(unsure)} in {path}", left or edits))
        elif not has_parts:
            doubts.append(Doubt(path if len(own) == 1 else pattern[1:], writes))
    found = [*settings.values(), *_unseen_caches(evidence, [*settings.values()])]
    doubts = [doubt for doubt in doubts if not _explains(found)(doubt.writes[0].path, False)]
    return Proposal([*found, *_round_a_restart(evidence, found, doubts)], doubts)


def _keeps_a_journal(evidence: Evidence, found: list[Setting]) -> bool:
    """Such an app may fold its journal into its data as it stops, but only after a real change."""
    is_explained = _explains(found)
    named = (path for path in evidence.files if names.suggests(path, names.JOURNALS - names.CONTENT - {"db"}))
    return any(not is_explained(path, False) for path in (*evidence.held, *named))


def _round_a_restart(evidence: Evidence, found: list[Setting], doubts: list[Doubt]) -> list[Setting]:
    if evidence.startup is None:
        return []
    unexplained = [write for doubt in doubts for write in doubt.writes]
    if any(write.moment == "stop" for write in unexplained):
        settings = [Setting("reload.on_stop", "echo", "the app rewrites its data each time that it stops")]
    elif _keeps_a_journal(evidence, found):
        settings = [
            Setting("reload.on_stop", "echo", "the app writes changes as it goes, and may tidy up at its end")
        ]
    else:
        settings = [Setting("reload.on_stop", "step", "any other write as it stops is a change of yours")]
    if late := max((write.after for write in unexplained), default=0):
        reason = f"it was still writing {late:.1f} s after its start"
        settings.append(Setting("reload.startup", f"{math.ceil(late * 12 + 3) / 10:g}s", reason))
    if evidence.stop_signal:
        settings.append(Setting("exec.stop_signal", evidence.stop_signal, "the usual signal did not stop it"))
    return settings
