"""Keeps plain values in a file whose loss or damage costs only time."""

from __future__ import annotations

import contextlib
import marshal
import zlib
from typing import Any

from statevcs.platform import durable


def load(path: str, version: bytes) -> Any:
    """None unless the file is whole, and was saved with this version."""
    with contextlib.suppress(OSError, ValueError, EOFError, TypeError), open(path, "rb") as file:
        check, body = file.read(len(version) + 4), file.read()
        if check == version + zlib.crc32(body).to_bytes(4):
            return marshal.loads(body)
    return None


def save(path: str, version: bytes, value: Any) -> None:
    body = marshal.dumps(value)
    with contextlib.suppress(OSError):
        durable.replace(path, version + zlib.crc32(body).to_bytes(4) + body, synced=False)
