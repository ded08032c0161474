"""Asks about other processes' locks on a file without taking one."""

from __future__ import annotations

import fcntl
import os
import struct
import sys


def holder(fd: int, start: int, length: int, *, readers_too: bool = False) -> int | None:
    """A process with a POSIX write lock on these bytes, or 0 for one whose id is hidden from us."""
    wanted = fcntl.F_WRLCK if readers_too else fcntl.F_RDLCK
    try:
        if sys.platform == "linux":
            question = struct.pack("hhqqi0q", wanted, os.SEEK_SET, start, length, 0)
            kind, _, _, _, pid = struct.unpack("hhqqi0q", fcntl.fcntl(fd, fcntl.F_GETLK, question))
        else:
            question = struct.pack("qqihh", start, length, 0, wanted, os.SEEK_SET)
            _, _, pid, kind, _ = struct.unpack("qqihh", fcntl.fcntl(fd, fcntl.F_GETLK, question))
    except OSError:  # this filesystem has no locks
        return None
    return None if kind == fcntl.F_UNLCK else max(int(pid), 0)
