"""What statevcs should do, in memory and with none of its code.

A folder is a dict as `harness.picture` gives it. A rule is a name, and hides each path that has it.
"""

from dataclasses import dataclass


class RefusedError(Exception):
    pass


def above(path):
    parts = path.split("/")
    return ["/".join(parts[:n]) for n in range(1, len(parts))]


def is_folder(entry):
    return entry is not None and entry[0] == "folder"


@dataclass
class View:
    """What a capture saw."""

    files: dict
    rules: frozenset

    def saw(self, path):
        return path in self.files or self.rules.isdisjoint(path.split("/"))


@dataclass
class Step:
    view: View
    left: View
    id: int | None = None


def is_edit(old, new, witness):
    """A path that `old` didn't see is held against `witness`."""
    for path in {*old.files, *new.files}:
        known = old if old.saw(path) else witness
        is_different = old.files.get(path) != new.files.get(path) != known.files.get(path)
        if is_different and new.saw(path) and known.saw(path):
            return True
    return False


class Model:
    def __init__(self):
        self.disk, self.rules = {}, frozenset()
        self.seen = self.look()
        self.line, self.at = [Step(self.seen, self.seen)], 0

    @property
    def step(self):
        return self.line[self.at]

    def look(self):
        return View({p: e for p, e in self.disk.items() if self.rules.isdisjoint(p.split("/"))}, self.rules)

    def _add_step(self):
        self.line[self.at + 1 :] = [Step(self.seen, self.seen)]
        self.at += 1

    def _leave(self, view):
        own = self.step.view
        self.step.left = own if view.files == own.files and view.rules >= own.rules else view

    def capture(self):
        before, self.seen = self.seen, self.look()
        if not is_edit(before, self.seen, self.step.view):
            return
        known = dict(before.files)
        for path, entry in sorted(self.step.view.files.items()):  # what is back in sight was last known so
            if (
                not before.saw(path)
                and self.seen.saw(path)
                and all(is_folder(known.get(p)) for p in above(path))
            ):
                known[path] = entry
        self._leave(View(known, before.rules))
        forms = [form for step in self.line[self.at + 1 : self.at + 2] for form in (step.left, step.view)]
        if any(not is_edit(form, self.seen, before) for form in forms):
            self.at += 1
        else:
            self._add_step()

    def _put_back(self, target, only=None):
        """Whether the disk changed."""
        now, disk = self.look(), dict(self.disk)
        for path in sorted({*now.files, *target.files}):
            entry = target.files.get(path)
            leads_there = only and path in above(only) and is_folder(entry) and not is_folder(disk.get(path))
            if now.saw(path) and target.saw(path) and (only in (None, path, *above(path)) or leads_there):
                disk[path] = entry
        disk = {path: entry for path, entry in disk.items() if entry}
        for folder in {folder for path in disk for folder in above(path)}:
            if not is_folder(disk.setdefault(folder, self.disk.get(folder))):
                raise RefusedError  # it holds something that has to stay
        is_changed, self.disk = disk != self.disk, disk
        self.seen = self.look()
        return is_changed

    def go(self, steps):
        """Undo, or redo. False if there is nowhere to go."""
        to = max(0, min(len(self.line) - 1, self.at + steps))
        if to == self.at:
            return False
        self._leave(self.seen)
        self._put_back(self.line[to].left)
        self.at = to
        return True

    def restore(self, target, only=None):
        before = self.seen
        if self._put_back(target, only):
            self._leave(before)
            self._add_step()
