"""Builds the command lines with which statevcs starts itself."""

from __future__ import annotations

import sys


def command_for(folder: str, *arguments: str) -> list[str]:
    # -P keeps a `statevcs.py` in the working folder, which may be the data folder, from being imported.
    return [sys.executable, "-P", "-m", "statevcs", "-C", folder, *arguments]
