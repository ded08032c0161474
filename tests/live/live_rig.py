"""A folder with a real daemon, asked over its socket where a command line would add only its start-up."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
from harness import Folder, wait_for

from statevcs import config, wire
from statevcs.engine import founding, operations
from statevcs.engine.workspace import Caller, Workspace

NEVER = {"settle_ms": 600_000, "max_wait_ms": 600_000}
"""Settings under which only a command captures."""


class Rig(Folder):
    def __init__(self, path, spawn):
        super().__init__(path)
        self.spawn, self.outside = spawn, self.path.parent
        self.log = self.outside / "daemon.log"

    def found(self, settings=(), store=None):
        self.place = founding.found(str(self.path), store and str(store), force=False)[0]
        self.store = Path(self.place.store)
        self.configure({"settle_ms": 30, "reload.settle": "100ms", **dict(settings)})
        return self

    def watch(self, settings=(), *, store=None, prelude="", through=()):
        """`prelude` is Python that the daemon runs first, to stand in for a fault or another system."""
        self.found(settings, store)
        code = textwrap.dedent(prelude) + "\nfrom statevcs.entry import main\nraise SystemExit(main())"
        with open(self.log, "ab") as log:
            command = [*through, sys.executable, "-P", "-c", code, "watch", str(self.path)]
            self.daemon = self.spawn(command, stdin=subprocess.DEVNULL, stderr=log, cwd="/")
        wait_for(self._is_ready, what="the daemon is ready")
        return self

    def _is_ready(self):
        assert self.daemon.poll() is None, self.log.read_text()
        if connection := wire.connect(str(self.store)):
            with connection:
                return connection.call("status", {})["ready"]

    def configure(self, settings):
        config.update(str(self.store / "config.toml"), settings)
        if connection := wire.connect(str(self.store)):
            with connection:
                connection.call("reload", {})

    def call(self, op, **args):
        with wire.connect(str(self.store)) as connection:
            return connection.call(op, args)

    def call_with_no_daemon(self, op, **args):
        return operations.call(Workspace(self.place), Caller(os.getpid()), op, args)

    def put(self, name, content):
        self.write(name, content)
        return self.call("snapshot")["id"]

    def current(self):
        return self.call("status")["current"]

    def described(self):
        return [(step["kind"], step["description"]) for step in self.call("history")["steps"]]

    def stored(self, name, ref="main"):
        command = ["git", "--git-dir", str(self.store), "cat-file", "blob", f"{ref}:{name}"]
        done = subprocess.run(command, capture_output=True)
        return None if done.returncode else done.stdout

    def sees(self, name, content):
        """Writes a file, and waits for the daemon to capture it unasked."""
        self.write(name, content)
        self.wait_until_stored(name, content)

    def wait_until_stored(self, name, content):
        wait_for(lambda: self.stored(name) == content.encode(), what=f"{name} is captured")

    def python(self, code, *arguments, **options):
        """A separate program, run in the data folder, that is talked to by lines."""
        command = [sys.executable, "-P", "-u", "-c", textwrap.dedent(code), *map(str, arguments)]
        pipe = subprocess.PIPE
        return self.spawn(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, cwd=self.path, **options)

    def load(self, seconds=1.0):
        """The share of a core that the daemon takes. A spinning one gets far more, even on a busy machine."""
        process = psutil.Process(self.daemon.pid)
        return process.cpu_percent(seconds) / 100

    @contextlib.contextmanager
    def raw(self):
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(20)
            wire.reach(str(self.store), sock.connect)
            with sock.makefile("rb") as lines:
                yield Raw(sock, lines)


class Raw:
    """A client as an app in another language would write it."""

    def __init__(self, sock, lines):
        self.socket, self._lines = sock, lines

    def send(self, message):
        self.socket.sendall(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")

    def read(self):
        """None once the daemon has hung up."""
        with contextlib.suppress(ConnectionResetError):
            return json.loads(self._lines.readline() or "null")

    def ask(self, op, **args):
        self.send({"v": 1, "op": op, "args": args})
        return self.read()


def tell(process, line=""):
    process.stdin.write(line + "\n")
    return hear(process)


def hear(process):
    line = process.stdout.readline()
    assert line, f"the program ended with {process.wait()}"
    return line.rstrip(os.linesep)
