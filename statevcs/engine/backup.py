"""Backs the store up to a git remote, and brings it back."""

from __future__ import annotations


def last(store: str) -> dict[str, object] | None:
    return None
