"""Finds the other processes that have a file open, mapped or locked."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import signal
import sys
from collections.abc import Collection, Iterator

from statevcs.platform import processes


def may_be_held(path: str) -> bool:
    """A cheap test: the kernel grants a lease only on a file that nobody else has open or mapped.

    A lease would hold up whoever opens the file next, so this is only for files that a restore replaces.
    """
    if sys.platform != "linux":
        return True
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        return error.errno != errno.ELOOP
    try:
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end this process
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        return True
    finally:
        os.close(fd)
    return False


def search(
    paths: Collection[str], *, readers_too: bool = False, among: Collection[int] = ()
) -> dict[str, int]:
    """A process for each of these paths that is mapped, or open for writing. This looks at every process."""
    import psutil

    found: dict[str, int] = {}
    prefix = os.fsencode(os.path.commonpath(list(paths) or ["/"]).partition("\n")[0])
    for pid in (among or processes.others()) if paths else ():
        held = [path for path, _ in processes.mappings(pid, prefix)]
        with contextlib.suppress(psutil.Error, OSError, KeyError):
            files = psutil.Process(pid).open_files()
            held += [file.path for file in files if readers_too or getattr(file, "mode", "w") != "r"]
        found.update({path: pid for path in held if path in paths})
    return found


def _locks(paths: Collection[str]) -> Iterator[tuple[str, int]]:
    """`READ` or `WRITE`, and a pid. Unlike open files, these show for every user's processes. Linux only."""
    devices = {status.st_ino: status.st_dev for status in map(os.stat, filter(os.path.exists, paths))}
    with contextlib.suppress(OSError), open("/proc/locks") as file:
        for _, kind, _, mode, pid, place, *_ in map(str.split, file):
            if kind != "POSIX" or int(pid) <= 0:
                continue
            major, minor, inode = place.split(":")
            # On btrfs and overlays `stat` gives another device, and only the open files can confirm it.
            if int(inode) in devices and (
                devices[int(inode)] == os.makedev(int(major, 16), int(minor, 16))
                or search(paths, readers_too=True, among=[int(pid)])
            ):
                yield mode, int(pid)


def locker(paths: Collection[str]) -> int | None:
    """The process with a write lock on one of these files, else a read lock, else one of them open."""
    pids = dict(_locks(paths))
    return pids.get("WRITE") or pids.get("READ") or next(iter(search(paths, readers_too=True).values()), None)
