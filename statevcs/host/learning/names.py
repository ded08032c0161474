"""What the name of a file, a key or a column suggests about what it holds."""

from __future__ import annotations

import re


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


SCRATCH = _set("cache caches cached tmp temp thumb thumbs thumbnail thumbnails crashpad pycache")
CACHES = _set("cache caches pycache")
"""A folder of this name is housekeeping, even if it was not seen to be written."""
TELEMETRY = _set("diagnostic diagnostics internal telemetry")
"""A folder of this name is housekeeping if it is written while the app is idle."""
LOGS = _set("log logs logfile")
LOCKS = _set("lock lck lockfile pid singleton")
TALLIES = SCRATCH | _set("heartbeat heartbeats hits metrics statistics stats telemetry uptime views visits")
"""A file or a table of this name holds nothing else."""
BOOKKEEPING = TALLIES | _set(
    "access accessed alive atime boot boots geometry last launches opened ping requests runs seen session "
    "sessions started starts startup tick ticks timestamp viewed visited window"
)
INTERNAL = BOOKKEEPING | _set("meta metadata runtime status")
"""A table of this name holds the app's own keys and values, and none of the user's."""
CONTENT = _set(
    "blob body content contents data docs documents entries events items json kv messages nodes notes "
    "objects "
    "pages payload posts records rows store tasks text todos v val value values"
)
JOURNALS = CONTENT | _set(
    "aof binlog changes commit commits db journal ledger oplog ops raft redo segment wal"
)

_VARYING = re.compile(r"(?<![a-z])(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{7,}|\d+(?:[-_:.T]\d+)*", re.IGNORECASE)


def suggests(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether one of the words in `lastSeen`, `last_seen` or `GPUCache` is in it."""
    return not vocabulary.isdisjoint(
        word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    )


def shape(text: str, wildcard: str = "*") -> str:
    """`text` with its numbers, dates and random ids replaced."""
    return _VARYING.sub(wildcard, text)
