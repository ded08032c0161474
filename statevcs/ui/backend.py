"""What the browser is given by the command that opens it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from statevcs.engine.workspace import Workspace
from statevcs.replies import Restored, Saved, Step

Draw = Callable[[Iterable[Step], int], Iterator[tuple[str, Step]]]


@dataclass(frozen=True)
class Backend:
    title: str
    reading: Workspace
    """Only ever read from, by several threads at once."""
    call: Callable[..., Any]
    """Runs an operation by name, in the daemon or in this process."""
    draw: Draw
    word: Callable[[Restored], list[str]]
    """What a restore did, then each way in which it fell short."""
    word_save: Callable[[Saved], list[str]]
    """The same for a save."""
