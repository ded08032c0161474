"""A database's file and side files, looked at from outside: read-only, and with none of SQLite's locks.

Closing any descriptor of a file drops all of this process's POSIX locks on it. A restore holds such locks,
so it holds `connected` too, and any other thread that wants to open a database waits for that.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import threading
import time
from typing import NamedTuple

from statevcs.drivers.contract import read_at, unreadable
from statevcs.drivers.sqlite import header
from statevcs.model import SQLITE_MAGIC
from statevcs.platform import byte_locks

WAL, SHM, JOURNAL = SIDECARS = ("-wal", "-shm", "-journal")
DOT_LOCK = ".lock"
"""The folder that stands for a lock under SQLite's `unix-dotfile`, and in its builds for WebAssembly."""
JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
TICK = 0.02
"""File times move in steps that are shorter than this, except on filesystems that keep whole seconds."""
READ_ONLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_LONGEST_NAME = 255
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)

connected = threading.RLock()


class Stamp(NamedTuple):
    """Differs after each write to a file, unless that came in the same tick as the one before."""

    inode: int
    size: int
    modified: int
    changed: int

    @staticmethod
    def of(status: os.stat_result) -> Stamp:
        return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def age(self) -> float:
        return abs(time.time_ns() - self.changed) / 1e9

    def is_young(self) -> bool:
        """Whether the file could still be written without this stamp changing."""
        return self.age() < (TICK if self.changed % 1_000_000_000 else 2 + TICK)


def stamp_at(path: str) -> Stamp | None:
    """None unless a regular file is there."""
    try:
        status = os.lstat(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise unreadable(error) from None
    return Stamp.of(status) if stat.S_ISREG(status.st_mode) else None


class File(NamedTuple):
    """A database or a side file, open for reading."""

    path: str
    fd: int

    def read_at(self, offset: int, length: int) -> bytes:
        return read_at(self.fd, offset, length)

    def stamp(self) -> Stamp:
        return Stamp.of(os.fstat(self.fd))

    def is_in_place(self) -> bool:
        """Whether its name still leads to it."""
        named = stamp_at(self.path)
        return named is not None and named.inode == self.stamp().inode

    def head(self) -> bytes:
        return self.read_at(0, header.LENGTH)

    def writer(self) -> int | None:
        """Who holds the lock under which the database's own file is written. 0 is an unknown process."""
        pid = byte_locks.holder(self.fd, header.LOCK_BYTES + 2, 510)
        return 0 if pid is None and os.path.isdir(self.path + DOT_LOCK) else pid

    def locker(self) -> int | None:
        """Who holds any of SQLite's POSIX locks. In WAL mode, each open connection holds one."""
        return byte_locks.holder(self.fd, header.LOCK_BYTES, 512, readers_too=True)


def open_side(path: str, closing: contextlib.ExitStack) -> File | None:
    """None unless a regular file is there. Not for the `-shm`, which carries locks."""
    if stamp_at(path) is None:
        return None
    try:
        fd = os.open(path, READ_ONLY)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise unreadable(error) from None
    closing.callback(os.close, fd)
    return File(path, fd)


def peek(path: str, size: int) -> bytes | None:
    """Waits for other threads' connections to close, since it would drop their locks."""
    with connected, contextlib.suppress(OSError):
        fd = os.open(path, READ_ONLY)
        try:
            return os.pread(fd, size, 0)
        finally:
            os.close(fd)
    return None


def is_database(path: str) -> bool:
    return os.path.isfile(path) and peek(path, len(SQLITE_MAGIC)) == SQLITE_MAGIC


def is_being_created(path: str, start: bytes) -> bool:
    """A first transaction writes the header last. Until then the file is empty, or begins with a hole."""
    if any(start[:16]) or not os.path.isfile(path + JOURNAL):
        return False
    journal = peek(path + JOURNAL, 20)
    return journal is not None and journal[:8] in (b"", bytes(8), JOURNAL_MAGIC) and not any(journal[16:])


def main_file(path: str) -> str | None:
    """The database that `path` would belong to, going by its name alone."""
    if path.endswith(DOT_LOCK):
        return path.removesuffix(DOT_LOCK) or None
    return path.rpartition("-")[0] if path.endswith(SIDECARS) else None


def is_side_file(path: str) -> bool:
    if not (main := main_file(path)) or not os.path.isfile(main):
        return False
    if os.path.lexists(path) and os.path.isdir(path) != path.endswith(DOT_LOCK):
        return False
    start = peek(main, len(SQLITE_MAGIC))
    return start == SQLITE_MAGIC or (
        start is not None and path.endswith((JOURNAL, DOT_LOCK)) and is_being_created(main, start)
    )


def sidecars(path: str) -> list[str]:
    """The suffixes of those that are there."""
    return [s for s in SIDECARS if os.path.isfile(path + s) and not os.path.islink(path + s)]


def is_obstructed(path: str) -> bool:
    """SQLite would fail on a folder or a link that has a sidecar's name, and wait for ever on a pipe."""
    return any(os.path.lexists(path + suffix) and stamp_at(path + suffix) is None for suffix in SIDECARS)


def has_room_for_sidecars(path: str) -> bool:
    return len(os.fsencode(os.path.basename(path) + JOURNAL)) <= _LONGEST_NAME


def side_stamp(path: str) -> bytes:
    """A commit either writes to the log, or ends the journal."""
    stamps = [stamp for suffix in (WAL, JOURNAL) if (stamp := stamp_at(path + suffix)) and stamp.size]
    if any(stamp.is_young() for stamp in stamps):
        return os.urandom(8)
    return b" ".join(b"%d %d %d" % stamp[:3] for stamp in stamps)
