"""Finds out a recipe's parameters from the data folder and the process list. It connects to nothing."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping

import psutil

from statevcs.model import is_within

_SYSTEM_NGINX = ("/etc/nginx", "/usr/local/etc/nginx", "/opt/homebrew/etc/nginx")


def discover(recipe: str, data_dir: str, given: Mapping[str, str]) -> dict[str, str]:
    """`data_dir` is a real path, and the paths in `given` and in the result are absolute."""
    finder = {"nginx": _nginx, "redis": _redis, "signal": _signal, "docker-compose": _compose}.get(recipe)
    return finder(data_dir, given) if finder else {}


def _processes(*names: str) -> Iterator[psutil.Process]:
    return (found for found in psutil.process_iter(["name"]) if (found.info["name"] or "").startswith(names))


def _first_file(folders: tuple[str, ...], names: tuple[str, ...]) -> str:
    paths = (os.path.join(folder, name) for folder in folders for name in names)
    return next(filter(os.path.isfile, paths), "")


def _signal(data_dir: str, _given: Mapping[str, str]) -> dict[str, str]:
    files = glob.glob("*.pid", root_dir=data_dir)
    return {"pidfile": os.path.join(data_dir, files[0])} if len(files) == 1 else {}


def _compose(data_dir: str, _given: Mapping[str, str]) -> dict[str, str]:
    names = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
    return {"file": _first_file((data_dir, os.path.dirname(data_dir)), names)}


def _redis(data_dir: str, given: Mapping[str, str]) -> dict[str, str]:
    for process in _processes("redis-server", "valkey-server"):
        with contextlib.suppress(psutil.Error):
            # Redis changes into the folder where it keeps its data.
            if not is_within(process.cwd(), data_dir):
                continue
            found = {"aof": "yes" if any(f.path.endswith(".aof") for f in process.open_files()) else "no"}
            if given.keys() & {"host", "port", "socket"}:
                return found
            listening = [c.laddr for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
            sockets = [str(c.laddr) for c in process.net_connections("unix") if c.laddr]
            if sockets:
                found["socket"] = os.path.join(process.cwd(), sockets[0])
            elif listening:
                # A cluster's bus has the higher port.
                host, port = min(listening, key=lambda address: address[::-1])
                found |= {"host": {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), "port": str(port)}
            return found
    return {}


def _nginx_masters() -> Iterator[dict[str, str]]:
    """The options of each running nginx. Its title holds its command line, joined by spaces."""
    for process in _processes("nginx"):
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline()).strip()
            if not title.startswith("nginx: master process"):
                continue
            options = dict(re.findall(r" -([cpg]) ?(.+?)(?= -[a-zA-Z]|$)", title))
            prefix = os.path.join(process.cwd(), options["p"]) if "p" in options else ""
            if "c" in options:
                yield {
                    "config": os.path.join(prefix, options["c"]),
                    "prefix": prefix,
                    "directives": options.get("g", ""),
                    "program": process.exe() if os.path.exists(process.exe()) else "",
                }


def _nginx(data_dir: str, given: Mapping[str, str]) -> dict[str, str]:
    wanted = os.path.realpath(given.get("config") or data_dir)
    masters = (m for m in _nginx_masters() if os.path.isabs(m["config"]))
    found = next((m for m in masters if is_within(os.path.realpath(m["config"]), wanted)), None)
    is_system = any(is_within(wanted, folder) for folder in _SYSTEM_NGINX)
    if found is None:
        folders = (data_dir, os.path.join(data_dir, "conf"))
        found = {"config": _first_file(folders, ("nginx.conf",)), "prefix": "" if is_system else data_dir}
    found |= given
    if not found.get("program"):
        found["program"] = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or ""
    source = found.get("directives", "")
    with contextlib.suppress(OSError), open(found["config"], errors="surrogateescape") as file:
        source += "\n" + re.sub(r"(?m)(^|[\s;])#.*", r"\1", file.read())
    if pid := re.search(r"""(?:^|[;}])\s*pid\s+(["']?)(.+?)\1\s*;""", source):
        path = os.path.join(found["prefix"], pid[2])
        found["pidfile"] = path if os.path.isabs(path) else ""
    return found
