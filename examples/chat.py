"""A terminal chat whose JSON files have undo, redo and named saves.

    profile.json
    personas/NAME/settings.json
    personas/NAME/messages.json

Each change is a batch, and so one labelled step. The app subscribes, so a restore aborts the reply in
flight and reloads the files, whether it was typed here or in a shell.
"""

import argparse
import json
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import statevcs
from statevcs.replies import Restored

DEFAULT = "default"
HELP = """\
/undo [n]                     take back the last change, or the last n
/redo                         bring back what was undone
/saveState [name]             save everything; without a name, the time is the name
/restoreState [name|number]   go back to a save; alone, list the saves
/persona [name]               talk to another persona, made if it is new; alone, list them
/tone WORDS                   set the tone of this persona
/name NAME                    set your name
/messages                     show this conversation
/help                         show this; Ctrl-D quits"""


def say(text: str, end: str = "\n") -> None:
    print(text + end, end="", flush=True)


def read(path: Path, default: Any) -> Any:
    """Any file may be missing: a restore can go back to before it was made."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return default


def write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.tmp")  # statevcs ignores .*.tmp
    partial.write_text(json.dumps(value, indent=2) + "\n")
    partial.replace(path)


class Chat:
    def __init__(self, data: Path, vcs: statevcs.Client, pause: float) -> None:
        self.data, self.vcs, self.pause = data, vcs, pause
        self.persona = DEFAULT
        self.lock = threading.RLock()  # never held during a call to statevcs, which may wait for a callback
        self.aborted: threading.Event | None = None  # exists while a reply is in flight
        self.replying: threading.Thread | None = None
        self.load()
        vcs.subscribe(before_restore=self.abort_reply, after_restore=self.load)

    def file(self, name: str) -> Path:
        return self.data / "personas" / self.persona / name

    def load(self) -> None:
        with self.lock:
            if self.persona != DEFAULT and not self.file("settings.json").exists():
                say(f"Persona {self.persona} is gone; back to {DEFAULT}.")
                self.persona = DEFAULT
            self.profile: dict[str, str] = read(self.data / "profile.json", {"name": "you"})
            self.settings: dict[str, str] = read(self.file("settings.json"), {"tone": "plain"})
            self.messages: list[dict[str, str]] = read(self.file("messages.json"), [])

    # Talking

    def add_message(self, speaker: str, text: str) -> None:
        self.messages.append({"from": speaker, "text": text})
        write(self.file("messages.json"), self.messages)

    def send(self, text: str) -> None:
        self.wait_for_reply()
        with self.vcs.batch(f"Message to {self.persona}: {text[:40]}"), self.lock:
            self.add_message(self.profile["name"], text)
            self.aborted = threading.Event()
            answer = f"({self.settings['tone']}) Tell me more about {text}"  # a model would answer here
            self.replying = threading.Thread(target=self.reply, args=(answer, self.aborted), daemon=True)
        self.replying.start()

    def reply(self, answer: str, aborted: threading.Event) -> None:
        say(f"{self.persona}:", end="")
        for word in answer.split():
            if aborted.wait(self.pause):
                return
            say(f" {word}", end="")
        # A batch begins only after a running restore has ended, so look again once inside it.
        with self.vcs.batch(f"Reply from {self.persona}"), self.lock:
            if aborted.is_set():
                return
            self.add_message(self.persona, answer)
            self.aborted = None
        say("")

    def abort_reply(self) -> None:
        """Doesn't join the thread: that may be waiting for this very restore to end."""
        with self.lock:
            if self.aborted:
                self.aborted.set()
                self.aborted = None
                say(" [reply aborted]")

    def wait_for_reply(self) -> None:
        if self.replying:
            self.replying.join()

    def show_messages(self, _: str) -> None:
        lines = [f"  {message['from']}: {message['text']}" for message in self.messages]
        say("\n".join([*lines, f"Messages with {self.persona}: {len(lines)}"]))

    # Settings

    def switch_persona(self, name: str) -> None:
        if not name:
            found = {path.parent.name for path in self.data.glob("personas/*/settings.json")}
            return say("Personas: " + ", ".join(sorted({DEFAULT, *found})))
        if not re.fullmatch(r"[\w-]{1,40}", name):
            return say("A persona's name is one word.")
        self.wait_for_reply()
        with self.vcs.batch(f"New persona {name}"), self.lock:  # a batch that writes nothing makes no step
            self.persona = name
            create_persona(self.data, name)
            self.load()
        say(f"Talking to {name}.")

    def set_tone(self, tone: str) -> None:
        with self.vcs.batch(f"Tone of {self.persona}: {tone or 'plain'}"), self.lock:
            self.settings["tone"] = tone or "plain"
            write(self.file("settings.json"), self.settings)
        say(f"Tone: {self.settings['tone']}")

    def set_name(self, name: str) -> None:
        with self.vcs.batch(f"Your name: {name or 'you'}"), self.lock:
            self.profile["name"] = name or "you"
            write(self.data / "profile.json", self.profile)
        say(f"Hello, {self.profile['name']}.")

    # History

    def undo(self, count: str) -> None:
        if count and not count.isdecimal():
            return say("Usage: /undo [n]")
        done = self.vcs.undo(int(count or 1))
        many = f"Undid {done['steps']} steps, restored to {done['time']}"
        report(done, many if done["steps"] > 1 else f"Undone: {done['description']}")

    def redo(self, _: str) -> None:
        done = self.vcs.redo()
        report(done, f"Redone: {done['description']}")

    def save_state(self, name: str) -> None:
        saved = self.vcs.tag(name or None)
        say(f"State saved: {saved['name']} ({saved['time']})")

    def restore_state(self, name: str) -> None:
        if name:
            done = self.vcs.restore(name)
            return report(done, f"Restored state: {done['name']} ({done['time']})")
        lines = [f"{save['position']}. {save['name']} ({save['time']})" for save in self.vcs.tags()["saves"]]
        say("\n".join(lines) or "No saves yet: /saveState makes one.")

    def handle(self, line: str) -> None:
        commands: dict[str, Callable[[str], None]] = {
            "/undo": self.undo,
            "/redo": self.redo,
            "/saveState": self.save_state,
            "/restoreState": self.restore_state,
            "/persona": self.switch_persona,
            "/tone": self.set_tone,
            "/name": self.set_name,
            "/messages": self.show_messages,
            "/help": lambda _: say(HELP),
        }
        word, _, rest = line.partition(" ")
        try:
            if word in commands:
                commands[word](rest.strip())
            elif word.startswith("/"):
                say(f"There is no {word}; /help lists the commands.")
            elif line:
                self.send(line)
        except statevcs.StatevcsError as error:
            say(error.message)


def report(done: Restored, headline: str) -> None:
    """A restore that fell short doesn't raise, so its result says what to pass on."""
    left = [f"left {note['path']} alone: {note['reason']}" for note in done["left"]]
    note = "" if done["complete"] else " (in part)"
    say("\n".join([headline + note, *left, *done["problems"], *done["warnings"]]))


def create_persona(data: Path, name: str) -> None:
    if not (folder := data / "personas" / name).exists():
        write(folder / "settings.json", {"tone": "plain"})
        write(folder / "messages.json", [])


def main() -> None:
    parser = argparse.ArgumentParser(description="A chat with undo, redo and named saves.")
    parser.add_argument("data", type=Path, help="the data folder; made if it is missing")
    parser.add_argument("--pause", type=float, default=0.3, help="seconds before each word of a reply")
    options = parser.parse_args()
    # Made before connecting, these are in the first state, which no undo goes past.
    if not (options.data / "profile.json").exists():
        write(options.data / "profile.json", {"name": "you"})
        create_persona(options.data, DEFAULT)
    with statevcs.connect(options.data, name="chat") as vcs:
        vcs.resume()
        chat = Chat(options.data, vcs, options.pause)
        say("Type a message, or /help.")
        try:
            for line in sys.stdin:
                chat.handle(line.strip())
        except KeyboardInterrupt:
            chat.abort_reply()
        chat.wait_for_reply()


if __name__ == "__main__":
    try:
        main()
    except statevcs.StatevcsError as error:
        sys.exit(f"error: {error.message}")
