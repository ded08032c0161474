"""Gets what it can out of a pack that is cut, or has lost its index. libgit2 refuses such a pack whole."""

from __future__ import annotations

import contextlib
import mmap
import os
import zlib
from collections.abc import Iterator

from statevcs.errors import DamagedError
from statevcs.model import Oid
from statevcs.store import loose
from statevcs.store.objects import Objects

_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_BY_OFFSET, _BY_ID = 6, 7
_HEADER_SIZE = 12


def _patched(base: bytes, delta: bytes) -> bytes:
    at, result = 0, bytearray()
    for _ in range(2):  # the two sizes
        while delta[at] & 128:
            at += 1
        at += 1
    while at < len(delta):
        code, at = delta[at], at + 1
        if not code & 128:
            result += delta[at : at + code]
            at += code
            continue
        fields = bytearray(7)
        for bit in (bit for bit in range(7) if code >> bit & 1):
            fields[bit], at = delta[at], at + 1
        start = int.from_bytes(fields[:4], "little")
        result += base[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
    return bytes(result)


def _entries(pack: mmap.mmap) -> Iterator[tuple[int, int, int | Oid, bytes]]:
    """The offset, type, delta base and data of each, up to the first that doesn't read."""
    at = _HEADER_SIZE
    with contextlib.suppress(IndexError, zlib.error):
        for _ in range(int.from_bytes(pack[8:at])):
            start, code = at, pack[at] >> 4 & 7
            while pack[at] & 128:
                at += 1
            at += 1
            base: int | Oid = 0
            if code == _BY_ID:
                base, at = pack[at : at + 20], at + 20
            elif code == _BY_OFFSET:
                distance = pack[at] & 127
                while pack[at] & 128:
                    at += 1
                    distance = (distance + 1) << 7 | pack[at] & 127
                base, at = start - distance, at + 1
            unpacker, data = zlib.decompressobj(), bytearray()
            while not unpacker.eof:
                if not (chunk := pack[at : at + 8192]):
                    return
                data += unpacker.decompress(chunk)
                at += len(chunk) - len(unpacker.unused_data)
            yield start, code, base, bytes(data)


def unpack(objects: Objects, path: str) -> None:
    """Stores each object anew. It is named by what it holds, so a wrong one can't pose as another."""
    if os.path.getsize(path) <= _HEADER_SIZE:
        return
    found: dict[int, Oid] = {}
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pack:
        for offset, code, base, data in _entries(pack):
            with contextlib.suppress(DamagedError, LookupError):
                if code in _KINDS:
                    kind = _KINDS[code]
                else:
                    kind, old = objects.read_any(found[base] if isinstance(base, int) else base)
                    data = _patched(old, data)
                found[offset] = loose.oid_of(kind, data)
                objects.add(found[offset], kind, data)
