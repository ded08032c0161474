"""The rows of the timeline at one moment, read from the store no further than they are wanted."""

from __future__ import annotations

import bisect
import itertools
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from statevcs.engine import browsing
from statevcs.replies import Step
from statevcs.ui.backend import Backend

MARGIN = 200
"""How many rows are read ahead."""


class Row(NamedTuple):
    graph: str
    step: Step


def stamp(backend: Backend) -> tuple[int, ...]:
    """Differs after any move of the refs, whichever process made it."""
    try:
        status = os.stat(backend.reading.store.log.path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


class Listing:
    """Rows come by falling id and are only ever added, so the screen may look while a thread reads."""

    def __init__(self, backend: Backend) -> None:
        self.current = backend.reading.store.head().main.id
        self.rows: list[Row] = []
        self.graph_width = 0
        self.is_whole = False
        self._unread = backend.draw(browsing.steps(backend.reading, everything=True), self.current)
        self._mutex = threading.Lock()
        self.read_more()

    def read_more(self) -> None:
        with self._mutex:
            before = len(self.rows)
            try:
                for graph, step in itertools.islice(self._unread, MARGIN):
                    self.graph_width = max(self.graph_width, len(graph))
                    self.rows.append(Row(graph, step))
            finally:
                self.is_whole = len(self.rows) - before < MARGIN
        time.sleep(0.001)  # lets the screen's thread run

    def reaches(self, state_id: int) -> bool:
        return self.is_whole or self.rows[-1].step["id"] <= state_id

    def read_to(self, state_id: int, is_wanted: Callable[[], bool]) -> None:
        while not self.reaches(state_id) and is_wanted():
            self.read_more()

    def index_of(self, state_id: int) -> int:
        """The row of this state or, if it has expired, of the next older one."""
        return min(
            bisect.bisect_left(self.rows, -state_id, key=lambda row: -row.step["id"]), len(self.rows) - 1
        )

    def search(self, text: str, start: int, is_wanted: Callable[[], bool], *, back: bool) -> Step | None:
        """The first match after the row `start`, or before it, going round at the end."""
        wanted = text.casefold()

        def first(indexes: range) -> Step | None:
            steps = (self.rows[at].step for at in indexes)
            return next((step for step in steps if _matches(step, wanted)), None)

        if back:
            if found := first(range(start - 1, -1, -1)):
                return found
            self.read_to(0, is_wanted)
            return first(range(len(self.rows) - 1, start - 1, -1))
        at = start + 1
        while is_wanted():
            is_last, end = self.is_whole, len(self.rows)
            if (found := first(range(at, end))) or is_last:
                return found or first(range(start + 1))
            at = end
            self.read_more()
        return None


def _matches(step: Step, wanted: str) -> bool:
    texts = (step["description"], step["time"][:19].replace("T", " "), *step["saves"])
    if wanted[:1] == "@" and wanted[1:].isdigit():
        return wanted == f"@{step['id']}"
    return any(wanted in text.casefold() for text in texts)
