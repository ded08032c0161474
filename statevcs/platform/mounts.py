"""What is mounted where. Only Linux lists the mounts of each process."""

from __future__ import annotations

import contextlib
import os
import re
import select
import sys
import weakref
from collections.abc import Collection, Iterator

from statevcs.model import is_within
from statevcs.platform import processes

_ONE_SIDED = (
    "fuse",
    "macfuse",
    "osxfuse",
    "9p",
    "virtiofs",
    "vboxsf",
    "vmhgfs",
    "prl_fs",
    "nfs",
    "cifs",
    "smb",
)


def parsed(table: bytes) -> Iterator[tuple[str, str, str]]:
    """For each mount: its id, what part of its filesystem it shows, and where."""

    def unescaped(word: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), word))

    for line in table.splitlines():
        number, _, _, source, point, _ = line.split(b" ", 5)
        yield number.decode(), unescaped(source), unescaped(point)


def _table(process: str) -> Iterator[tuple[str, str, str]]:
    with contextlib.suppress(OSError), open(f"/proc/{process}/mountinfo", "rb") as file:
        yield from parsed(file.read())


def may_show(pid: int, folder: str) -> bool:
    """Whether the process may have the folder mounted. A source is given from the top of its filesystem."""
    sources = (source for _, source, _ in _table(str(pid)) if source != "/")
    return any(each + "/" in folder + "/" or os.path.basename(folder) in each.split("/") for each in sources)


class Mounts:
    """The mounts below some folders. The table is read again only once it has changed."""

    def __init__(self) -> None:
        self._poll, self._known = select.poll(), list(_table("self"))
        with contextlib.suppress(OSError):
            self._poll.register(fd := os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)
            weakref.finalize(self, os.close, fd)

    def below(self, tops: Collection[str]) -> list[tuple[str, str, str]]:
        if self._poll.poll(0):
            self._known = list(_table("self"))
        return [row for row in self._known if any(is_within(row[2], top) for top in tops)]


def mounted_files(paths: Collection[str]) -> dict[str, str]:
    """Those files that are a mount point, or are mounted elsewhere as a container's are; and where."""
    if sys.platform != "linux" or not paths:
        return {}
    by_name: dict[str, list[str]] = {}
    for path in paths:
        by_name.setdefault(os.path.basename(path), []).append(path)
    namespaces = {}
    for process in (*map(str, processes.others()), "self"):
        try:
            namespaces[os.readlink(f"/proc/{process}/ns/mnt")] = process
        except (
            PermissionError
        ):  # another user's: its table can be read all the same, and its first line tells it
            with contextlib.suppress(OSError), open(f"/proc/{process}/mountinfo", "rb", buffering=0) as file:
                namespaces[file.read(16).decode(errors="replace")] = process
        except OSError:
            pass
    found = {}
    for process in namespaces.values():
        for _, source, point in _table(process):
            if process == "self" and point in paths:
                found[point] = point
            for path in by_name.get(os.path.basename(source), ()):
                try:
                    is_same = os.path.samefile(path, f"/proc/{process}/root{point}")
                except OSError:
                    is_same = path.endswith(source)
                if is_same:
                    found.setdefault(path, point)
    return found


def one_sided_filesystem(path: str) -> str | None:
    """The type of the filesystem at `path`, if programs beyond it may hold locks that don't show here."""
    import psutil

    real = os.path.realpath(path)
    mounts = [m for m in psutil.disk_partitions(all=True) if real.startswith(m.mountpoint.rstrip("/") + "/")]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest.fstype if nearest and nearest.fstype.startswith(_ONE_SIDED) else None
