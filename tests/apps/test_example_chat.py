"""The chat example, typed at through a pipe."""

import json
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_for

CHAT = Path(__file__).parents[2] / "examples" / "chat.py"


class Terminal:
    def __init__(self, process):
        self.process, self._unread = process, ""

    def expect(self, text):
        """Returns what was printed up to and including `text`."""

        def has_come():
            if select.select([self.process.stdout], [], [], 0)[0]:
                self._unread += os.read(self.process.stdout.fileno(), 65536).decode()
            return text in self._unread

        try:
            wait_for(has_come, what=text)
        finally:
            print(self._unread)
        before, _, self._unread = self._unread.partition(text)
        return before + text

    def type(self, line, expected):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        return self.expect(expected)

    def quit(self):
        self.process.stdin.close()
        assert self.process.wait(20) == 0
        assert b"Traceback" not in self.process.stdout.read()


@pytest.fixture
def open_chat(folder, spawn):
    def start(pause):
        command = [sys.executable, CHAT, folder.path, "--pause", str(pause)]
        chat = Terminal(
            spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        )
        chat.expect("/help.\n")
        return chat

    return start


def test_the_chat_undoes_redoes_saves_and_restores_across_its_files(folder, open_chat):
    chat = open_chat(pause=0)
    shown = chat.type("/help", "quits")
    assert all(word in shown for word in ("/undo [n]", "/redo", "/saveState [name]", "/restoreState [name|"))
    chat.type("/undo", "Nothing to undo")
    chat.type("/undo x", "Usage")
    chat.type("/restoreState", "No saves yet")
    chat.type("/name Ada", "Hello, Ada.")
    chat.type("cats", "more about cats\n")
    chat.type("/saveState two messages", "State saved: two messages")
    chat.type("/undo", "Undone: Reply from default")
    assert "Ada: cats" in chat.type("/messages", "default: 1")
    chat.type("/redo", "Redone: Reply from default")
    chat.type("/redo", "Nothing to redo")
    chat.type("/undo 3", "Undid 3 steps")
    assert json.loads(folder.read("profile.json")) == {"name": "you"}
    chat.type("/restoreState nope", "State 'nope' not found")
    chat.type("/restoreState two messages", "Restored state: two messages")

    chat.type("/persona ../x", "one word")
    chat.type("/persona pirate", "Talking to pirate.")
    chat.type("/tone salty", "Tone: salty")
    chat.type("ships", "pirate: (salty) Tell me more about ships\n")
    chat.type("/saveState", "State saved: ")
    chat.type("/restoreState", "2. two messages")
    assert "Persona pirate is gone" in chat.type("/restoreState 2", "Restored state: two messages")
    chat.type("/messages", "Messages with default: 2")
    assert not (folder / "personas/pirate").exists()
    chat.quit()

    chat = open_chat(pause=0)
    chat.type("/restoreState 1", "Restored state: ")
    chat.type("/persona pirate", "Talking to pirate.")
    chat.type("/messages", "Messages with pirate: 2")
    chat.quit()


def test_an_undo_aborts_a_slow_reply_first_whether_typed_in_the_chat_or_in_a_shell(folder, open_chat):
    chat = open_chat(pause=600)
    before = folder.picture()
    chat.type("cats", "default:")
    assert "[reply aborted]" in chat.type("/undo", "Undone: Message to default: cats")
    chat.type("dogs", "default:")
    assert folder.run("undo").stdout == "Undone: Message to default: dogs\n"
    chat.expect("[reply aborted]")
    chat.type("/messages", "Messages with default: 0")
    chat.quit()  # it would wait for a reply that was still running
    assert folder.picture() == before
    assert folder.status()["redo"] == 1
