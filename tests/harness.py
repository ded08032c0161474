"""Drives the real `statevcs` program on a scratch folder, as a person would."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from statevcs import locks

PROGRAM = [sys.executable, "-P", "-m", "statevcs"]


def wait_for(condition, timeout=20.0, what=None):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"still not true after {timeout} s: {what or condition}")
        time.sleep(0.02)
    return value


def need(program):
    """The path of a real program. Without it the test is skipped, except in CI."""
    if path := shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def picture(root):
    """All that a state should hold of a folder: kinds, bytes, modes and link targets."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".statevcs"]
        for name in folders + files:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                entry = ("link", os.readlink(path))
            elif stat.S_ISREG(mode):
                entry = ("file", stat.S_IMODE(mode), Path(path).read_bytes())
            else:
                entry = ("folder" if stat.S_ISDIR(mode) else "special", stat.S_IMODE(mode))
            found[os.path.relpath(path, root)] = entry
    return found


class Folder:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.store = self.path / ".statevcs"
        self.has_daemon = False
        self._daemons = []

    def __truediv__(self, name):
        return self.path / name

    def command(self, *arguments):
        return [*PROGRAM, "-C", str(self.path), *map(str, arguments)]

    def run(self, *arguments, status=0, **options):
        """Checks the exit status, unless that is None."""
        options = {"text": True, "errors": "surrogateescape", **options}
        if not options["text"]:
            del options["errors"]
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(self.command(*arguments), capture_output=True, timeout=120, **options)
        assert "Traceback" not in str(done.stderr) and "internal error" not in str(done.stderr), done.stderr
        assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, command, *arguments, **options):
        return json.loads(self.run(command, "--json", *arguments, **options).stdout)

    def git(self, *arguments):
        command = ["git", "--git-dir", str(self.store), *arguments]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout

    def assert_sound(self):
        command = ["git", "--git-dir", str(self.store), "fsck", "--strict", "--no-dangling"]
        with locks.pack_lock(str(self.store)).held():
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    def init(self, *options):
        self.store = Path(self.json("init", *options)["store"])
        return self

    def start(self, *options):
        reply = self.json("start", *options)
        self.store, self.has_daemon = Path(reply["store"]), True
        self._daemons.append(psutil.Process(reply["pid"]))
        return reply["pid"]

    def stop(self):
        self.run("stop")
        self.has_daemon = False

    def kill(self):
        os.kill(pid := locks.daemon_pid(str(self.store)), signal.SIGKILL)
        # Its other threads can keep its lock and socket for a moment after it shows as dead.
        wait_for(lambda: is_gone(pid) and locks.daemon_pid(str(self.store)) != pid)
        self.has_daemon = False

    def close(self):
        """Ends the daemons that this test started, a client's too, with whatever they are running."""
        if pid := locks.daemon_pid(str(self.store)):
            self._daemons.append(psutil.Process(pid))
        for daemon in self._daemons:
            try:
                for process in [*daemon.children(), daemon]:
                    process.kill()
            except psutil.NoSuchProcess:
                pass

    def set(self, key, *values):
        self.run("config", "set", key, *values)

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.path / name).read_text()

    def step(self, name, content):
        """Writes a file and makes sure that it is captured. Returns the step's id."""
        self.write(name, content)
        return self.json("snapshot")["id"]

    def status(self):
        return self.json("status", status=None)

    def steps(self, *options):
        return self.json("history", *options)["steps"]

    def ids(self, *options):
        return [step["id"] for step in self.steps(*options)]

    def wait_for_step(self, state_id):
        wait_for(lambda: self.status()["current"] == state_id, what=f"the current step is @{state_id}")

    def picture(self):
        return picture(self.path)
