"""What a format offers. Each is a module that defines `FORMAT`, and is listed in `__init__.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from statevcs.formats.version import Version

KIB = 1024
MIB = 1024 * KIB

Role = Literal["file", "hunk", "added", "removed", "changed", "context", "note"]


class DiffLine(NamedTuple):
    """One line of a diff. The text includes its `+`, `-` or `~`, so it reads without colour."""

    role: Role
    text: str


class Pages(NamedTuple):
    """The present version, cut or padded to `size`, with the pages at these offsets replaced."""

    size: int
    replaced: Mapping[int, bytes]
    page_size: int


class Merged(NamedTuple):
    content: bytes | Pages
    taken_back: Sequence[DiffLine] = ()
    """What the merge does to the present version, for a dry run. Optional."""


class Format(NamedTuple):
    """One kind of content.

    Each function sets its own size limit, as with `version.read(limit)`, and raises only what is in
    `errors.py`. After an `UnreadableError` the next format that fits the file is tried.
    """

    name: str
    summarize: Callable[[Version, Version, bool], list[str]]
    """Masked phrases for (old, new, whether the whole file is secret), the most telling first.

    It runs inside every capture, so it must be quick. With no phrases, the file is called "modified".
    """
    compare: Callable[[Version, Version], Iterable[DiffLine]]
    """The diff of (old, new), with nothing in it if they mean the same. An absent side is empty."""
    unchanged: str = "same values: only formatting, comments or key order changed"
    """What a diff says when the bytes differ and `compare` finds nothing."""
    check: Callable[[Version], object] | None = None
    """Raises unless the content parses soundly."""
    merge: Callable[[Version, Version, Version], Merged] | None = None
    """A step turned `before` into `after`. For (before, after, now), gives `now` without that step."""
    same_meaning: Callable[[Version, Version, Sequence[str]], bool] | None = None
    """Whether (old, new) hold the same data, apart from the parts that these patterns name."""
    differing_parts: Callable[[Version, Version], list[str] | None] | None = None
    """Patterns that name just the parts in which (old, new) differ. None if a difference has no name."""
    lines: Callable[[Version], Iterable[str]] | None = None
    """The content as lines of text, for `search` and `git diff`. For content that doesn't read as it is."""
    differing_lines: Callable[[Version, Version], Iterable[DiffLine]] | None = None
    """Those `lines` that (old, new) don't share, as "removed" and "added", at the cost of the change.

    A line that they do share may be given on both sides.
    """
    take_part: Callable[[Version, Version, str], Merged] | None = None
    """For (old, now, the name of a table), gives `now` with that table as `old` has it."""
