"""A web server that takes a brainstorm through stages, and survives being killed in the middle of one.

    settings.json       the topic, and how many ideas to raise
    session.json        how many stages are done
    stages/NAME.json    what each stage produced
    minutes.txt         a line for each stage

An advance writes three of these in one batch, so they never disagree in a step. Open pages follow every
change through server-sent events.
"""

import argparse
import contextlib
import json
import signal
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import statevcs
from statevcs.replies import Event

STAGES = ("ideas", "critique", "shortlist", "plan")
ANGLES = ("Make it smaller", "Make it free", "Do it together", "Do the opposite", "Borrow from nature")
SETTINGS = {"topic": "A better commute", "ideas": 4}


def read(path: Path, default: Any) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return default


def write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.tmp")  # statevcs ignores .*.tmp
    partial.write_text(json.dumps(value, indent=2) + "\n")
    partial.replace(path)


def think(stage: str, settings: dict[str, Any], earlier: dict[str, list[str]]) -> list[str]:
    """Stands in for a model, or for people."""
    if stage == "ideas":
        return [f"{angle}: {settings['topic']}" for angle in ANGLES[: settings["ideas"]]]
    if stage == "critique":
        return [f"Who would pay for '{idea}'?" for idea in earlier["ideas"]]
    if stage == "shortlist":
        return earlier["ideas"][:2]
    return [f"Week {week}: try '{idea}'" for week, idea in enumerate(earlier["shortlist"], 1)]


class Brainstorm:
    def __init__(self, data: Path, vcs: statevcs.Client, pause: float) -> None:
        self.data, self.vcs, self.pause = data, vcs, pause
        # Names the stage being made. Its name is an ignored one, so it outlives the way back from a crash.
        self.intent = data / ".advance.tmp"
        self.working = threading.Lock()  # one change at a time; the callbacks never take it
        self.changed = threading.Condition()
        self.view: dict[str, Any] = {"stages": STAGES, "making": None, "people": []}

    def start(self) -> None:
        # Going back takes back all that was written during the advance, an edit to the settings included.
        settings = read(self.data / "settings.json", SETTINGS)
        if self.vcs.resume():
            with self.vcs.batch("Change the settings"):  # makes no step if they are the same
                write(self.data / "settings.json", settings)
        # The first event is the current state, so this loads the files too.
        self.vcs.subscribe(after_restore=self.load, on_event=self.follow)
        if read(self.intent, None) == len(self.view["results"]):
            self.advance()
        self.intent.unlink(missing_ok=True)

    def follow(self, event: Event) -> None:
        if event["event"] in ("state", "step", "after_restore"):
            with self.changed:
                if not self.view["making"]:  # in the middle of an advance, the files disagree
                    self.load()
                self.publish(step=event["description"])

    def load(self) -> None:
        with self.changed:
            done = STAGES[: read(self.data / "session.json", {"done": 0})["done"]]
            results = {stage: read(self.data / "stages" / f"{stage}.json", []) for stage in done}
            self.publish(settings=read(self.data / "settings.json", SETTINGS), results=results)

    def publish(self, **parts: object) -> None:
        with self.changed:
            self.view = {**self.view, **parts}
            self.changed.notify_all()

    def advance(self) -> None:
        with self.working:
            if (done := len(self.view["results"])) == len(STAGES):
                raise ValueError("The brainstorm is finished")
            stage = STAGES[done]
            write(self.intent, done)
            try:
                with self.vcs.batch(f"Advance to {stage}"):
                    if len(self.view["results"]) != done:  # the batch waited for a restore to end
                        raise ValueError("The brainstorm has just been restored")
                    self.publish(making=stage)
                    self.make(stage)
            except OSError:
                self.vcs.resume()  # a batch that raised is incomplete, like one that was killed
                raise
            finally:
                self.intent.unlink(missing_ok=True)
                with self.changed:
                    self.load()
                    self.publish(making=None)

    def make(self, stage: str) -> None:
        lines = think(stage, self.view["settings"], self.view["results"])
        write(self.data / "stages" / f"{stage}.json", lines)
        with open(self.data / "minutes.txt", "a") as minutes:
            minutes.write(f"{stage}: {len(lines)} points\n")
        time.sleep(self.pause)
        write(self.data / "session.json", {"done": STAGES.index(stage) + 1})

    def configure(self, topic: object, ideas: object) -> None:
        if not (isinstance(topic, str) and topic and isinstance(ideas, int) and 0 < ideas <= len(ANGLES)):
            raise ValueError(f"Give a topic, and from 1 to {len(ANGLES)} ideas")
        with self.working, self.vcs.batch("Change the settings"):
            write(self.data / "settings.json", {"topic": topic, "ideas": ideas})
            self.load()

    def step(self, action: str) -> None:
        with self.working:
            done = self.vcs.undo() if action == "undo" else self.vcs.redo()
        if not done["complete"]:
            raise ValueError(f"The {action} was done only in part")

    @contextlib.contextmanager
    def visit(self, name: str) -> Iterator[None]:
        with self.changed:
            self.publish(people=[*self.view["people"], name])
        try:
            yield
        finally:
            with self.changed:
                (people := list(self.view["people"])).remove(name)
                self.publish(people=people)

    def views(self) -> Iterator[dict[str, Any]]:
        """The view now, and after each change. It repeats each second, which finds pages that have gone."""
        while True:
            yield (sent := self.view)
            with self.changed:
                if self.view is sent:
                    self.changed.wait(1)


class Server(ThreadingHTTPServer):
    app: Brainstorm


class Handler(BaseHTTPRequestHandler):
    server: Server

    def log_message(self, format: str, *args: object) -> None:
        pass

    def answer(self, status: int, kind: str, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def is_foreign(self) -> bool:
        """Any web page can send requests to loopback. Only our own is answered."""
        host = self.headers["Host"] or ""
        is_ours = host.partition(":")[0] in ("127.0.0.1", "localhost")
        return not is_ours or self.headers["Origin"] not in (None, f"http://{host}")

    def do_GET(self) -> None:
        app, url = self.server.app, urlsplit(self.path)
        if self.is_foreign():
            self.send_error(403)
        elif url.path == "/":
            self.answer(200, "text/html", Path(__file__).with_suffix(".html").read_bytes())
        elif url.path == "/state":
            self.answer(200, "application/json", json.dumps(app.view).encode())
        elif url.path == "/events":
            self.answer(200, "text/event-stream")
            with app.visit(parse_qs(url.query).get("name", ["guest"])[0]), contextlib.suppress(OSError):
                for view in app.views():
                    self.wfile.write(f"data: {json.dumps(view)}\n\n".encode())
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        app = self.server.app
        if self.is_foreign():
            return self.send_error(403)
        try:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if self.path == "/advance":
                app.advance()
            elif self.path == "/settings":
                app.configure(**json.loads(body))
            elif self.path in ("/undo", "/redo"):
                app.step(self.path[1:])
            else:
                return self.send_error(404)
        except (statevcs.StatevcsError, OSError, TypeError, ValueError) as error:
            return self.answer(400, "text/plain", str(error).encode())
        self.answer(200, "text/plain")


def main() -> None:
    parser = argparse.ArgumentParser(description="A brainstorm in stages, with undo and crash recovery.")
    parser.add_argument("data", type=Path, help="the data folder; made if it is missing")
    parser.add_argument("--port", type=int, default=8420, help="on 127.0.0.1; 0 picks a free one")
    parser.add_argument("--pause", type=float, default=1.0, help="seconds that an advance takes")
    options = parser.parse_args()
    if not (options.data / "settings.json").exists():
        write(options.data / "settings.json", SETTINGS)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    with (
        Server(("127.0.0.1", options.port), Handler) as server,
        statevcs.connect(options.data, name="brainstorm") as vcs,
    ):
        server.app = Brainstorm(options.data, vcs, options.pause)
        server.app.start()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        print(f"http://127.0.0.1:{server.server_port}/", flush=True)
        stopping.wait()
        server.shutdown()
        server.app.working.acquire()  # lets an advance in flight finish, and no other begin


if __name__ == "__main__":
    try:
        main()
    except (statevcs.StatevcsError, OSError) as error:
        sys.exit(f"error: {error}")
