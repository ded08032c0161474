"""Decides how each SQLite database is read, and whether a restore writes into it, swaps it, or refuses."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from statevcs.drivers.contract import Context, Driver, InPlaceWrite, OpenFile
from statevcs.drivers.sqlite import files
from statevcs.errors import RefusedError
from statevcs.model import SQLITE_MAGIC, Change, Entry, Oid
from statevcs.platform import durable, holders, processes
from statevcs.store import git_files

_STOP_FIRST = (
    "close the app and try again, or run it as `statevcs exec -- COMMAND`, which stops it for a restore"
)


def _user(path: str) -> int | None:
    return holders.locker([path, path + files.SHM])


def _locked(path: str, change: Change, context: Context) -> RefusedError:
    who = processes.described(pid) if (pid := _user(path)) else "another process"
    return RefusedError(
        f"cannot restore {change.path}: {who} has kept it locked for {context.timeout:g} s", _STOP_FIRST
    )


@dataclass(frozen=True)
class _Write:
    path: str
    change: Change
    context: Context
    entry: Entry

    def write(self, keep: Callable[[Entry], Entry]) -> None:
        from statevcs.drivers.sqlite import restore

        old = self.change.old
        assert old is not None
        try:
            restore.write(
                self.entry.oid, self.path, self.context, old.oid, lambda oid: keep(old._replace(oid=oid)).oid
            )
        except FileNotFoundError:
            raise RefusedError(f"{self.change.path} changed during the restore", "try again") from None
        except restore.LockedError:
            raise _locked(self.path, self.change, self.context) from None
        except restore.CorruptError as error:
            raise RefusedError(f"cannot restore {self.change.path}: {error}", _STOP_FIRST) from None

    def close(self) -> None:
        pass


class SqliteDatabases(Driver):
    name = "sqlite"
    side_suffixes = (*files.SIDECARS, files.DOT_LOCK)

    def recognises(self, file: OpenFile) -> bool:
        return file.start.startswith(SQLITE_MAGIC) or (
            bool(file.start) and files.is_being_created(file.path, file.start)
        )

    def read(self, file: OpenFile, context: Context) -> Oid | None:
        from statevcs.drivers.sqlite import snapshot

        return snapshot.read(files.File(file.path, file.fd), context, file.previous)

    def is_paged(self, start: bytes) -> bool:
        return start.startswith(SQLITE_MAGIC)

    def main_file(self, path: str) -> str | None:
        return files.main_file(path)

    def side_files(self, path: str) -> Sequence[str]:
        return [path + suffix for suffix in files.SIDECARS] if files.has_room_for_sidecars(path) else ()

    def is_side_file(self, path: str) -> bool:
        return files.is_side_file(path)

    def side_stamp(self, path: str) -> bytes:
        return files.side_stamp(path)

    def note_stored(self, store: str, paths: Sequence[str]) -> None:
        git_files.show_as_text(store, list(paths))

    def prepare(self, path: str, change: Change, context: Context) -> InPlaceWrite | None:
        if not files.is_database(path):
            return None
        from statevcs.drivers.sqlite import sharing

        if not context.force and (unshared := sharing.obstacle(path)):
            raise RefusedError(
                f"cannot restore {change.path} while {unshared[0]} has it: {unshared[1]}",
                f"{_STOP_FIRST}; if no app has it, --force goes ahead",
            )
        if (obstacle := _obstacle_to_writing(path, change, context)) is None:
            from statevcs.drivers.sqlite import restore

            assert change.new
            fitted = restore.fit(context.content, change.new.oid, files.peek(path, 100) or b"")
            context.content.objects.flush()
            return _Write(path, change, context, change.new._replace(oid=fitted))
        if not context.force and (pid := _user(path)):
            raise RefusedError(
                f"cannot restore {change.path} while {processes.described(pid)} has it open: {obstacle}",
                _STOP_FIRST,
            )
        return None

    def make_way(self, path: str, replacement: str | None, keep: Callable[[str], None]) -> None:
        """Beside another database's log or journal, a database would be corrupted."""
        if not files.sidecars(path):
            return
        if files.is_database(path):
            from statevcs.drivers.sqlite import restore

            if _is_stock(path):
                restore.fold_sidecars_in(path)
        elif replacement is None or not files.is_database(replacement):
            return
        for suffix in files.sidecars(path):
            if suffix != files.SHM and any(files.peek(path + suffix, 8) or b""):
                keep(suffix)
            durable.remove(path + suffix)
        durable.sync(os.path.dirname(path))


def _is_stock(path: str) -> bool:
    return not any((files.peek(path, 21) or b"")[20:])


def _obstacle_to_writing(path: str, change: Change, context: Context) -> str | None:
    """Why the restore can't go through SQLite, into the file that is there."""
    from statevcs.drivers.sqlite import header, restore

    if not _is_stock(path):
        return "it has reserved bytes, as for checksums or encryption, so it is only restored byte for byte"
    try:
        # Found out now, a lock refuses the restore before anything has changed.
        restore.wait_until_writable(path, context.timeout)
    except restore.LockedError:
        if context.force:
            return "it is locked"
        raise _locked(path, change, context) from None
    except restore.CorruptError as error:
        return f"it is corrupt ({error})"
    except PermissionError:
        return "it is read-only"
    head = files.peek(path, header.LENGTH) or b""
    if not files.has_room_for_sidecars(path):
        return "its name is too long for SQLite to keep a journal beside it"
    if header.stock_size(head, os.path.getsize(path)) is None and not header.is_wal(head):
        return "it is corrupt, or holds bytes that are not SQLite's"
    if change.new is None or change.new.kind != "file":
        return "that state holds no database there"
    return restore.misfit(context.content, change.new.oid, head)
