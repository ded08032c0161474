"""Finds out what supervises a process: a systemd unit, or a container."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterator
from typing import NamedTuple

from statevcs.platform import mounts, processes

_CONTAINER = re.compile(r"docker[-/]([0-9a-f]{64})")


class Unit(NamedTuple):
    name: str
    scope: str


def _cgroups(pid: int) -> str:
    try:
        with open(f"/proc/{pid}/cgroup", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def unit_in(cgroup: str) -> Unit | None:
    """The service that a process belongs to, from its list of control groups."""
    for line in cgroup.splitlines():
        _, controllers, path = line.split(":", 2)
        name = path.rpartition("/")[2]
        if controllers in ("", "name=systemd") and name.endswith(".service") and not name.startswith("user@"):
            return Unit(name, "user" if "/user@" in path else "system")
    return None


def unit_of(pids: Collection[int]) -> Unit | None:
    """The unit whose main process is one of these. A terminal or cron is a unit too, but not the app's."""
    for unit in dict.fromkeys(filter(None, (unit_in(_cgroups(pid)) for pid in pids))):
        command = ["systemctl", f"--{unit.scope}", "show", "-p", "MainPID", "--value", "--", unit.name]
        with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
            if int(subprocess.run(command, capture_output=True, timeout=10).stdout) in pids:
                return unit
    return None


def containers(folder: str) -> Iterator[str]:
    """The ids of the Docker containers that may have the folder mounted. Docker can tell for sure."""
    seen = set(_CONTAINER.findall(_cgroups(os.getpid())))
    for pid in processes.others():
        if (found := _CONTAINER.search(_cgroups(pid))) and found[1] not in seen:
            seen.add(found[1])
            if mounts.may_show(pid, folder):
                yield found[1]
