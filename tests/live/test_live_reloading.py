"""The order of a restore, and apps that write when they are stopped or reloaded."""

import http.server
import shlex
import threading

import pytest
from harness import PROGRAM, wait_for
from live_rig import NEVER, hear, tell

from statevcs import StatevcsError, connect

STATEVCS = shlex.join(PROGRAM)


def note(word):
    return f"echo {word} >> ../calls"


def calls(rig):
    return (rig.outside / "calls").read_text().split()


def three_steps(rig):
    for content in "123":
        rig.put("a", content)


def test_the_app_is_flushed_stopped_restored_and_then_told_in_every_way(rig):
    def record(word):
        with open(rig.outside / "calls", "a") as file:
            print(word + rig.read("a"), file=file)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            record("url")
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    app = rig.python("""
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        with open("../pid", "w") as file:
            file.write(str(os.getpid()))
        print("ready")
        signal.sigwait([signal.SIGHUP])
        with open("../calls", "a") as file:
            print("signal" + open("a").read(), file=file)
    """)
    hear(app)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        settings = {
            "flush.command": note("flush$(cat a)"),
            "reload.before": note("before$(cat a)"),
            "reload.signal": "HUP",
            "reload.pidfile": str(rig.outside / "pid"),
            "reload.after": f"until grep -q signal ../calls; do sleep 0.01; done; {note('after$(cat a)')}",
            "reload.url": f"http://127.0.0.1:{server.server_port}/",
        }
        three_steps(rig.watch(settings))
        with connect(rig.path) as vcs:
            vcs.subscribe(before_restore=lambda: record("abort"), after_restore=lambda: record("reload"))
            assert vcs.restore("@2", dry_run=True)["changed"] == ["a"]
            assert vcs.undo()["complete"]
    assert calls(rig) == ["flush3", "before3", "abort3", "signal2", "after2", "url2", "reload2"]


@pytest.mark.parametrize("daemon", [True, False])
@pytest.mark.parametrize("when", ["reload.before", "reload.after"])
def test_with_an_app_that_writes_on_exit_or_reload_undo_twice_goes_back_two_actions(rig, when, daemon):
    settings = {when: "echo $$ >> a; echo $$ > session"}
    rig.watch(settings) if daemon else rig.found(settings)
    ask = rig.call if daemon else rig.call_with_no_daemon
    for content in "123":
        rig.write("a", content + "\n")
        last = ask("snapshot")["id"]
    for op, content in ("undo", "2"), ("undo", "1"), ("redo", "2"), ("redo", "3"):
        reply = ask(op)
        assert (rig.read("a")[0], reply["complete"]) == (content, True)
        assert reply["echoes"] == (["a", "session"] if when == "reload.after" else [])
    assert ask("snapshot")["id"] == last


def test_an_app_that_writes_the_undone_content_back_is_reported_and_traps_nobody(rig):
    three_steps(rig.watch({"reload.after": "printf 3 > a"}))
    done = rig.run("undo", status=3)
    assert "Partly" in done.stdout and "wrote the undone content back to a" in done.stderr
    rig.configure({"reload.after": "true"})
    assert rig.call("undo")["complete"] and rig.read("a") == "1"
    assert rig.call("redo")["complete"] and rig.read("a") == "2"


def test_a_write_after_the_hook_has_returned_is_an_echo_until_the_app_is_quiet(rig):
    late = "(sleep 0.1; echo $$ > session) &"
    three_steps(rig.watch({"reload.after": late, "reload.settle": "1s"}))
    assert rig.call("undo")["echoes"] == ["session"]
    assert rig.call("status")["redo"] == 1
    rig.sees("session", "a later write")
    assert rig.call("status")["redo"] == 0


def test_an_app_that_never_falls_quiet_holds_an_undo_for_max_wait_at_most(rig):
    rig.watch(NEVER)
    three_steps(rig)
    noisy = "while [ -e ../noisy ]; do date +%N > noise; sleep 0.02; done &"
    (rig.outside / "noisy").touch()
    try:
        rig.configure({"reload.after": noisy, "reload.settle": "10m", "max_wait_ms": 300})
        assert rig.call("undo")["changed"] == ["a"]
    finally:
        (rig.outside / "noisy").unlink()


def test_a_hook_that_fails_or_hangs_is_reported_and_the_app_is_always_started_again(rig):
    three_steps(rig.watch({"reload.after": note("started")}))
    for before, timeout, words in (
        ("echo no >&2; exit 4", "30s", "status 4: no"),
        ("sleep 60", "1s", "did not finish"),
    ):
        rig.configure({"reload.before": before, "reload.timeout": timeout})
        with pytest.raises(StatevcsError, match=words):
            rig.call("undo")
    assert (rig.read("a"), rig.current(), calls(rig)) == ("3", 4, ["started"] * 2)
    rig.configure({"reload.before": "true", "reload.after": "sleep 60"})
    assert "reload.after did not finish" in rig.run("undo", status=3).stderr
    assert rig.read("a") == "2"


def test_an_app_that_was_stopped_when_the_daemon_was_killed_is_started_by_the_next(rig):
    three_steps(rig.watch({"reload.before": "kill -9 $PPID", "reload.after": note("started")}))
    with pytest.raises(StatevcsError, match="went away"):
        rig.call("undo")
    rig.daemon.wait()
    rig.watch()
    assert (rig.read("a"), calls(rig)) == ("3", ["started"])


@pytest.mark.parametrize("daemon", [True, False])
def test_a_hook_can_read_the_history_and_is_refused_at_once_if_it_tries_to_change_it(rig, daemon):
    commands = ("status", "history", "cat @1 a", "undo", "run true", "check")
    hook = "; ".join(f"{STATEVCS} {command} >/dev/null 2>>../errors; {note('$?')}" for command in commands)
    rig.write("a", "1")
    rig.watch({"reload.after": hook}) if daemon else rig.found({"reload.after": hook}).run("snapshot")
    rig.write("a", "2")
    rig.run("undo")
    assert calls(rig) == ["0", "0", "0", "1", "1", "1"]
    assert (rig.outside / "errors").read_text().count("a hook can read") == 3


def test_status_says_when_a_restore_is_under_way(rig):
    rig.watch({"reload.before": f"{STATEVCS} status >../during"})
    rig.put("a", "1")
    rig.run("undo")
    assert "a restore is under way" in (rig.outside / "during").read_text()
    assert rig.call("status")["warnings"] == []


def test_a_passive_file_travels_with_the_steps_but_makes_none(rig):
    rig.watch({"passive": ["window"]})
    rig.write("window", "small")
    rig.put("a", "1")
    rig.write("window", "large")
    rig.put("a", "2")
    rig.call("undo")
    assert rig.read("window") == "small"
    assert rig.put("window", "moved") == 2
    rig.call("redo")
    assert (rig.read("window"), rig.read("a")) == ("large", "2")


def test_a_step_that_the_app_makes_again_counts_as_a_redo(rig):
    three_steps(rig.watch(NEVER))
    rig.call("undo", steps=2)
    assert (rig.put("a", "2"), rig.call("status")["redo"]) == (3, 1)
    assert "undo 2" in rig.run("undo").stderr


def test_memory_is_flushed_before_a_save_before_a_restore_and_on_a_timer(rig):
    memory = rig.outside / "memory"
    rig.watch({"flush.command": "cmp -s ../memory a || cp ../memory a"})
    memory.write_text("saved")
    rig.call("tag", name="good")
    assert rig.stored("a", "good") == b"saved"
    memory.write_text("unsaved")
    rig.call("undo")
    assert (rig.read("a"), rig.stored("a", "redo")) == ("saved", b"unsaved")
    memory.write_text("timed")
    rig.configure({"flush.every": "100ms"})
    rig.wait_until_stored("a", "timed")
    memory.unlink()
    wait_for(lambda: "flush.command failed" in str(rig.call("status")["warnings"]))
    rig.run("config", "unset", "flush.every")
    wait_for(lambda: not rig.call("status")["warnings"])


def test_replacing_a_file_that_is_open_for_writing_names_the_process_and_the_setting(rig):
    three_steps(rig.watch())
    app = rig.python("import sys\nfor mode in sys.stdin: file = open('a', mode.strip()); print('open')")
    tell(app, "r")
    assert rig.call("undo")["complete"]
    tell(app, "a")
    words = rig.run("undo", status=3).stderr
    assert f"process {app.pid} " in words and "reload.signal" in words
    tell(app, "a")
    rig.configure({"reload.after": "true"})
    assert rig.call("redo")["complete"]
